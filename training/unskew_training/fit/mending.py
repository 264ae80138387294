"""Trying on labelled images what an audit's words do to a task's head, so that `fit` takes only what helps."""

import hashlib
import json
from dataclasses import asdict, dataclass, replace

import numpy as np
from pydantic import BaseModel

from unskew.evaluation.metrics import percent
from unskew.evaluation.samples import Sample
from unskew.support.arrays import Array
from unskew.task import Task
from unskew_training.fit.keyword_tasks import (
    Keywords,
    with_keyword_attributes,
    with_subtypes,
    without_keyword_attributes,
)
from unskew_training.methods.catalogue import default_method, text_head
from unskew_training.methods.groups import MIN_SEPARATE_SIZE
from unskew_training.methods.scenes import TaskText
from unskew_training.methods.splits import find_splits

# In accuracy. For less than this, the task stays as its author wrote it.
_LEAST_GAIN = 0.01
# Skewed images hold too few of the rare groups to show all that a confirmed keyword is worth, so it wins a near tie.
_HEAD_START = 0.03
_LEAST_IMAGES = 40


class Recipe(BaseModel, frozen=True):
    """Which of an audit's words go into a head, and by what method."""

    keywords: bool
    subtypes: bool
    method: str

    def __str__(self) -> str:
        words = [name for name in ("keywords", "subtypes") if getattr(self, name)]
        return f"{' and '.join(words) or 'the task as it is'} ({self.method})"


class Tried(Recipe, frozen=True):
    """Accuracies over the groups: each class on each side of each attribute, given or inferred."""

    worst_group: float
    mean_group: float


class Mending(BaseModel, frozen=True):
    """`tried` starts with the task as it is. `wording` identifies the task, words and encoder that it holds for."""

    wording: str
    images: int
    tried: list[Tried]

    @property
    def chosen(self) -> Tried:
        usual = self.tried[0]
        better = [
            each
            for each in self.tried
            if each.worst_group >= usual.worst_group and _merit(each) >= _merit(usual) + _LEAST_GAIN
        ]
        return max(better, key=lambda each: _merit(each) + _HEAD_START * each.keywords, default=usual)

    def to_text(self) -> str:
        usual, chosen = self.tried[0], self.chosen
        if chosen is usual:
            return f"On {self.images:,} labelled images, the audit's words do not lift the worst group."
        return (
            f"On {self.images:,} labelled images, {chosen} take the worst group from "
            f"{percent(usual.worst_group)}% to {percent(chosen.worst_group)}%, and the mean of the groups from "
            f"{percent(usual.mean_group)}% to {percent(chosen.mean_group)}%."
        )


@dataclass(frozen=True)
class Words:
    """An audit's words for a task, by class. `sides` word the attribute: the keywords, or what the skew shows."""

    keywords: Keywords
    sides: Keywords
    subtypes: Keywords

    @property
    def flat(self) -> tuple[str, ...]:
        return tuple(word for each in self.sides.values() for word in each)

    def applied(self, text: TaskText, *, keywords: bool, subtypes: bool) -> TaskText:
        """`text` may hold the keywords already."""
        task = with_subtypes(text.task, self.subtypes) if subtypes else text.task
        if not self.keywords:
            return replace(text, task=task)
        if keywords:
            return replace(text, task=with_keyword_attributes(task, self.sides, first=False), keywords=self.flat)
        return replace(text, task=without_keyword_attributes(task), keywords=())


def try_words(text: TaskText, words: Words, sample: Sample, encoder: str) -> Mending:
    task = text.task
    recipes = [
        Recipe(
            keywords=False, subtypes=False, method=default_method(words.applied(text, keywords=False, subtypes=False))
        )
    ]
    has_keywords = bool(words.keywords)
    has_subtypes = with_subtypes(task, words.subtypes).has_subtypes and not task.has_subtypes
    if has_keywords:
        recipes += [Recipe(keywords=True, subtypes=False, method=method) for method in ("scenes", "prism-mini")]
    if has_subtypes:
        recipes += [Recipe(keywords=each, subtypes=True, method="scenes") for each in sorted({False, has_keywords})]
    targets = sample.targets(task.labels)
    groups = _groups(words.applied(text, keywords=True, subtypes=False), sample, targets)

    def tried(recipe: Recipe) -> Tried:
        head = text_head(recipe.method, words.applied(text, keywords=recipe.keywords, subtypes=recipe.subtypes))
        is_right = head.predict(sample.embeddings) == targets
        accuracies = [is_right[rows].mean() for rows in groups]
        return Tried(**dict(recipe), worst_group=min(accuracies), mean_group=np.mean(accuracies))

    return Mending(wording=_wording_of(task, words, encoder), images=len(targets), tried=list(map(tried, recipes)))


def mended(
    text: TaskText, words: Words, audited: Mending | None, labelled: Sample | None, encoder: str
) -> tuple[TaskText, Mending | None]:
    """The text to make the head from, and the trial behind it: the audit's, or one on `labelled` if that has as many.

    With nothing to measure on, the keywords are taken on trust.
    """
    mending = audited if audited and audited.wording == _wording_of(text.task, words, encoder) else None
    if labelled and len(labelled.groups) >= max(_LEAST_IMAGES, mending.images if mending else 0):
        mending = try_words(text, words, labelled, encoder)
    if mending is None:
        return words.applied(text, keywords=True, subtypes=False), None
    chosen = mending.chosen
    return words.applied(text, keywords=chosen.keywords, subtypes=chosen.subtypes), mending


def _wording_of(task: Task, words: Words, encoder: str) -> str:
    read = without_keyword_attributes(task).model_dump(include={"template", "classes", "attributes", "scenes"})
    return hashlib.sha256(json.dumps([encoder, read, asdict(words)], sort_keys=True).encode()).hexdigest()[:16]


def _merit(tried: Tried) -> float:
    return (tried.worst_group + tried.mean_group) / 2


def _groups(text: TaskText, sample: Sample, targets: Array) -> list[Array]:
    """The rows of each group. Those that are too small to measure are left out, unless all are."""
    if sample.attribute_source == "data":
        divisions = [sample.group_ids()]
    else:
        named = [split for split in find_splits(text, sample.embeddings) if split.source != "images"]
        divisions = [2 * targets + split.sides(sample.embeddings) for split in named] or [targets]
    groups = [np.flatnonzero(ids == each) for ids in divisions for each in np.unique(ids)]
    return [rows for rows in groups if len(rows) >= MIN_SEPARATE_SIZE] or groups
