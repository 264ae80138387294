"""Planted biases, to tell audits apart."""
