"""What unskew knows without a language model: everyday concepts, kinds of picture, and common nuisances."""

from functools import cache
from importlib.resources import files
from typing import Any

from ruamel.yaml import YAML

# kind -> value -> phrases
Attributes = dict[str, dict[str, list[str]]]


def concepts() -> list[str]:
    return [concept for field in _read("concepts").values() for concept in field]


def templates(*, of_people: bool = False) -> dict[str, str]:
    """From a caption that describes a kind of picture to the template for classes in pictures of that kind."""
    bank = _read("templates")
    return bank["people"] | ({} if of_people else bank["others"])


def nuisances(*, of_people: bool) -> Attributes:
    bank = _read("nuisances")
    return (bank["people"] if of_people else {}) | bank["any subject"]


def captions(phrases: list[str]) -> list[str]:
    """A sentence for each attribute phrase, with no class in it."""
    return [f"a photo of {'a person' if phrase.startswith('who ') else 'something'} {phrase}." for phrase in phrases]


@cache
def _read(name: str) -> Any:
    return YAML(typ="safe").load(files(__package__).joinpath(f"{name}.yaml").read_text(encoding="utf-8"))
