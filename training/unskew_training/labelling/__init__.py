"""Choosing the images that are most worth a label, and labelling them."""
