"""Putting the questions to a language model, each round built on the last."""

from dataclasses import dataclass

from unskew.errors import UnskewError
from unskew.task import Task
from unskew_training.drafting import answers, questions
from unskew_training.drafting.language_models import LanguageModel

# Every class shares the contexts, so more would only be sampled away.
_MOST_CLASSES_WITH_BACKGROUNDS = 6
_FOLLOW_UPS = 8


@dataclass(frozen=True)
class Proposal:
    """What the model said, read but not yet vetted. `names`, `subtypes` and `backgrounds` are by class."""

    model: str
    names: dict[str, str]
    subtypes: dict[str, list[str]]
    backgrounds: dict[str, list[str]]
    other_kind: str
    other_phrases: list[str]
    scene: str | None


def interview(task: Task, hint: str, model: LanguageModel) -> Proposal:
    noun, names = _first_round(task, hint, model)

    placed = task.labels[:_MOST_CLASSES_WITH_BACKGROUNDS]
    other, scene, *replies = model.answer(
        [
            questions.other_attribute(list(names.values()), noun, hint),
            questions.scene(noun, hint),
            *(questions.subtypes(name, noun, hint) for name in names.values()),
            *(questions.backgrounds(_placeable(names[label], noun), noun, hint) for label in placed),
        ]
    )
    subtypes = dict(zip(names, map(answers.nouns, replies), strict=False))
    backgrounds = dict(zip(placed, map(answers.phrases, replies[len(names) :]), strict=True))
    if not any(len(found) > 1 for found in backgrounds.values()):
        raise nonsense(model.name, f"it listed no settings, and said {replies[-1].strip()[:80]!r}")

    follow_ups = [
        (label, setting)
        for label in placed
        if not questions.negated(names[label])
        for setting in backgrounds[label][: _FOLLOW_UPS // len(names)]
    ]
    kind = next(iter(answers.nouns(other)), "lighting")
    values, *more = model.answer(
        [
            questions.values(kind, noun, hint),
            *(questions.subtypes(names[label], noun, hint, setting) for label, setting in follow_ups),
        ]
    )
    for (label, _), reply in zip(follow_ups, more, strict=True):
        subtypes[label] += answers.nouns(reply)
    return Proposal(
        model.name, names, subtypes, backgrounds, kind, answers.phrases(values), answers.template(scene, noun)
    )


def _first_round(task: Task, hint: str, model: LanguageModel) -> tuple[str, dict[str, str]]:
    """What is pictured, and each class's wording."""
    given = {label: task.wording(label) for label in task.labels}
    stems = list(dict.fromkeys(questions.negated(name) or name for name in given.values()))
    subject, worded = model.answer([questions.subject(list(given.values()), hint), questions.wording(stems, hint)])
    added = answers.shared_noun(worded, stems)
    return next(iter(answers.nouns(subject)), "object"), {key: f"{name} {added}".strip() for key, name in given.items()}


def nonsense(model: str, cause: str) -> UnskewError:
    return UnskewError(f"{model} gave no usable answers: {cause}; try another --llm, or add a --hint")


def _placeable(name: str, noun: str) -> str:
    return noun if questions.negated(name) else name
