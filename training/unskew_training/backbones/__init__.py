"""Pretrained models from other libraries, in the one shape that export needs."""
