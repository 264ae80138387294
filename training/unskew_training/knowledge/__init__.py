"""What unskew knows without a language model: everyday words, kinds of picture, and common nuisances."""

from functools import cache
from importlib.resources import files
from typing import Any

from ruamel.yaml import YAML

# kind -> value -> phrases
Attributes = dict[str, dict[str, list[str]]]
# By a word's field: how it follows the class in a caption. A word of no known field may be a place or a thing.
_PHRASES: dict[str | None, list[str]] = {
    "people": ["who is {a}"],
    "places": ["in the {word}", "near the {word}"],
    "conditions": ["in {word}"],
    "pictures": ["in {a}"],
    **{field: ["with {word}"] for field in ("hair", "looks", "surfaces", "marks", "colors")},
    **{field: ["with {a}"] for field in ("animals", "things", "food")},
    **{field: ["near {word}"] for field in ("plants", "materials")},
    None: ["in the {word}", "with {word}"],
}
_UNCOUNTED_FIELDS = ("conditions", "surfaces", "marks", "colors", "materials")
# An encoder finds animals, food and such in faces, which is never true and often an insult.
_NOT_OF_PEOPLE = ("animals", "food", "materials", "plants")


def concepts() -> list[str]:
    return [concept for field in _read("concepts").values() for concept in field]


@cache
def vocabulary(*, of_people: bool = False) -> dict[str, str]:
    """From each word that an audit may use to its field."""
    fields = {word: field for name in ("nouns", "words") for field, words in _read(name).items() for word in words}
    return {word: field for word, field in fields.items() if not (of_people and field in _NOT_OF_PEOPLE)}


def word_caption(word: str) -> str:
    field = vocabulary().get(word)
    return f"a {word}." if field == "pictures" else f"a photo of {'' if field in _UNCOUNTED_FIELDS else 'a '}{word}."


def field_of(phrase: str) -> str | None:
    """By the phrase itself, or else by its last word, which may be a plural."""
    last, fields = phrase.split()[-1], vocabulary()
    forms = phrase, last, last.removesuffix("s"), last.removesuffix("es")
    return next((fields[form] for form in forms if form in fields), None)


def word_phrases(word: str) -> list[str]:
    """Phrases that can follow a noun in a caption."""
    field = field_of(word)
    if field is None and word.endswith(("ing", "ed")):
        return [f"that is {word}"]
    is_plural = word.endswith("s") and not word.endswith(("ss", "us"))
    with_article = word if is_plural else f"{'an' if word[0] in 'aeiou' else 'a'} {word}"
    return [form.format(word=word, a=with_article) for form in _PHRASES[field]]


def templates(*, of_people: bool = False) -> dict[str, str]:
    """From a caption that describes a kind of picture to the template for classes in pictures of that kind."""
    bank = _read("templates")
    return ({} if of_people else bank["others"]) | bank["people"]


def subjects() -> list[str]:
    """Sentences that a clause such as "without a hat" can follow."""
    return _read("templates")["subjects"]


def nuisances(*, of_people: bool) -> Attributes:
    bank = _read("nuisances")
    return (bank["people"] if of_people else {}) | bank["any subject"]


def captions(phrases: list[str]) -> list[str]:
    """A sentence for each attribute phrase, with no class in it."""
    return [f"a photo of {'a person' if phrase.startswith('who ') else 'something'} {phrase}." for phrase in phrases]


@cache
def _read(name: str) -> Any:
    return YAML(typ="safe").load(files(__package__).joinpath(f"{name}.yaml").read_text(encoding="utf-8"))
