"""Putting the questions to a language model, and reading its answers."""

from dataclasses import dataclass, field
from typing import Annotated, Any

import json_repair
from pydantic import AfterValidator, BaseModel, ValidationError

from unskew.errors import UnskewError
from unskew.support.names import fold
from unskew.support.notices import notice
from unskew.task import Task
from unskew_training.drafting import questions
from unskew_training.drafting.language_models import LanguageModel
from unskew_training.methods.negation import negated

# So many classes are fine-grained: they have no kinds of their own, and each question takes time.
_MOST_CLASSES_WITH_KINDS = 20
# So few classes may each be broad, and need a long list.
_MOST_BROAD_CLASSES = 3
_MOST_WORDS = 6


def _tidy(text: str) -> str:
    words = text.lower().replace("_", " ").split()
    return " ".join(words) if len(words) <= _MOST_WORDS and not {"{", "}"} & set(text) else ""


_Text = Annotated[str, AfterValidator(_tidy)]


class _Answer(BaseModel):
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


def interview(task: Task, hint: str, model: LanguageModel | None) -> Proposal:
    if model is None:
        return Proposal({label: [] for label in task.labels})
    names = [task.wording(label) for label in task.labels]
    is_broad = len(names) <= _MOST_BROAD_CLASSES
    asked = [
        (label, questions.kinds(name, names, 12 if is_broad and not negated(name) else 6, sort))
        for label, name in zip(task.labels, names, strict=True)
        for sort in (["common", "small", "large"] if is_broad and not negated(name) else ["common"])
        if len(names) <= _MOST_CLASSES_WITH_KINDS or negated(name)
    ]
    if len(names) > _MOST_CLASSES_WITH_KINDS:
        notice(f"With over {_MOST_CLASSES_WITH_KINDS} classes, no subtypes are drafted; add any that you need.")
    texts = model.answer([questions.domain(names), questions.nuisance(names), *(each for _, each in asked)], hint)
    domain, nuisance, *listings = answers = list(map(_read, texts))
    if all(answer == _Answer() for answer in answers):
        said = texts[0].strip()[:80]
        raise UnskewError(f"{model.name} gave no usable answers: it said {said!r}; try another --llm, or add a --hint")
    kinds: dict[str, list[str]] = {label: [] for label in task.labels}
    worded: dict[str, str] = {}
    for (label, _), listing in zip(asked, listings, strict=True):
        worded.setdefault(label, listing.name)
        kinds[label] = _distinct([*kinds[label], *listing.kinds])
    phrases = _distinct(nuisance.phrases)
    return Proposal(kinds, worded, domain.subject, domain.picture, nuisance.attribute, phrases, bool(hint))


def _read(text: str) -> _Answer:
    # The repair finds the JSON in a code fence or after a greeting, and closes what was cut short.
    document: Any = json_repair.loads(text)
    try:
        return _Answer.model_validate(document)
    except ValidationError:
        return _Answer()


def _distinct(names: list[str]) -> list[str]:
    first_spellings = {fold(name).removesuffix("s"): name for name in reversed(names) if name}
    return [name for name in dict.fromkeys(names) if name in first_spellings.values()]
