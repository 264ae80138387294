"""The names that splits go by, in cells and in the names of folders and files."""

import re
from collections import defaultdict
from collections.abc import Iterable

from unskew.support.names import fold

_SYNONYMS = {"validation": "val", "valid": "val", "validate": "val", "training": "train", "testing": "test"}
_USUAL = {"train", "val", "test", "dev", "eval", "evaluation", "holdout"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_FILLER = re.compile(r"(?:data|set|images?|imgs?|split|[\W\d_])*", re.IGNORECASE)


def split_key(name: str | None) -> str:
    folded = fold(name or "").rstrip(".")
    return _SYNONYMS.get(folded, folded)


def split_in(name: str) -> tuple[str, str] | None:
    """The split that a name such as `train-00001.parquet` or `seg_test` holds, and the rest of the name."""
    for word in reversed(list(_WORD.finditer(name))):
        if (key := split_key(word[0].removesuffix("set"))) in _USUAL:
            return key, _FILLER.sub("", name[: word.start()] + name[word.end() :]).lower()
    return None


def split_folders(names: Iterable[str]) -> dict[str, str]:
    """Map the folders that are splits to their splits. A lone `train` among others, or `test tube`, is a class."""
    names = list(names)
    alike: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        if found := split_in(name):
            alike[found[1]][name] = found[0]
    if len(names) == 1:
        return alike[""]
    return next((folders for folders in alike.values() if len(set(folders.values())) > 1), {})
