"""Words for the kinds that each class is made of, as "poodle" is for a class of dogs.

They are no bias, though errors follow them, and they are what a bare class name most lacks.
"""

from dataclasses import dataclass

import numpy as np

from unskew.support.arrays import Array
from unskew_training.audit.sightings import Sightings

# Cosines to a class's name, as the lexicon has them: of a kind, and of the field's best word for the average class.
_LEAST_NEARNESS, _FIELD_NEARNESS = 0.2, 0.55
# How much nearer an image's word must lie to the image's own class than to the others, on average.
_LEAST_LEAN = 0.025
_LEAST_IMAGES, _LEAST_PURITY, _MOST_A_CLASS = 3, 0.8, 20
# The mixed fields hold what surrounds a subject as well as subjects. No word for people is ever a kind of a class.
_PURE_FIELDS, _MIXED_FIELDS = ("animals", "food", "hair", "plants"), ("materials", "places", "things")


@dataclass(frozen=True, eq=False)
class Kinds:
    """`by_class` has each class's commonest kind first. `is_subject` marks every word for what the classes are."""

    by_class: list[list[str]]
    is_subject: Array


def find_kinds(seen: Sightings, targets: Array) -> Kinds:
    nearness, fields = seen.lexicon.nearness[seen.kept], seen.fields
    sizes = np.bincount(targets, minlength=nearness.shape[1])
    none = Kinds([[] for _ in sizes], np.zeros(len(fields), bool))
    fit, field = max(
        (nearness[fields == each].max(axis=0, initial=0).mean(), each) for each in (*_PURE_FIELDS, *_MIXED_FIELDS)
    )
    if fit < _FIELD_NEARNESS:
        return none
    words = np.flatnonzero((fields == field) & (nearness.max(axis=1) >= _LEAST_NEARNESS))
    counts = np.zeros((len(words), len(sizes)))
    np.add.at(counts, (seen.similarity[:, words].argmax(axis=1), targets), 1)
    shares = counts / np.maximum(sizes, 1)
    # Classes may differ in state and not in kind, as new and used do. Then a kind that goes with one is a shortcut.
    leans = nearness[words] - nearness[words].mean(axis=1, keepdims=True)
    if (shares * leans).sum() / np.count_nonzero(sizes) < _LEAST_LEAN:
        return none
    is_subject = (fields == field) & (field in _PURE_FIELDS)
    is_subject[words[counts.sum(axis=1) >= _LEAST_IMAGES]] = True
    is_kind = (counts >= _LEAST_IMAGES) & (shares >= _LEAST_PURITY * shares.sum(axis=1, keepdims=True))
    by_class = [
        [seen.word(words[row]) for row in commonest if is_kind[row, label]][:_MOST_A_CLASS]
        for label, commonest in enumerate(np.argsort(-counts, axis=0, kind="stable").T)
    ]
    return Kinds(by_class, is_subject)
