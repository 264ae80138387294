"""Keeping labels from teaching a shortcut.

Where one class is mostly indoors and another mostly outdoors, a linear layer learns the place, and cross-validation
cannot see it. So rare pairs of class and camp weigh more, and the layer is made blind to what tells the camps apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import orth

from unskew.evaluation.samples import Sample
from unskew.head import Head
from unskew.support.arrays import Array
from unskew_training.methods.residual import balancing_weights
from unskew_training.methods.splits import Split

# With this many labelled exceptions, they and the camps' means count the same in finding the direction to remove.
_EXCEPTIONS_FOR_HALF = 30
_MOST_GIVEN_VALUES = 12
_MARGIN, _LEAST_SIZE = 12.0, 10


@dataclass(frozen=True, eq=False)
class _Camps:
    """`sides` divides `images`, and `labelled_sides` the labelled ones."""

    images: Array
    sides: Array
    labelled_sides: Array
    is_erased: bool


class Guard:
    """`images` are all that there are, labelled or not."""

    def __init__(self, sample: Sample, targets: Array, splits: Sequence[Split], images: Array) -> None:
        self._sample, self._targets = sample, targets
        found = [
            _Camps(images, split.sides(images), split.sides(sample.embeddings), split.source != "images")
            for split in splits
            if split.source == "task" or split.separation > 8 or self._exceptions(split.sides(sample.embeddings)) >= 2
        ]
        self._camps = self._given_camps() or found

    def weights(self) -> Array:
        """Each class weighs the same, and within it each camp nearly so."""
        targets = self._targets
        if self._given_camps():
            return balancing_weights(self._sample.group_ids())
        weights = np.ones(len(targets))
        for camps in self._camps:
            cells = 2 * targets + camps.labelled_sides
            weights *= (np.bincount(targets)[targets] / (np.bincount(cells)[cells] + 1)) ** (1 / len(self._camps))
        return weights / np.bincount(targets, weights)[targets]

    def margins(self) -> Array:
        """By how many logits more each image must be right. A small group is learned by heart, and new images of it
        then fall short, so it must win by more than a large one (Cao et al., 2019).
        """
        divisions = [2 * self._targets + camps.labelled_sides for camps in self._camps]
        if not divisions:
            return np.zeros(len(self._targets))
        margins = _MARGIN / np.sqrt(np.min([np.bincount(cells)[cells] for cells in divisions], axis=0) + _LEAST_SIZE)
        return margins - margins.min()

    def erased(self, start: Head) -> Array | None:
        """An orthonormal basis (d, k), in the start's projected space, of what the layer must not see."""
        labelled = start.project(self._sample.embeddings)
        directions = [self._direction(camps, start, labelled) for camps in self._camps if camps.is_erased]
        return orth(np.transpose(directions)) if directions else None

    def _direction(self, camps: _Camps, start: Head, labelled: Array) -> Array:
        """The camps' means differ by the classes too, so with few exceptions the text alone tells those apart."""
        features, targets = start.project(camps.images), self._targets
        between = features[camps.sides].mean(axis=0) - features[~camps.sides].mean(axis=0)
        usual = np.bincount(targets, camps.labelled_sides) / np.maximum(np.bincount(targets), 1)
        unusual = camps.labelled_sides - usual[targets]
        within = unusual @ labelled / max(float(unusual @ unusual), 1e-9)
        exceptions = self._exceptions(camps.labelled_sides)
        return between + (within - between) * exceptions / (exceptions + _EXCEPTIONS_FOR_HALF)

    def _exceptions(self, sides: Array) -> int:
        """How many labelled images are on their class's rarer side."""
        there = np.bincount(self._targets, sides)
        return int(np.minimum(there, np.bincount(self._targets) - there).sum())

    def _given_camps(self) -> list[_Camps]:
        sample = self._sample
        attributes = np.array([attribute or "" for _, attribute in sample.groups])
        values: list[str] = np.unique(attributes).tolist() if sample.attribute_source == "data" else []
        # The last value follows from the others. A great many values are more like an id than a camp.
        return [
            _Camps(sample.embeddings, attributes == each, attributes == each, len(values) <= _MOST_GIVEN_VALUES)
            for each in values[:-1]
        ]
