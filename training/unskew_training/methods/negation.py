"""Classes that are named for what they lack, such as `not rusty`. An encoder reads past the `not`."""

import re

_NEGATION = re.compile(r"(not|non|no|without)[\s_-]+(?=\w)", re.IGNORECASE)


def negated(name: str) -> str | None:
    """What the class is the absence of."""
    match = _NEGATION.match(name)
    return name[match.end() :] if match else None
