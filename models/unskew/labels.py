"""Answering for labels that a caller names: some of a bundle's classes, or any others."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from unskew.bundle import Bundle
from unskew.errors import ArgumentError, LabelError, listed, quoted
from unskew.offsets import ClassOffsets
from unskew.out_of_distribution import with_labels
from unskew.output import MAIN, OOD_DETECTOR, PLAIN, POOL, SUBJECTS, TEMPLATES, DecisionRule, Output, Prediction
from unskew.prompts import LabelPrompts, ranked_templates
from unskew.runtime.class_names import check_prompts, lacks_words, refuse_ids
from unskew.runtime.tokenizer import SentenceTokenizer
from unskew.support.arrays import Array
from unskew.support.names import as_words, first_twins, fold, is_id
from unskew.task import Task, fill

HeadName = Literal["main", "plain", "templates", "projection", "scenes"]
# Each label's sentences.
Banks = Sequence[Sequence[str]]

MAX_LABELS = 1000
# Far past what any encoder reads. It only spares the tokenizer.
MAX_SENTENCE_LENGTH = 5000
# Each new sentence costs about a third of an image. This keeps the first request with new labels to seconds.
MAX_SCENES = 128
# For the same reason, an image is read in just the first template and those that suit it best.
TEMPLATES_AN_IMAGE = 3

# A summary has no spread within its clusters, so classes always seem to stand clearly apart in it.
_FROM_CENTRES = ClassOffsets(separations=(np.inf, np.inf), sure_separations=(np.inf, np.inf))

SEND_A_LIST = 'send a JSON list, such as ["cat", "dog"]'
_QUOTED = re.compile("\"|'.*'$")
_BRACKETS = (("(", ")"), ("[", "]"), ("{", "}"))


def split_at_commas(text: str) -> list[str]:
    """Raises `ValueError` where a comma seems to be part of a label."""
    labels = [label.strip() for label in text.split(",", MAX_LABELS)]
    for label in labels:
        if _QUOTED.match(label) or any(label.count(left) != label.count(right) for left, right in _BRACKETS):
            raise ValueError(f"cutting at the commas leaves {quoted(label)}; {SEND_A_LIST}")
    return labels


def as_labels(given: str | Iterable[str]) -> list[str]:
    """The `labels` of a command or a function. One text is a JSON list, or has commas between the labels."""
    try:
        if isinstance(given, str):
            given = json.loads(given) if given.lstrip().startswith("[") else split_at_commas(given)
        labels = list(given)
    except (ValueError, TypeError) as error:
        raise ArgumentError("labels", str(error)) from None
    if not 2 <= len(labels) <= MAX_LABELS:
        raise ArgumentError("labels", f"give at least 2 and at most {MAX_LABELS}, such as 'hat' and 'no hat'")
    if strays := [label for label in labels if not (isinstance(label, str) and label.strip())]:
        raise ArgumentError("labels", f"each must be a text that is not blank, and {quoted(strays[0])} is not")
    return list(map(str, labels))


@dataclass(frozen=True)
class Reading:
    """How one image is scored: by `output`, whose head holds the vectors of `banks`. A stored head has no `banks`."""

    output: Output
    banks: Banks = ()

    def prompts(self, embedding: Array) -> dict[str, str]:
        """For each label, its sentence that suits the image best."""
        head = self.output.head
        similarities = np.split(head.bank @ head.project(embedding[None])[0], head.starts[1:])
        each = zip(head.labels, self.banks, similarities, strict=False)
        return {label: bank[int(own.argmax())] for label, bank, own in each}


class LabelSet:
    """A caller's labels, checked and worded. `spellings` maps the head's labels to the caller's, in the caller's order.

    To score an image, embed its `sentences`, and pass them to `reading`.
    """

    name: HeadName
    spellings: dict[str, str]
    own_classes: bool = False
    # The reading of every image, once it is known.
    _fixed: Reading | None = None

    @property
    def is_main(self) -> bool:
        """Whether this is the model that was fitted, which monitoring watches."""
        return self.own_classes and self.name == MAIN

    def sentences(self, embedding: Array) -> list[str]:
        return []

    def reading(self, embedding: Array, vectors: Mapping[str, Array]) -> Reading:
        assert self._fixed is not None
        return self._fixed

    def read(self, embedding: Array, embed: Callable[[Sequence[str]], Array]) -> Reading:
        sentences = self.sentences(embedding)
        return self.reading(embedding, dict(zip(sentences, embed(sentences) if sentences else [], strict=True)))

    def as_sent(self, prediction: Prediction) -> Prediction:
        # The logged answer to a repeated id may be an earlier model's, with other classes.
        if prediction.scores.keys() != self.spellings.keys():
            return prediction
        scores = {spelling: prediction.scores[label] for label, spelling in self.spellings.items()}
        candidates = tuple(self.spellings[label] for label in prediction.candidates)
        return Prediction(self.spellings[prediction.label], scores, prediction.decision, candidates)

    def find(self, name: str, bundle: Bundle) -> str:
        """The head's label that a caller means by `name`."""
        as_sent = {fold(spelling): label for label, spelling in self.spellings.items()}
        label = as_sent.get(fold(name)) or bundle.class_ids.get(fold(name))
        if label is None or label not in self.spellings:
            raise LabelError(f"unknown class {quoted(name)}; the classes are {listed(self.spellings.values())}")
        return label


class BundleClasses(LabelSet):
    """All of a bundle's classes, or some, under its own heads."""

    def __init__(self, bundle: Bundle, labels: Sequence[str], class_ids: Sequence[str], *, plain: bool) -> None:
        self.name = PLAIN if plain else MAIN
        output = bundle.output(self.name)
        self.spellings = dict(zip(class_ids, labels, strict=True))
        self.own_classes = len(labels) == len(output.labels)
        self._fixed = Reading(output if self.own_classes else Output(output.head.restricted(class_ids)))


class NewLabels(LabelSet):
    """Any other labels, worded as `fit` words class names. `template` is the caller's own, if there is one.

    A task lends them its projection or its attributes, and an open bundle the summary of its photos.
    """

    def __init__(
        self,
        bundle: Bundle,
        labels: Sequence[str],
        tokenizer: SentenceTokenizer,
        *,
        plain: bool = False,
        template: str | None = None,
    ) -> None:
        self.spellings = {label: label for label in labels}
        self._scale, task = bundle.manifest.encoder.logit_scale, bundle.task
        heads = self._heads = {} if plain else bundle.heads
        names = _in_words(labels, bundle, template or task.template)
        templates, subjects = (heads[name].labels if name in heads else () for name in (TEMPLATES, SUBJECTS))
        self._prompts = LabelPrompts.of(names, template or task.template, templates, subjects, tokenizer.fits)
        self._known = dict(zip(heads[SUBJECTS].labels, heads[SUBJECTS].bank, strict=True)) if SUBJECTS in heads else {}
        self._projection = (None, None) if plain else bundle.projection
        is_a_mixture = MAIN in heads and heads[MAIN].sizes.max() > 1 and not self._prompts.subjects
        self._scenes = _scenes(names, task, template) if is_a_mixture else None

        _check(labels, self._scenes or LabelPrompts(tuple(names), template or task.template).banks(), tokenizer)
        is_projected = any(matrix is not None for matrix in self._projection)
        is_mixed = self._prompts.subjects or self._prompts.templates[1:]
        self.name = "scenes" if self._scenes else "projection" if is_projected else "templates" if is_mixed else PLAIN

    def sentences(self, embedding: Array) -> list[str]:
        if self._fixed:
            return []
        return [each for bank in self._banks(embedding) for each in bank if each not in self._known]

    def reading(self, embedding: Array, vectors: Mapping[str, Array]) -> Reading:
        if self._fixed:
            return self._fixed
        banks, labels, vectors = self._banks(embedding), list(self.spellings), {**self._known, **vectors}
        stacked = [np.stack([vectors[each] for each in bank]) for bank in banks]
        head = self._prompts.head(labels, stacked, self._scale).projected(*self._projection)
        detector = None
        if pool := self._heads.get(POOL):
            head, stored = _FROM_CENTRES.adapt(head, pool.bank), self._heads.get(OOD_DETECTOR)
            detector = stored and with_labels(stored, head.bank)
        reading = Reading(Output(head, DecisionRule(detector)), banks)
        if not self._varies:
            self._fixed = reading
        return reading

    @property
    def _varies(self) -> bool:
        """Whether each image picks its own templates. Offsets suit one head alone, so a pool picks for all images."""
        return len(self._prompts.templates) > TEMPLATES_AN_IMAGE and not self._scenes and POOL not in self._heads

    def _banks(self, embedding: Array) -> Banks:
        if self._scenes or len(self._prompts.templates) <= TEMPLATES_AN_IMAGE:
            return self._scenes or self._prompts.banks()
        ranked = ranked_templates(self._heads[TEMPLATES], embedding[None] if self._varies else self._heads[POOL].bank)
        first, *others = self._prompts.templates
        return self._prompts.banks([first, *(each for each in ranked if each in others)][:TEMPLATES_AN_IMAGE])


def bundle_classes(bundle: Bundle, labels: Sequence[str] | None, *, plain: bool = False) -> BundleClasses | None:
    """None if any label is not one of the bundle's classes. With no labels, it is all of those."""
    labels, lookup = labels or bundle.main.labels, bundle.class_ids
    for label in labels:
        if len(label) > MAX_SENTENCE_LENGTH:
            raise LabelError(f"the label {quoted(label)} is too long; shorten it")
    class_ids = [lookup.get(fold(label), "") for label in labels]
    if twins := first_twins(labels, (lambda label: lookup[fold(label)]) if all(class_ids) else fold):
        raise LabelError(f"{quoted(twins[0])} and {quoted(twins[1])} are the same label; keep one")
    return BundleClasses(bundle, labels, class_ids, plain=plain) if all(class_ids) else None


def _check(labels: Sequence[str], banks: Banks, tokenizer: SentenceTokenizer) -> None:
    for label, bank in zip(labels, banks, strict=True):
        if not all(map(tokenizer.fits, bank)):
            raise tokenizer.too_long(f"the label {quoted(label)}")
    prompts = {label: bank[0] for label, bank in zip(labels, banks, strict=True)}
    check_prompts(prompts, tokenizer, "send them as English words")


def _in_words(labels: Sequence[str], bundle: Bundle, template: str) -> list[str]:
    """One of the bundle's own ids has the words that its task gives it."""
    task, lookup = bundle.task, bundle.class_ids
    own = [lookup.get(fold(label)) if is_id(label) else None for label in labels]
    names = [task.subject_as_written(each) if each else label for label, each in zip(labels, own, strict=True)]
    ids = [name for name in names if lacks_words(name, template)]
    refuse_ids(ids, "send the classes' names, such as 'pug' or 'the digit 7'")
    return list(map(as_words, names))


def _scenes(names: Sequence[str], task: Task, template: str | None) -> Banks | None:
    """With all the task's attribute phrases, or the first few of every value. None if a value would lack one."""
    by_value = [phrases for values in task.attributes.values() for phrases in values.values()]
    most = MAX_SCENES // len(names)
    share = most if sum(map(len, by_value)) <= most else most // len(by_value)
    if not (phrases := [phrase for each in by_value for phrase in each[:share]]):
        return None
    if template:
        return [[template.replace("{class}", f"{name} {phrase}") for phrase in phrases] for name in names]
    return [[fill(task.scenes[0], name, phrase) for phrase in phrases] for name in names]
