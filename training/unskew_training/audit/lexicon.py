"""The words that an audit can use, their vectors, and which of them merely name a class."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress
from pathlib import Path

import numpy as np

from unskew.errors import UnskewError
from unskew.support.arrays import Array, unit
from unskew.support.files import text_stream
from unskew_training import knowledge

MAX_OWN_WORDS = 20_000
# A cosine, once the mean of general words is taken out. With SigLIP, kinds of a class and words for it lie from 0.5
# to 0.8, and its surroundings mostly under 0.4.
_NAMES_CLASS = 0.5
_ANY_SUBJECT = ("animal", "creature", "object", "subject", "thing")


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
    """The general words, then `more`. `classes` maps each class's wording to its other names.

    `nearness` is (words, classes).
    """

    def __init__(
        self,
        embed: Callable[[Sequence[str]], Array],
        more: Iterable[str],
        classes: Mapping[str, Sequence[str]],
        *,
        of_people: bool = False,
    ) -> None:
        general = knowledge.vocabulary(of_people=of_people)
        self.words = list(dict.fromkeys([*general, *more]))
        self.index = {word: position for position, word in enumerate(self.words)}
        self.fields = np.array([general.get(word, "") for word in self.words])
        vectors = embed([*map(knowledge.word_caption, self.words), *(f"a photo of a {name}." for name in classes)])
        self.vectors = vectors[: len(self.words)]
        self.centre = vectors[: len(general)].mean(axis=0)

        centred = unit(vectors - self.centre)
        self.nearness = centred[: len(self.words)] @ centred[len(self.words) :].T
        # A word for people is what an audit most needs to see, however near it lies to a class such as "smiling".
        is_near = (self.nearness.max(axis=1) >= _NAMES_CLASS) & (self.fields != "people")
        names = list(compress(self.words, is_near))
        names += [*_ANY_SUBJECT, *classes, *(name for others in classes.values() for name in others)]
        pattern = re.compile(rf"(?<!\w)({'|'.join(map(re.escape, names))})(e?s)?(?!\w)", re.IGNORECASE)
        self.names_class = np.array([bool(pattern.search(word)) for word in self.words])
