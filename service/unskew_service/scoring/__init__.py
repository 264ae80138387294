"""Batch scoring: one row for every input, on this machine or on Ray."""
