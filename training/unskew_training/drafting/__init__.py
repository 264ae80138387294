"""Drafting a task file from class names, with a language model."""
