"""Prompt selection: which of an audit's words to take, by what they do to a task's head on labelled images."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError

from unskew.errors import UnskewError, describe_invalid, listed
from unskew.evaluation.metrics import percent
from unskew.evaluation.samples import Sample
from unskew.results import Result
from unskew.support.arrays import Array
from unskew.support.files import text_stream
from unskew.support.names import fold
from unskew.support.notices import warn
from unskew.support.public import StrPath
from unskew.task import Task
from unskew_training.fit.keywords import Keywords, Words, with_subtypes, without_keyword_attributes
from unskew_training.fit.recipe import RECIPE
from unskew_training.methods.catalogue import default_method
from unskew_training.methods.groups import MIN_SEPARATE_SIZE
from unskew_training.methods.scenes import TaskText

_LEAST_IMAGES = 40
# A class keeps so many keywords, and so many words of its usual setting.
_MOST_A_CLASS, _OPPOSITES = 6, 6
# Every class is embedded with every side, so many classes with a side each would take hours.
_MOST_SIDES = 8


class Wording(BaseModel, frozen=True):
    """Which of an audit's words go into a head, and by what method."""

    keywords: bool
    subtypes: bool
    method: str

    def __str__(self) -> str:
        words = [name for name in ("keywords", "subtypes") if getattr(self, name)]
        return f"{' and '.join(words) or 'the task as it is'} ({self.method})"


class TriedWording(Wording, frozen=True):
    """Accuracies over the groups: each class on each side of each attribute, given or inferred."""

    worst_group: float
    mean_group: float


class PromptTrial(BaseModel, frozen=True):
    """`tried` starts with the task as it is. `wording` identifies the task, words and encoder that it holds for."""

    wording: str
    images: int
    tried: list[TriedWording]

    @property
    def chosen(self) -> TriedWording:
        return RECIPE.selector.among_wordings(self.tried)

    def to_text(self) -> str:
        usual, chosen = self.tried[0], self.chosen
        if chosen is usual:
            return f"On {self.images:,} labelled images, the audit's words do not lift the worst group."
        return (
            f"On {self.images:,} labelled images, {chosen} take the worst group from "
            f"{percent(usual.worst_group)}% to {percent(chosen.worst_group)}%, and the mean of the groups from "
            f"{percent(usual.mean_group)}% to {percent(chosen.mean_group)}%."
        )


def try_words(text: TaskText, words: Words, sample: Sample, encoder: str) -> PromptTrial:
    task = text.task
    wordings = [
        Wording(
            keywords=False, subtypes=False, method=default_method(words.applied(text, keywords=False, subtypes=False))
        )
    ]
    has_keywords = bool(words.keywords)
    has_subtypes = with_subtypes(task, words.subtypes).has_subtypes and not task.has_subtypes
    if has_keywords:
        wordings += [Wording(keywords=True, subtypes=False, method=method) for method in ("scenes", "prism-mini")]
    if has_subtypes:
        wordings += [Wording(keywords=each, subtypes=True, method="scenes") for each in sorted({False, has_keywords})]
    targets = sample.targets(task.labels)
    groups = _groups(words.applied(text, keywords=True, subtypes=False), sample, targets)

    def tried(wording: Wording) -> TriedWording:
        head = RECIPE.text_head(
            wording.method, words.applied(text, keywords=wording.keywords, subtypes=wording.subtypes)
        )
        is_right = head.predict(sample.embeddings) == targets
        accuracies = [is_right[rows].mean() for rows in groups]
        return TriedWording(**dict(wording), worst_group=min(accuracies), mean_group=np.mean(accuracies))

    return PromptTrial(wording=_wording_of(task, words, encoder), images=len(targets), tried=list(map(tried, wordings)))


def select_prompts(
    text: TaskText, words: Words, audited: PromptTrial | None, labelled: Sample | None, encoder: str
) -> tuple[TaskText, PromptTrial | None]:
    """The text to make the head from, and the trial behind it: the audit's, or one on `labelled` if that has as many.

    With nothing to measure on, the keywords are taken on trust.
    """
    trial = audited if audited and audited.wording == _wording_of(text.task, words, encoder) else None
    if labelled and len(labelled.groups) >= max(_LEAST_IMAGES, trial.images if trial else 0):
        trial = try_words(text, words, labelled, encoder)
    if trial is None:
        return words.applied(text, keywords=True, subtypes=False), None
    chosen = trial.chosen
    return words.applied(text, keywords=chosen.keywords, subtypes=chosen.subtypes), trial


def _wording_of(task: Task, words: Words, encoder: str) -> str:
    read = without_keyword_attributes(task).model_dump(include={"template", "classes", "attributes", "scenes"})
    return hashlib.sha256(json.dumps([encoder, read, asdict(words)], sort_keys=True).encode()).hexdigest()[:16]


def _groups(text: TaskText, sample: Sample, targets: Array) -> list[Array]:
    """The rows of each group. Those that are too small to measure are left out, unless all are."""
    if sample.attribute_source == "data":
        divisions = [sample.group_ids()]
    else:
        named = [each for each in RECIPE.pseudo_groups.find(text, sample.embeddings) if each.source != "images"]
        divisions = [2 * targets + each.sides(sample.embeddings) for each in named] or [targets]
    groups = [np.flatnonzero(ids == each) for ids in divisions for each in np.unique(ids)]
    return [rows for rows in groups if len(rows) >= MIN_SEPARATE_SIZE] or groups


class _Finding(BaseModel, str_strip_whitespace=True):
    keyword: str
    score: float
    names_class: bool = False
    beats_control: bool = True
    goes_with: str | None = None


class AuditedWords(BaseModel):
    """The part of audit.json that is read back."""

    keywords: dict[str, list[_Finding]]
    suspects: dict[str, list[str]] = {}
    subtypes: dict[str, list[str]] = {}
    mending: PromptTrial | None = None


def read_audit(source: StrPath | Result, task: Task) -> tuple[Words, PromptTrial | None]:
    """The audit's words for the task, and what they did on the audited images, if the audit tried them."""
    file, audit = _parsed(source)
    ids = task.label_lookup()
    if unknown := [name for name in {**audit.keywords, **audit.suspects, **audit.subtypes} if fold(name) not in ids]:
        raise UnskewError(f"{file}: the task has no class {listed(unknown)}; it has {listed(task.labels)}")
    words = words_of(audit, task)
    if not words.keywords and any(not each.beats_control for findings in audit.keywords.values() for each in findings):
        warn(f"{file}: no keyword beats the audit's control, so they could all be chance, and none is used.")
    elif not words.keywords and not any(words.subtypes.values()):
        raise UnskewError(f"{file}: no keyword has a positive score without naming a class, so there is none to use")
    return words, audit.mending


def words_of(audit: AuditedWords, task: Task) -> Words:
    ids, keywords = task.label_lookup(), _usable_keywords(audit.keywords, task)
    # Where a class's usual setting misleads the model on another class, that other class's usual setting is the
    # attribute's second side, whether or not errors show it too.
    misleading = {each.goes_with for own in audit.keywords.values() for each in own if each.beats_control}
    opposites = {ids[fold(name)]: words[:_OPPOSITES] for name, words in audit.suspects.items() if name in misleading}
    # Such a class's own errors often have other causes, whose words would blur the two sides.
    sides = {label: opposites.get(label) or words for label, words in keywords.items()}
    best = {ids[fold(name)]: max(map(_confirmed_score, own), default=0) for name, own in audit.keywords.items()}
    for label in sorted(filter(sides.get, sides), key=lambda label: -best.get(label, 0))[_MOST_SIDES:]:
        sides[label] = []
    return Words(keywords, sides, {ids[fold(name)]: kinds for name, kinds in audit.subtypes.items()})


def _confirmed_score(finding: _Finding) -> float:
    return finding.score if finding.beats_control and not finding.names_class else 0


def _usable_keywords(findings: Mapping[str, Sequence[_Finding]], task: Task) -> Keywords:
    """Each class's strongest keywords with a positive score that name no class. A class may have none.

    Those that could be chance, or have under half the score of their class's strongest, are dropped. A keyword goes to
    one class. If no class has any, the result is empty.
    """
    ids = task.label_lookup()
    class_words = {fold(subject) for label in task.labels for subject in [label, *task.subjects(label)]}
    found = [(ids[fold(name)], each) for name, own in findings.items() for each in _usable(own, class_words)]
    keywords: Keywords = {label: [] for label in task.labels}
    taken = set()
    for label, finding in sorted(found, key=lambda pair: -pair[1].score):
        if fold(finding.keyword) not in taken and len(keywords[label]) < _MOST_A_CLASS:
            taken.add(fold(finding.keyword))
            keywords[label].append(finding.keyword)
    return keywords if taken else {}


def _parsed(source: StrPath | Result) -> tuple[str, AuditedWords]:
    """Its name for messages, and its findings."""
    if isinstance(source, Result):
        name, text = "the audit", json.dumps(source.to_dict())
    else:
        name = str(Path(source, "audit.json") if Path(source).is_dir() else source)
        with Path(name).open("rb") as stream:
            text = text_stream(stream, name).read()
    try:
        return name, AuditedWords.model_validate_json(text)
    except ValidationError as error:
        raise UnskewError(f"{name}: not the audit.json of `unskew audit`: {describe_invalid(error)}") from error


def _usable(findings: Sequence[_Finding], class_words: set[str]) -> list[_Finding]:
    def names_class(finding: _Finding) -> bool:
        return finding.names_class or not class_words.isdisjoint(map(fold, [finding.keyword, *finding.keyword.split()]))

    positive = [
        each for each in findings if each.keyword and each.beats_control and each.score > 0 and not names_class(each)
    ]
    strongest = max((each.score for each in positive), default=0)
    return [each for each in positive if each.score >= strongest / 2]
