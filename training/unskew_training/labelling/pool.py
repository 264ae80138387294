"""A task and a pool of images, ready to say which to label next. `suggest` and `label` both work from it.

This is active learning: it picks images that stand for many others, where the head is least sure and labels are fewest.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.stats import rankdata

from unskew.evaluation.samples import Sample
from unskew.head import Head
from unskew.output import softmax_link
from unskew.runtime.embedding import Embedder
from unskew.support.arrays import Array, unit
from unskew_training.export.cache import exported_encoder
from unskew_training.fit.calibration import find_among, random_order
from unskew_training.fit.inputs import FitInputs, gather_labels
from unskew_training.fit.recipe import RECIPE
from unskew_training.fit.wording import check_wording
from unskew_training.methods.pseudo_groups import pseudo_groups_of
from unskew_training.methods.scenes import TaskText

# Choosing compares every candidate with every other, so a larger pool is first sampled down.
_MOST_CANDIDATES = 1500
# The surest image still weighs this much against the least sure: the head may be sure and wrong.
_SURE_WEIGHT = 0.1
# The power by which a rare pseudo-group weighs more. At 1, those that were inferred wrongly take too many labels.
_RARITY = 0.25
# A cosine between raw embeddings, above which two images are the same picture.
_NEAR_DUPLICATE = 0.98


class Pool:
    """`dataset` holds the readable images, and `embeddings` a row for each. `earlier` holds the labels that came along.

    `answered` holds the embeddings of those, and of the images that were labelled as of no class.
    A bundle brings its own encoder, and its head as the start.
    """

    def __init__(self, inputs: FitInputs, *, encoder: str, seed: int, device: str) -> None:
        self.task, self.bundle, self.sources = inputs.task, inputs.start, inputs.labelled
        assert inputs.unlabelled is not None
        exported = exported_encoder(self.bundle or encoder)
        check_wording(self.task, exported)
        self.embedder, self._seed = Embedder(exported, device), seed
        self.dataset, self.embeddings = self.embedder.dataset(inputs.unlabelled)
        labels = gather_labels(self.sources, self.task, self.embedder, None) if self.sources else None
        self.earlier = labels.sample if labels else Sample(self.embeddings[:0], [], "none")
        self.answered = np.concatenate([self.earlier.embeddings, labels.outsiders if labels else self.embeddings[:0]])
        self.unreadable = (*self.dataset.unreadable, *(labels.unreadable if labels else ()))
        text = TaskText.on(self.embedder, self.task, seed)
        self._evidence = RECIPE.evidence(text, self.embeddings)
        self._start = self.bundle.main.head if self.bundle else RECIPE.fit(self._evidence).head
        self._pseudo_groups = pseudo_groups_of(self._evidence.divisions, self.embeddings)

    def head_for(self, labelled: Sample) -> Head:
        """The usual probe, which `fit` keeps too unless cross-validation finds a clearly better one."""
        return RECIPE.probe.fit(self._start, replace(self._evidence, labelled=labelled if labelled.groups else None))

    def next_rows(self, head: Head, known: Array, count: int, barred: Sequence[int] = ()) -> list[int]:
        """`known` holds the embeddings of the images that need no label."""
        logits = head.logits(self.embeddings)
        return choose(self.embeddings, logits, self._pseudo_groups, known, count, self._seed, barred)

    def random_rows(self, known: Array) -> list[int]:
        """The rows that are not among `known`, in the order of the random sample that an error bound asks for."""
        order = random_order(self.dataset)
        return order[find_among(self.embeddings[order], known) < 0].tolist()


def choose(
    pool: Array, logits: Array, pseudo_groups: Array, labelled: Array, count: int, seed: int, barred: Sequence[int] = ()
) -> list[int]:
    """Rows of `pool`, most useful first. `pseudo_groups` numbers the pseudo-group of each.

    `labelled` holds the embeddings that have labels, in the pool or not.
    Each pick is the image that most raises how well the weighted pool is stood in for (greedy facility location).
    There are fewer than `count` only if nothing but copies of labelled or chosen images is left.
    """
    answers = logits.argmax(axis=1)
    # A cell is one answer in one pseudo-group.
    cells = answers * (pseudo_groups.max() + 1) + pseudo_groups
    weights = _worth(logits, answers, cells)
    is_open = (unit(pool) @ unit(labelled).T).max(axis=1, initial=-1) < _NEAR_DUPLICATE
    is_open[list(barred)] = False
    rows = np.flatnonzero(is_open)
    if len(rows) > (most := max(_MOST_CANDIDATES, 2 * count)):
        # Drawn by weight, so the weights have then done part of their work.
        rows = np.random.default_rng(seed).choice(rows, most, replace=False, p=weights[rows] / weights[rows].sum())
        weights = np.sqrt(weights)
    weights, images, centre = weights[rows].astype(np.float32), unit(pool[rows]), unit(pool).mean(axis=0)
    centred = unit(images - centre)
    likeness = np.maximum(centred @ centred.T, 0)
    covered = (centred @ unit(unit(labelled) - centre).T).max(axis=1, initial=0)

    answers, cells, is_free, picks = answers[rows], cells[rows], np.ones(len(rows), bool), list[int]()
    gains = weights @ np.maximum(likeness - covered[:, None], 0)
    while len(picks) < count and is_free.any():
        # At the start, a class that has no pick goes first and then such a cell, so that a rare one is not left out.
        unseen = [] if len(labelled) else [is_free & ~np.isin(each, each[picks]) for each in (answers, cells)]
        is_due = next(filter(np.any, [*unseen, is_free]))
        picks.append(pick := int(np.argmax(np.where(is_due, gains * np.sqrt(weights), -np.inf))))
        is_free &= images @ images[pick] < _NEAR_DUPLICATE
        is_free[pick] = False
        nearer = np.flatnonzero(likeness[:, pick] > covered)
        was, now = covered[nearer, None], likeness[nearer, pick, None]
        gains -= weights[nearer] @ (np.clip(likeness[nearer], was, now) - was)
        covered[nearer] = now[:, 0]
    return rows[picks].tolist()


def _worth(logits: Array, answers: Array, cells: Array) -> Array:
    """More for a narrow lead, more in a rare class, and more in a pseudo-group that is rare for that class."""
    second, first = np.partition(softmax_link(logits), -2, axis=1)[:, -2:].T
    doubt = (rankdata(second - first) - 1) / len(logits)
    class_sizes, cell_sizes = np.bincount(answers)[answers], np.bincount(cells)[cells]
    return (_SURE_WEIGHT + doubt**2) / np.sqrt(class_sizes) * (class_sizes / (cell_sizes + 2)) ** _RARITY
