"""A language model's proposal for a task: the questions that it is asked, and how its answers are read.

The questions are narrow and come with worked examples, since a small model answers a broad one with categories. All
share the same examples, which a local model then reads only once.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Protocol

import json_repair
from pydantic import AfterValidator, BaseModel, ValidationError

from unskew.errors import UnskewError
from unskew.prompts import negated
from unskew.support.names import fold
from unskew.support.notices import notice
from unskew.task import Task

Chat = list[dict[str, str]]

# A question names only so many classes, which keeps it as short as the examples.
_MOST_NAMED = 8
_WORDS = {"type": "string", "pattern": "^[A-Za-z0-9][A-Za-z0-9' -]{0,39}$"}
_PHRASE = {"type": "string", "pattern": "^(in|on|at|by|under|near|with|from|against|during) [a-z' -]{1,32}$"}

# So many classes are fine-grained: they have no kinds of their own, and each question takes time.
_MOST_CLASSES_WITH_KINDS = 20
# So few classes may each be broad, and need a long list.
_MOST_BROAD_CLASSES = 3
# How many kinds one question asks for: of a broad class, and of any other.
_KINDS_OF_BROAD, _KINDS_OF_NARROW = 12, 6
# A longer answer is a sentence, and no name.
_MOST_WORDS = 6


@dataclass(frozen=True)
class ChatQuestion:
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


class LanguageModel(Protocol):
    name: str

    def answer(self, questions: Sequence[ChatQuestion], hint: str) -> list[str]:
        """The text of each answer, which should be JSON in the question's schema."""


def domain_question(names: Sequence[str]) -> ChatQuestion:
    return ChatQuestion(f"{_labels(names)} What do the images show?", {"subject": _WORDS, "picture": _WORDS})


def kinds_question(name: str, names: Sequence[str], most: int, sort: str = "common") -> ChatQuestion:
    """Asking again for another `sort` gives a longer list than asking for more does."""
    # Naming the class first gives an adjective its noun, without which its kinds stray.
    fields = {"name": _WORDS, "kinds": _list(_WORDS, most)}
    asked = f"what is seen instead of {negated(name)}" if negated(name) else f"{sort} kinds of {name}"
    return ChatQuestion(f"{_labels(names)} List {asked}.", fields)


def nuisance_question(names: Sequence[str]) -> ChatQuestion:
    text = f"{_labels(names)} What else varies in the images, and must not matter?"
    return ChatQuestion(text, {"attribute": _WORDS, "phrases": _list(_PHRASE, 6)})


def _labels(names: Sequence[str]) -> str:
    return f"Labels: {', '.join(names[:_MOST_NAMED])}."


def _list(item: dict[str, str], most: int) -> dict[str, Any]:
    """Left to itself, a small model stops after three."""
    return {"type": "array", "items": item, "minItems": most * 2 // 3, "maxItems": most}


_TOOLS, _SKIES = ["hand tool", "power tool"], ["overcast", "not overcast"]
_EXAMPLES = [
    (domain_question(_TOOLS), {"subject": "tool", "picture": "product photo"}),
    (domain_question(["benign", "malignant"]), {"subject": "tissue", "picture": "microscope image"}),
    (domain_question(["asleep", "awake"]), {"subject": "person", "picture": "photo"}),
    (
        kinds_question("hand tool", _TOOLS, 0),
        {"name": "hand tool", "kinds": ["hammer", "saw", "wrench", "chisel", "axe"]},
    ),
    (
        kinds_question("overcast", _SKIES, 0),
        {"name": "overcast sky", "kinds": ["grey sky", "stormy sky", "cloudy sky"]},
    ),
    (
        kinds_question("not overcast", _SKIES, 0),
        {"name": "clear sky", "kinds": ["blue sky", "sunny sky", "starry sky"]},
    ),
    (nuisance_question(_TOOLS), {"attribute": "place", "phrases": ["in a workshop", "on a shelf", "in a garden"]}),
]


def _tidy(text: str) -> str:
    words = text.lower().replace("_", " ").split()
    return " ".join(words) if len(words) <= _MOST_WORDS and not {"{", "}"} & set(text) else ""


_Text = Annotated[str, AfterValidator(_tidy)]


class _ChatAnswer(BaseModel):
    """The fields of all questions. A server may have ignored the schema, so any of them can be missing."""

    subject: _Text = ""
    picture: _Text = ""
    name: _Text = ""
    kinds: list[_Text] = []
    attribute: _Text = ""
    phrases: list[_Text] = []


@dataclass(frozen=True)
class Proposal:
    """What the model said, read but not yet vetted. `names` and `kinds` are by class."""

    kinds: dict[str, list[str]]
    names: dict[str, str] = field(default_factory=dict)
    subject: str = ""
    picture: str = ""
    attribute: str = ""
    phrases: list[str] = field(default_factory=list)
    is_hinted: bool = False


def propose(task: Task, hint: str, model: LanguageModel | None) -> Proposal:
    if model is None:
        return Proposal({label: [] for label in task.labels})
    names = [task.wording(label) for label in task.labels]
    is_broad = len(names) <= _MOST_BROAD_CLASSES
    asked = [
        (
            label,
            kinds_question(name, names, _KINDS_OF_BROAD if is_broad and not negated(name) else _KINDS_OF_NARROW, sort),
        )
        for label, name in zip(task.labels, names, strict=True)
        for sort in (["common", "small", "large"] if is_broad and not negated(name) else ["common"])
        if len(names) <= _MOST_CLASSES_WITH_KINDS or negated(name)
    ]
    if len(names) > _MOST_CLASSES_WITH_KINDS:
        notice(f"With over {_MOST_CLASSES_WITH_KINDS} classes, no subtypes are drafted; add any that you need.")
    texts = model.answer([domain_question(names), nuisance_question(names), *(each for _, each in asked)], hint)
    domain, nuisance, *listings = answers = list(map(_read, texts))
    if all(answer == _ChatAnswer() for answer in answers):
        said = texts[0].strip()[:80]
        raise UnskewError(f"{model.name} gave no usable answers: it said {said!r}; try another --llm, or add a --hint")
    kinds: dict[str, list[str]] = {label: [] for label in task.labels}
    worded: dict[str, str] = {}
    for (label, _), listing in zip(asked, listings, strict=True):
        worded.setdefault(label, listing.name)
        kinds[label] = _distinct([*kinds[label], *listing.kinds])
    phrases = _distinct(nuisance.phrases)
    return Proposal(kinds, worded, domain.subject, domain.picture, nuisance.attribute, phrases, bool(hint))


def _read(text: str) -> _ChatAnswer:
    # The repair finds the JSON in a code fence or after a greeting, and closes what was cut short.
    document: Any = json_repair.loads(text)
    try:
        return _ChatAnswer.model_validate(document)
    except ValidationError:
        return _ChatAnswer()


def _distinct(names: list[str]) -> list[str]:
    first_spellings = {fold(name).removesuffix("s"): name for name in reversed(names) if name}
    return [name for name in dict.fromkeys(names) if name in first_spellings.values()]
