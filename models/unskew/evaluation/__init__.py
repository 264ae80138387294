"""Accuracy by group, the comparison of two models, and the pages that show them."""
