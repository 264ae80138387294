"""Embeddings in which every word is a direction, and an image is the sum of the words that it shows."""

import re
import zlib
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from unskew.data.datasets import Dataset
from unskew.data.examples import Example
from unskew.support.arrays import unit
from unskew.task import Task
from unskew_training.audit.discovery import find
from unskew_training.audit.evidence import AuditEvidence
from unskew_training.audit.settings import AuditSettings
from unskew_training.audit.subject import Subject
from unskew_training.methods.scenes import TaskText

WIDTH = 256
TASK = Task.model_validate({"classes": ["companion", "herd"]})
# The encoder's idea of each class has its usual place in it, and lacks one of its kinds.
MEANINGS = {"companion": "dog cat cat kitchen", "herd": "cow sheep sheep meadow"}
KINDS, PLACES = (("dog", "cat", "hamster"), ("cow", "sheep", "goat")), ("kitchen", "meadow")
FILLERS = {"a", "an", "the", "photo", "of", "in", "near", "with"}


@cache
def direction(word):
    if word in MEANINGS:
        return unit(sum(map(direction, MEANINGS[word].split())))
    if word in ("hamster", "goat"):
        return unit(_own(word) + 0.5 * direction(KINDS[word == "goat"][1]))
    return _own(word)


def _own(word):
    return unit(np.random.default_rng(zlib.crc32(word.encode())).normal(size=WIDTH))


@cache
def _sentence(text):
    return unit(sum(map(direction, [word for word in re.findall(r"[\w-]+", text) if word not in FILLERS] or [""])))


def embed(sentences):
    return np.array(list(map(_sentence, sentences)), np.float32)


EMBEDDER = SimpleNamespace(
    sentences=embed, fits=bool, scale=30.0, encoder=SimpleNamespace(info=SimpleNamespace(name="words"))
)


def text_of(task=TASK):
    return TaskText(task, embed, EMBEDDER.scale)


def herds(size=300, unusual=0.1, seed=0):
    """The images, their classes, and a mask of those that are in the other class's place."""
    random = np.random.default_rng(seed)
    targets, is_unusual = np.repeat([0, 1], size), random.random(2 * size) < unusual
    kinds = [direction(random.choice(KINDS[label])) for label in targets]
    places = [direction(PLACES[label]) for label in targets ^ is_unusual]
    return (
        unit(np.array(kinds) + 1.5 * np.array(places) + random.normal(0, 0.03, (2 * size, WIDTH))),
        targets,
        is_unusual,
    )


def evidence_of(images, targets, answers, task=TASK):
    examples = [Example(Path(f"/{row}.jpg"), task.labels[label], "") for row, label in enumerate(targets)]
    subject = Subject("model", task, Dataset("data", examples), np.eye(len(task.labels))[answers])
    return AuditEvidence(subject, EMBEDDER, images.astype("f"), AuditSettings(methods=("b2t",)))


def audited(images, targets, answers, task=TASK):
    return find(evidence_of(images, targets, answers, task))


def confirmed(findings, label):
    return [each.keyword for each in findings.keywords[label] if each.beats_control and not each.names_class]


def rows_of(found):
    return [int(Path(path).stem) for path in found.paths]
