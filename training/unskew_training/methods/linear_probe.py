"""What labelled images teach a head, and how they are kept from teaching it a shortcut."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_softmax, softmax

from unskew.evaluation.samples import Sample
from unskew.head import Head
from unskew.support.arrays import Array, unit
from unskew_training.methods.pseudo_groups import pseudo_groups_of
from unskew_training.methods.residual import (
    Correction,
    Regularisation,
    Residual,
    balancing_weights,
    fit_correction,
    is_large,
)
from unskew_training.methods.steps import Evidence

# A cosine. Only one picture, perhaps saved again, lies above it.
SAME_PICTURE = 0.998
# Expectation maximisation of the class priors: rounds, rounds where a fit takes seconds, and steps within a round.
_ROUNDS, _ROUNDS_IF_LARGE, _STEPS = 8, 3, 10
# More of the pool would add time and no precision.
_MOST_IMAGES = 5000


@dataclass(frozen=True, eq=False)
class ProbeProblem:
    """A probe's inputs on one head, to be fitted again and again. Each array has a row for each labelled image."""

    residual: Residual
    logits: Array
    features: Array
    targets: Array
    weights: Array
    log_priors: Array
    offset_prior: float

    def solve(self, regularisation: Regularisation, rows: Array | slice = slice(None)) -> Correction:
        inputs = self.logits[rows], self.features[rows], self.targets[rows], self.weights[rows]
        return fit_correction(*inputs, regularisation, self.offset_prior, self.log_priors[rows])

    def head(self, regularisation: Regularisation) -> Head:
        fitted = self.solve(regularisation)
        return self.residual.head(fitted.logit_scale, fitted.weight, fitted.offsets)

    def held_out_logits(self, regularisation: Regularisation, folds: Array) -> Array:
        """Each labelled image's logits from a fit to the other folds."""
        result = self.logits.copy()
        for fold in np.unique(folds):
            if (rest := folds != fold).any():
                result[~rest] = self.solve(regularisation, rest).logits(self.logits[~rest], self.features[~rest])
        return result

    def losses(self, logits: Array) -> Array:
        """Each labelled image's cross-entropy, as the fit counts it."""
        return -log_softmax(logits + self.log_priors, axis=1)[np.arange(len(logits)), self.targets]


@dataclass(frozen=True)
class LinearProbe:
    """A linear layer on top of a head, shrunk towards that head.

    Where one class is mostly indoors and another mostly outdoors, such a layer learns the place, and cross-validation
    cannot see it. So the images' principal components are damped in what the layer sees. If the labels come from the
    pool, how common each class is in each pseudo-group is estimated there, given to the fit as known, and left out of
    the head: logit adjustment (Menon et al., 2021). Other labels are weighted to balance their groups, and a small
    group must be right by a wider margin (Cao et al., 2019).
    """

    # The layer's weight decay, or the name of what alone may change.
    regularisation: Regularisation = 0.003
    # A principal component with this share of the variance has it halved. The largest are seldom the classes.
    whitening: float = 0.02
    # In logits, how far off the head's offsets are likely to be: once a pool has corrected them, and from text alone.
    offset_priors: tuple[float, float] = (0.7, 3.0)
    # Whether to adjust logits, and to weight labels that are not from the pool.
    adjust: bool = True
    balance: bool = True
    # A group of n labels must be right by margin / sqrt(n + margin_damping) logits.
    margin: float = 12.0
    margin_damping: int = 10
    # A division that the task does not name may be the classes themselves. It counts as a shortcut if so many labelled
    # images lie on their class's rarer side, or if its sides lie so many deviations apart.
    least_exceptions: int = 2
    plain_separation: float = 8.0

    def fit(self, head: Head, evidence: Evidence) -> Head:
        return head if evidence.labelled is None else self.problem(head, evidence).head(self.regularisation)

    def problem(self, head: Head, evidence: Evidence) -> ProbeProblem:
        sample = evidence.labelled
        assert sample is not None
        images = sample.embeddings if evidence.images is None else evidence.images
        targets = sample.targets(head.labels)
        residual = Residual(head, images, self.whitening)
        logits, features = residual.inputs(sample.embeddings)
        offset_prior = self.offset_priors[evidence.pool is None]
        problem = ProbeProblem(residual, logits, features, targets, np.ones(len(targets)), 0 * logits, offset_prior)
        if evidence.pool is not None and _is_drawn_from(evidence.pool, sample, targets):
            log_priors = self._log_priors(problem, evidence, evidence.pool[:: 1 + len(evidence.pool) // _MOST_IMAGES])
            return replace(problem, log_priors=self.adjust * log_priors)
        given = _given_shortcuts(sample)
        cells = [2 * targets + sides for sides in given or self._found_shortcuts(evidence, sample, targets)]
        weights = balancing_weights(sample.group_ids()) if given else _balanced(targets, cells if self.balance else [])
        margins = self._margins(cells)[:, None] * np.eye(len(head.labels))[targets] if cells else 0 * logits
        return replace(problem, weights=weights, log_priors=-margins)

    def _found_shortcuts(self, evidence: Evidence, sample: Sample, targets: Array) -> list[Array]:
        """The divisions that labels must not teach, each as the labelled images' sides."""
        return [
            each.sides(sample.embeddings)
            for each in evidence.divisions
            if each.source == "task"
            or each.separation > self.plain_separation
            or _exceptions(targets, each.sides(sample.embeddings)) >= self.least_exceptions
        ]

    def _margins(self, cells: list[Array]) -> Array:
        """A small group is learned by heart, and new images of it then fall short, unless it had to win by more."""
        sizes = np.min([np.bincount(each)[each] for each in cells], axis=0)
        margins = self.margin / np.sqrt(sizes + self.margin_damping)
        return margins - margins.min()

    def _log_priors(self, problem: ProbeProblem, evidence: Evidence, pool: Array) -> Array:
        """Each labelled image's log prior of the classes in its pseudo-group, by expectation maximisation."""
        assert evidence.labelled is not None
        on_pool, classes = problem.residual.inputs(pool), problem.logits.shape[1]
        sides, labelled = (pseudo_groups_of(evidence.divisions, each) for each in (pool, evidence.labelled.embeddings))
        members, logits, log_priors = np.eye(2)[sides].T, on_pool[0], np.zeros((2, classes))
        # Where the text is no guide, the labels' own counts keep the estimate from drifting.
        known = np.eye(2)[labelled].T @ np.eye(classes)[problem.targets] + 1
        for done in range(_ROUNDS_IF_LARGE if is_large(len(labelled), classes) else _ROUNDS):
            if done:
                logits = replace(problem, log_priors=log_priors[labelled]).solve(self.regularisation).logits(*on_pool)
            estimate = log_priors
            for _ in range(_STEPS):
                counts = members @ softmax(logits + estimate[sides], axis=1) + known
                estimate = np.log(counts / counts.sum(axis=1, keepdims=True))
            # The fit leans against a prior that is too high, and the next estimate is then too low. Whole steps can
            # swing ever wider, until one class takes every image; shrinking ones settle.
            log_priors = log_priors + (estimate - log_priors) / (done + 1)
        return log_priors[labelled]


def _given_shortcuts(sample: Sample) -> list[Array]:
    """Who has each of the data's own attribute values. The last follows from the others."""
    attributes = np.array([attribute or "" for _, attribute in sample.groups])
    return [attributes == each for each in np.unique(attributes)[:-1]] if sample.attribute_source == "data" else []


def _is_drawn_from(pool: Array, sample: Sample, targets: Array) -> bool:
    """The same number of each class, or attributes beside the labels, marks a set that someone balanced."""
    counts = np.bincount(targets)
    if sample.attribute_source == "data" or (len(counts) > 1 and np.ptp(counts) == 0):
        return False
    some = sample.embeddings[:: 1 + len(targets) // 100]
    return bool(np.mean((unit(some) @ unit(pool).T).max(axis=1) > SAME_PICTURE) > 0.5)


def _balanced(targets: Array, cells: list[Array]) -> Array:
    """Each class weighs the same, and within it each pseudo-group nearly so."""
    weights = np.ones(len(targets))
    for each in cells:
        weights *= (np.bincount(targets)[targets] / (np.bincount(each)[each] + 1)) ** (1 / len(cells))
    return weights / np.bincount(targets, weights)[targets]


def _exceptions(targets: Array, sides: Array) -> int:
    """How many labelled images are on their class's rarer side."""
    there = np.bincount(targets, sides)
    return int(np.minimum(there, np.bincount(targets) - there).sum())
