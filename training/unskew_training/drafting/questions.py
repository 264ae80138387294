"""What a language model is asked, and the form of each answer.

The questions are narrow and come with worked examples, since a small model answers a broad one with categories. All
share the same examples, which a local model then reads only once.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from unskew_training.methods.negation import negated

Chat = list[dict[str, str]]

_MOST_NAMED = 8
_WORDS = {"type": "string", "pattern": "^[A-Za-z0-9][A-Za-z0-9' -]{0,39}$"}
_PHRASE = {"type": "string", "pattern": "^(in|on|at|by|under|near|with|from|against|during) [a-z' -]{1,32}$"}


@dataclass(frozen=True)
class Question:
    """`fields` holds the JSON Schema of each key of the answer."""

    text: str
    fields: dict[str, Any]

    @property
    def schema(self) -> dict[str, Any]:
        return {"type": "object", "properties": self.fields, "required": [*self.fields], "additionalProperties": False}

    def chat(self, hint: str) -> Chat:
        chat = [{"role": "system", "content": "You help to describe labelled images. Answer in JSON, as before."}]
        for example, answer in _EXAMPLES:
            chat += [{"role": "user", "content": example.text}, {"role": "assistant", "content": json.dumps(answer)}]
        return [*chat, {"role": "user", "content": f"About the images: {hint}\n{self.text}" if hint else self.text}]


def domain(names: Sequence[str]) -> Question:
    return Question(f"{_labels(names)} What do the images show?", {"subject": _WORDS, "picture": _WORDS})


def kinds(name: str, names: Sequence[str], most: int, sort: str = "common") -> Question:
    """Asking again for another `sort` gives a longer list than asking for more does."""
    # Naming the class first gives an adjective its noun, without which its kinds stray.
    fields = {"name": _WORDS, "kinds": _list(_WORDS, most)}
    asked = f"what is seen instead of {negated(name)}" if negated(name) else f"{sort} kinds of {name}"
    return Question(f"{_labels(names)} List {asked}.", fields)


def nuisance(names: Sequence[str]) -> Question:
    text = f"{_labels(names)} What else varies in the images, and must not matter?"
    return Question(text, {"attribute": _WORDS, "phrases": _list(_PHRASE, 6)})


def _labels(names: Sequence[str]) -> str:
    return f"Labels: {', '.join(names[:_MOST_NAMED])}."


def _list(item: dict[str, str], most: int) -> dict[str, Any]:
    """Left to itself, a small model stops after three."""
    return {"type": "array", "items": item, "minItems": most * 2 // 3, "maxItems": most}


_TOOLS, _SKIES = ["hand tool", "power tool"], ["overcast", "not overcast"]
_EXAMPLES = [
    (domain(_TOOLS), {"subject": "tool", "picture": "product photo"}),
    (domain(["benign", "malignant"]), {"subject": "tissue", "picture": "microscope image"}),
    (domain(["asleep", "awake"]), {"subject": "person", "picture": "photo"}),
    (kinds("hand tool", _TOOLS, 0), {"name": "hand tool", "kinds": ["hammer", "saw", "wrench", "chisel", "axe"]}),
    (kinds("overcast", _SKIES, 0), {"name": "overcast sky", "kinds": ["grey sky", "stormy sky", "cloudy sky"]}),
    (kinds("not overcast", _SKIES, 0), {"name": "clear sky", "kinds": ["blue sky", "sunny sky", "starry sky"]}),
    (nuisance(_TOOLS), {"attribute": "place", "phrases": ["in a workshop", "on a shelf", "in a garden"]}),
]
