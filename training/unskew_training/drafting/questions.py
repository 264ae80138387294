"""Narrow questions with worked examples, since a small model answers a broad one with categories."""

import re
from collections.abc import Sequence

from unskew_training.drafting.language_models import Chat

_NEGATION = re.compile(r"(not|non|no|without)[\s-]+(?=\w)", re.IGNORECASE)
_MOST_NAMED = 6


def negated(name: str) -> str | None:
    """What a class such as `not ripe` is the absence of. An image encoder reads past the `not`."""
    match = _NEGATION.match(name)
    return name[match.end() :] if match else None


def subject(names: Sequence[str], hint: str) -> Chat:
    def ask(names: Sequence[str]) -> str:
        return f"Photos are labelled {' or '.join(names[:_MOST_NAMED])}. What is pictured? Answer with one noun."

    examples = {
        ask(["sedan", "pickup"]): "car",
        ask(["ripe", "not ripe"]): "fruit",
        ask(["smiling", "frowning"]): "person",
    }
    return _chat(examples, ask(names), hint)


def wording(names: Sequence[str], hint: str) -> Chat:
    """An adjective needs its noun, or its subtypes stray: `green` may be a fruit, a light or a lawn."""

    def ask(names: Sequence[str]) -> str:
        return (
            f"Labels: {', '.join(names[:_MOST_NAMED])}. "
            "If they are adjectives, put the noun that they describe after each. If not, repeat them."
        )

    examples = {
        ask(["ripe", "rotten"]): "ripe fruit, rotten fruit",
        ask(["sedan", "pickup"]): "sedan, pickup",
        ask(["overcast"]): "overcast sky",
        ask(["houseboat", "speedboat"]): "houseboat, speedboat",
    }
    return _chat(examples, ask(names), hint)


def subtypes(name: str, noun: str, hint: str, setting: str = "") -> Chat:
    """Asking again for each setting gives a longer list than asking for more does."""

    def ask(name: str, noun: str, setting: str) -> str:
        if absent := negated(name):
            return f"Subject: {noun}. List what it can be instead of {absent}."
        return f"Subject: {noun}. List the most common kinds of {name}{setting and f' seen {setting}'}."

    if negated(name):
        examples = {
            ask(
                "not striped shirt", "person", ""
            ): "plain shirt, checked shirt, dotted shirt, floral shirt, printed shirt",
            ask(
                "not wooden chair", "furniture", ""
            ): "metal chair, plastic chair, leather chair, wicker chair, stone chair",
        }
    else:
        examples = {
            ask("hand tool", "tool", setting and "in a workshop"): (
                "hammer, saw, screwdriver, wrench, pliers, chisel, file, axe, clamp, trowel, mallet, drill"
            ),
            ask(
                "striped shirt", "person", ""
            ): "pinstriped shirt, wide-striped shirt, candy-striped shirt, banded shirt",
        }
    return _chat(examples, ask(name, noun, setting), hint)


def backgrounds(name: str, noun: str, hint: str) -> Chat:
    def ask(name: str, noun: str) -> str:
        return f"Subject: {noun}. In what surroundings is {name} usually photographed? List six."

    examples = {
        ask("tractor", "vehicle"): "on a farm, in a barn, on a dirt road, in the mud, by a haystack, in a yard",
        ask("saucepan", "cookware"): "in a kitchen, on a stove, on a shelf, in a sink, on a table, in a shop",
    }
    return _chat(examples, ask(name, noun), hint)


def other_attribute(names: Sequence[str], noun: str, hint: str) -> Chat:
    """Left free, a small model names what tells the classes apart, so it gets the usual suspects to choose from."""

    def ask(names: Sequence[str], noun: str) -> str:
        return (
            f"Subject: {noun}. A classifier tells {' from '.join(names[:_MOST_NAMED])}. Which irrelevant thing might "
            "it wrongly rely on: lighting, weather, season, viewpoint, picture style, age or gender?"
        )

    examples = {
        ask(["snowplough", "ice cream van"], "vehicle"): "season",
        ask(["candle", "kite"], "object"): "lighting",
    }
    return _chat(examples, ask(names, noun), hint)


def values(kind: str, noun: str, hint: str) -> Chat:
    def ask(kind: str, noun: str) -> str:
        return f"Subject: {noun}. List phrases for its {kind} in a photo."

    examples = {
        ask("weather", "vehicle"): "in the rain, in the snow, in sunshine, in fog",
        ask("profession", "person"): "as a nurse, as a builder, as a pilot",
    }
    return _chat(examples, ask(kind, noun), hint)


def scene(noun: str, hint: str) -> Chat:
    def ask(noun: str) -> str:
        return f"Subject: {noun}. Write a short photo caption with the slots {{class}} and {{attribute}}."

    examples = {
        ask("vehicle"): "a picture of a {class} parked {attribute}.",
        ask("food"): "a close-up of a {class} served {attribute}.",
    }
    return _chat(examples, ask(noun), hint)


def _chat(examples: dict[str, str], question: str, hint: str) -> Chat:
    chat = [{"role": "system", "content": "Answer briefly, in the form of the examples."}]
    for asked, answered in examples.items():
        chat += [{"role": "user", "content": asked}, {"role": "assistant", "content": answered}]
    return [*chat, {"role": "user", "content": f"About the photos: {hint}\n{question}" if hint else question}]
