"""Matching names as people type them."""

import unicodedata


def fold(name: str) -> str:
    """Drop the differences that do not tell names apart: case, spacing and Unicode composition."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())
