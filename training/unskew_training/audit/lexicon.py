"""The words that an audit can use, their vectors, and which of them merely name a class."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np

from unskew.errors import UnskewError
from unskew.support.arrays import Array, unit
from unskew.support.files import text_stream

MAX_OWN_WORDS = 20_000
# A cosine, once the mean of general words is taken out. With SigLIP, kinds of a class and words for it lie from 0.5
# to 0.8, and its surroundings mostly under 0.4.
_NAMES_CLASS = 0.45
_ANY_SUBJECT = ("animal", "creature", "object", "subject", "thing")


def general_words() -> list[str]:
    return _entries(files(__package__).joinpath("vocabulary.txt").read_text(encoding="utf-8"))


def read_words(path: Path) -> list[str]:
    with path.open("rb") as file:
        words = _entries(text_stream(file, path).read())
    if not 0 < len(words) <= MAX_OWN_WORDS:
        raise UnskewError(f"{path}: it has {len(words):,} words; give 1 to {MAX_OWN_WORDS:,}, one a line")
    return words


def _entries(text: str) -> list[str]:
    lines = (" ".join(line.lower().split()) for line in text.splitlines())
    return list(dict.fromkeys(line for line in lines if line and not line.startswith("#")))


class Lexicon:
    """The general words, then `more`. `classes` maps each class's wording to its other names."""

    def __init__(
        self, embed: Callable[[Sequence[str]], Array], more: Iterable[str], classes: Mapping[str, Sequence[str]]
    ) -> None:
        general = general_words()
        self.words = list(dict.fromkeys([*general, *more]))
        self.index = {word: position for position, word in enumerate(self.words)}
        vectors = embed([f"a photo of a {word}." for word in [*self.words, *classes]])
        self.vectors = vectors[: len(self.words)]
        self.centre = vectors[: len(general)].mean(axis=0)

        centred = unit(vectors - self.centre)
        nearness = (centred[: len(self.words)] @ centred[len(self.words) :].T).max(axis=1)
        names = [word for word, cosine in zip(self.words, nearness, strict=True) if cosine >= _NAMES_CLASS]
        names += [*_ANY_SUBJECT, *classes, *(name for others in classes.values() for name in others)]
        pattern = re.compile(rf"(?<!\w)({'|'.join(map(re.escape, names))})(e?s)?(?!\w)", re.IGNORECASE)
        self.names_class = np.array([bool(pattern.search(word)) for word in self.words])

    def describe(self, direction: Array, count: int = 4) -> str:
        """The words nearest to a direction among image embeddings. Those that name a class come last."""
        order = np.lexsort((-self.vectors @ direction, self.names_class))
        return ", ".join(self.words[index] for index in order[:count])
