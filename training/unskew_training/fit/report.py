"""What `fit` tells its user: what the encoder read, what was chosen, and the signs of a doubtful fit."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from unskew.bundle import Bundle
from unskew.data.examples import Unreadable
from unskew.errors import listed
from unskew.evaluation.card import how_made
from unskew.evaluation.metrics import percent
from unskew.head import Head
from unskew.prompts import LabelPrompts, negated
from unskew.results import Result
from unskew.support.arrays import Array
from unskew.task import Task
from unskew_training.fit.prompt_selection import PromptTrial
from unskew_training.methods.bias_check import Pair, bias_table
from unskew_training.methods.out_of_distribution import NegLabel
from unskew_training.methods.selection import Selection, Validation
from unskew_training.methods.steps import Evidence, plain

_MOST_SHOWN = 12
_LEAST_IMAGES = 10
_WILD_DISAGREEMENT = 0.35
_NEARLY_ALL = 0.9
# In logits. A typical lead this small is about what the light or the crop moves an answer by.
_FAINT_LEAD = 0.35
_LABEL_SOME = "`unskew suggest` picks the images that are most worth a label"


@dataclass(frozen=True)
class ClassReading:
    """What the encoder reads for the class names: all the sentences of each, and a summary for people."""

    sentences: dict[str, list[str]]
    text: str


@dataclass(frozen=True, repr=False)
class FitReport(Result):
    bundle: Bundle
    is_kept: bool
    reading: ClassReading
    pairs: list[Pair]
    validation: Validation | None
    unreadable: tuple[Unreadable, ...] = ()
    trial: PromptTrial | None = None

    def fields(self) -> dict[str, Any]:
        manifest = self.bundle.manifest
        folder, bound = str(self.bundle.folder) if self.is_kept else None, manifest.error_bound
        return {
            "bundle": folder,
            "model": manifest.id,
            "method": manifest.method,
            **manifest.settings,
            "prompts": {row["label"]: row["prompt"] for row in self._rows()},
            "sentences": self.reading.sentences,
            "bias_check": list(map(asdict, self.pairs)),
            "error_bound": bound and bound.model_dump(mode="json"),
            "unreadable": list(map(asdict, self.unreadable)),
        }

    def to_text(self) -> str:
        made = f"Wrote {self.bundle.folder}" if self.is_kept else "Fitted, and not yet saved"
        parts = [
            self.reading.text,
            self.pairs and bias_table(self.pairs),
            self.trial and self.trial.to_text(),
            self.validation and self.validation.to_text(),
            self._promise(),
            "\n".join(f"Warning: {warning}" for warning in self.warnings[-_MOST_SHOWN:]),
            self.unreadable and f"{len(self.unreadable):,} unreadable image(s) were left out.",
            f"{made}: model {self.bundle.id}, {how_made(self.bundle.manifest)}.",
        ]
        return "\n\n".join(part for part in parts if isinstance(part, str) and part)

    def _rows(self) -> list[dict[str, Any]]:
        task, reference = self.bundle.task, self.bundle.manifest.reference
        return [
            {
                "label": label,
                "prompt": self.reading.sentences[label][0],
                "subtypes": task.classes[label].subtypes,
                "share": reference and reference.classes[label],
            }
            for label in task.labels
        ]

    def _promise(self) -> str:
        if (bound := self.bundle.manifest.error_bound) is None:
            return ""
        covered = [group for group in bound.groups if not group.needs]
        return (
            f"Error bound: in {len(covered)} of {len(bound.groups)} {'inferred ' * bound.inferred}groups, at most "
            f"{percent(bound.max_error)}% of images like those of the population get a wrong answer that is accepted. "
            f"{sum(group.count for group in covered):,} labels were set aside for it."
        )


def describe_reading(evidence: Evidence, method: str) -> ClassReading:
    """So that a task file that was misunderstood shows."""
    text, task, lines = evidence.text, evidence.text.task, ["The encoder reads:"]
    prompts = text.prompts(evidence.images)
    banks = (prompts if method == "templates" else LabelPrompts(prompts.names, task.template)).banks()
    for label, bank in list(zip(task.labels, banks, strict=True))[:_MOST_SHOWN]:
        subtypes = task.classes[label].subtypes
        more = f' and {len(bank) - 1} more, such as "{bank[-1]}"' if bank[1:] else ""
        lines.append(f'  {label}: "{bank[0]}"{more}' + bool(subtypes) * f", and as {_some(subtypes)}")
    if len(task.labels) > _MOST_SHOWN:
        lines.append(f"  and {len(task.labels) - _MOST_SHOWN:,} more classes")
    lines += [f"  groups by {kind}: {_some(list(values))}" for kind, values in task.attributes.items()]
    if task.attributes and method != "templates":
        lines.append(f'  in scenes such as "{text.scenes.contexts[0].sentence(task.wording(task.labels[0]))}"')
    return ClassReading(dict(zip(task.labels, banks, strict=True)), "\n".join(lines))


def _some(names: list[str], most: int = 6) -> str:
    return " | ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def cautions(evidence: Evidence, fitted: Selection, images: Array | None) -> list[str]:
    """The signs that a head which no label has taught should not be trusted yet. Each says what to do."""
    text, is_question = evidence.text, fitted.method == "templates" and evidence.text.prompts().subjects
    # Plain zero-shot reads past a negation, so it is no second opinion on a question.
    by_name, found = (None, []) if is_question else (plain(text), of_negations(text.task))
    if images is None or len(images) < _LEAST_IMAGES:
        return found + (of_wording(by_name, fitted.head) if by_name and fitted.method != "templates" else [])
    unfamiliar = 0 if is_question else NegLabel().unfamiliar_share(evidence, images)
    return found + of_images(by_name or fitted.head, fitted.head, images, unfamiliar)


def of_negations(task: Task) -> list[str]:
    """Unlabelled images do not mend this."""
    if negations := [names[0] for names in map(task.subjects, task.labels) if negated(names[0]) and not names[1:]]:
        return [
            f"The encoder reads past the negation in {listed(negations)}. Give such a class `subtypes` that say what "
            "is seen instead, or let `unskew draft` find some."
        ]
    return []


def of_wording(by_name: Head, main: Head) -> list[str]:
    """For a head that is made of text alone."""
    if lost := [
        label for label, answer in zip(by_name.labels, main.answers(by_name.bank), strict=True) if answer != label
    ]:
        return [
            f"The head disagrees wildly with plain zero-shot: it gives the prompt of {listed(lost)} to another class. "
            "Check the subtypes and attributes."
        ]
    return []


def of_images(by_name: Head, main: Head, images: Array, unfamiliar: float) -> list[str]:
    found = []
    answers, shares = main.predict(images), np.bincount(main.predict(images)) / len(images)
    if np.median(np.diff(np.sort(by_name.logits(images))[:, -2:])) < _FAINT_LEAD or unfamiliar > 0.5:
        found.append(
            f"The encoder does not seem to know these classes by their names, so labels are needed: {_LABEL_SOME}."
        )
    if shares.max() > _NEARLY_ALL:
        found.append(
            f"{main.labels[shares.argmax()]!r} takes {percent(shares.max())}% of your images. If that is wrong, check "
            f"the wording, give --class-mix, or label some: {_LABEL_SOME}."
        )
    if (changed := float(np.mean(answers != by_name.predict(images)))) > _WILD_DISAGREEMENT:
        found.append(
            f"The head disagrees with plain zero-shot on {percent(changed)}% of your images, so one of them is far "
            f"off. Check on a few labels which: {_LABEL_SOME}."
        )
    return found
