"""DOMINO and FACTS: slice discovery by mixture models, which share one EM loop and differ in their terms.

Eyuboglu et al., "Domino: Discovering Systematic Errors with Cross-Modal Embeddings", ICLR 2022.
Yenamandra et al., "FACTS: First Amplify Correlations and Then Slice to Discover Bias", ICCV 2023.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.linear_model import LogisticRegression, Ridge

from unskew.head import Head
from unskew.output import softmax_link
from unskew.support.arrays import Array, unit
from unskew_training.audit.graded_answers import MIN_IMAGES, GradedAnswers

_EPSILON = np.finfo(np.float64).eps
# EM stops at its tolerance long before this, which is scikit-learn's limit too.
_MAX_ROUNDS = 100
# A few hundred images cannot fit a variance in each of an embedding's dimensions.
_MAX_DIMENSIONS = 128

# From responsibilities (images, components), fit the term's parameters and give log-likelihoods of the same shape.
Term = Callable[[Array], Array]

# DOMINO's components: several for each pair of class and answer, so that a pair's images can part by how they look.
_COMPONENTS = 25
# The paper's gamma. Unweighted, the class and the prediction would be lost beside the many dimensions of appearance.
_CLASS_WEIGHT = 10
# As many as a person reads for one class.
_SLICES_A_CLASS = 5

# The weight decays that FACTS's `amplify` chooses among, and the one scale that their logits are compared at.
_DECAYS, _LOGIT_SPREAD = (1e-2, 1e-1, 1.0), 1.0
# Unweighted, the amplified model's few probabilities would be lost beside the many dimensions of appearance.
_AMPLIFIED_WEIGHT = 25
# Probabilities sum to one, so their covariance is singular without it.
_RIDGE = 1e-3
# Each rival of a class is a component and a dimension of its mixture, so only the likeliest are taken.
_MAX_RIVALS = 5

# From a model's answers to the amplified model's probabilities, of shape (images, classes).
Amplifier = Callable[[GradedAnswers], Array]


@dataclass(frozen=True, eq=False)
class Cluster:
    """Images of one class, the most typical first. The first `size` belong to the cluster."""

    label: int
    ranking: Array
    size: int

    @property
    def members(self) -> Array:
        """As a finding lists them: never so few that their accuracy says nothing."""
        return self.ranking[: max(self.size, MIN_IMAGES)]


def fit_mixture(terms: Sequence[Term], start: Array, tolerance: float) -> Array:
    """Run EM from the responsibilities `start`, and return joint log-likelihoods of shape (images, components)."""
    responsibilities, previous = start, -np.inf
    for _ in range(_MAX_ROUNDS):
        joint = np.log(responsibilities.mean(axis=0) + _EPSILON) + sum(term(responsibilities) for term in terms)
        peaks = joint.max(axis=1, keepdims=True)
        likelihoods = np.exp(joint - peaks)
        totals = likelihoods.sum(axis=1, keepdims=True)
        responsibilities, fit = likelihoods / totals, (np.log(totals) + peaks).mean()
        if abs(fit - previous) < tolerance:
            break
        previous = fit
    return joint


def cluster_of(joint: Array, component: int, label: int, rows: Array) -> Cluster:
    """`joint[i]` belongs to image `rows[i]`. Posteriors saturate at 1, so images are ranked by log-odds."""
    odds = joint[:, component] - logsumexp(np.delete(joint, component, axis=1), axis=1)
    return Cluster(label, rows[np.argsort(-odds, kind="stable")], int((odds > 0).sum()))


def principal_components(embeddings: Array) -> Array:
    centred = embeddings.astype(np.float64) - embeddings.mean(axis=0)
    axes = np.linalg.eigh(centred.T @ centred).eigenvectors[:, ::-1]
    return centred @ axes[:, : min(_MAX_DIMENSIONS, len(centred) - 1)]


def appearance_term(points: Array, seen: Array) -> Term:
    """A diagonal Gaussian over `points`, which belong to the images in the mask `seen`.

    For the other images the term is integrated out, so the remaining terms alone place them. Unlike the papers, each
    variance starts from one image's worth of the overall variance: a component of three images would else collapse.
    """
    squares, overall = points**2, points.var(axis=0) + 1e-6

    def term(responsibilities: Array) -> Array:
        weights = responsibilities[seen]
        means, counts = _means(weights, points), weights.sum(axis=0)[:, None]
        variances = (weights.T @ squares - counts * means**2 + overall) / (counts + 1)
        distances = squares @ (1 / variances).T - 2 * points @ (means / variances).T
        result = np.zeros_like(responsibilities)
        result[seen] = -0.5 * (distances + (means**2 / variances + np.log(2 * np.pi * variances)).sum(axis=1))
        return result

    return term


def categorical_term(distributions: Array, weight: float) -> Term:
    """weight * log <p, theta_k>, where theta_k is the component's mean distribution."""
    return lambda responsibilities: (
        weight * np.log(distributions @ _means(responsibilities, distributions).T + _EPSILON)
    )


def gaussian_term(points: Array, weight: float, ridge: float) -> Term:
    """weight * log N(b; m_k, S_k + ridge * I), with full covariances."""

    def term(responsibilities: Array) -> Array:
        columns = []
        for weights, mean in zip(responsibilities.T, _means(responsibilities, points), strict=True):
            centred = points - mean
            covariance = (weights * centred.T) @ centred / (weights.sum() + _EPSILON) + ridge * np.eye(len(mean))
            columns.append(multivariate_normal.logpdf(points, mean, covariance))
        return weight * np.stack(columns, axis=1)

    return term


def _means(responsibilities: Array, points: Array) -> Array:
    return responsibilities.T @ points / (responsibilities.sum(axis=0)[:, None] + 10 * _EPSILON)


class Domino:
    """One mixture over appearance, true class and prediction. `embeddings` are of the images in the mask `seen`."""

    def __init__(self, embeddings: Array, seen: Array, seed: int) -> None:
        self._appearance = appearance_term(principal_components(embeddings), seen)
        self._seed = seed

    def __call__(self, graded: GradedAnswers) -> list[Cluster]:
        """For each audited class, the components that hold the largest share of errors."""
        truth = np.eye(graded.probabilities.shape[1])[graded.targets]
        terms = [self._appearance, *(categorical_term(each, _CLASS_WEIGHT) for each in (truth, graded.probabilities))]
        joint = fit_mixture(terms, self._confusion_start(graded), tolerance=1e-3)
        homes, clusters = joint.argmax(axis=1), []
        for label in graded.audited:
            rows = graded.rows(label)
            wrong = graded.wrong[rows]
            # Errors beyond those that the class's own rate gives, so that size counts as well as purity.
            excess = np.bincount(homes[rows], wrong - wrong.mean())
            worst = sorted(np.unique(homes[rows][wrong]), key=lambda component: -excess[component])
            kept = [worst[0], *(component for component in worst[1:_SLICES_A_CLASS] if excess[component] > 0)]
            clusters += [cluster_of(joint[rows], component, label, rows) for component in kept]
        return clusters

    def _confusion_start(self, graded: GradedAnswers) -> Array:
        """Deal the non-empty (label, answer) cells to the components in turn. Noise parts those of one cell."""
        cells = np.unique(np.stack([graded.targets, graded.answers], axis=1), axis=0)
        labels, answers = cells[np.arange(max(_COMPONENTS, len(cells))) % len(cells)].T
        start = (graded.targets[:, None] == labels) * graded.probabilities[:, answers]
        start /= start.sum(axis=1, keepdims=True)
        start += np.random.default_rng(self._seed).uniform(0, 1e-3, start.shape)
        return start / start.sum(axis=1, keepdims=True)


class Facts:
    """Amplify the model's shortcuts, then slice each class by them. The arguments begin as `Domino`'s do."""

    def __init__(self, embeddings: Array, seen: Array, graded: GradedAnswers, amplifier: Amplifier) -> None:
        self._amplifier = amplifier
        self._appearances = {
            label: appearance_term(
                principal_components(embeddings[graded.targets[seen] == label]), seen[graded.rows(label)]
            )
            for label in graded.audited
        }

    def __call__(self, graded: GradedAnswers) -> list[Cluster]:
        """For each audited class, the components that the amplified model takes for another class."""
        amplified = self._amplifier(graded)
        clusters = []
        for label, appearance in self._appearances.items():
            rows = graded.rows(label)
            rivals = [other for other in np.argsort(-amplified[rows].sum(axis=0)) if other != label][:_MAX_RIVALS]
            beliefs = amplified[rows][:, np.array([label, *rivals])] + 1e-9
            terms = [appearance, gaussian_term(beliefs, _AMPLIFIED_WEIGHT, _RIDGE)]
            joint = fit_mixture(terms, beliefs / beliefs.sum(axis=1, keepdims=True), tolerance=1e-4)
            found = [cluster_of(joint, component, label, rows) for component in range(1, beliefs.shape[1])]
            clusters += [cluster for cluster in found if cluster.size] or found[:1]
        return clusters


def linear_amplifier(embeddings: Array) -> Amplifier:
    """It remembers its latest fit, since ViG asks for the one on the true answers just before the mixture does."""
    return lru_cache(maxsize=1)(partial(amplify, principal_components(unit(embeddings))))


def amplify(features: Array, graded: GradedAnswers) -> Array:
    """Probabilities of a linear head under heavy weight decay, which leaves it only the easiest cues.

    The paper trains on the labels of the biased training set. An audit's images may be balanced, and then hold no
    shortcut to learn, so this head learns the audited model's answers. The decay is the one that spreads the true
    class's probability most within classes. Logits are brought to one scale first, or the least decay would always win.
    """
    features = features / (np.sqrt(features.var(axis=0).sum()) + 1e-12)

    def fitted(decay: float) -> Array:
        head = LogisticRegression(C=1 / (decay * len(features)), class_weight="balanced")
        known = head.fit(features, graded.answers).predict_log_proba(features)
        known -= known.mean(axis=1, keepdims=True)
        logits = np.full(graded.probabilities.shape, -np.inf)
        logits[:, head.classes_] = _LOGIT_SPREAD * known / (known.std() + 1e-12)
        return softmax_link(logits)

    def spread(probabilities: Array) -> float:
        return sum(probabilities[graded.rows(label), label].var() for label in graded.audited)

    return max(map(fitted, _DECAYS), key=spread)


def amplified_head(labels: Sequence[str], embeddings: Array, probabilities: Array) -> Head:
    """What `amplify` gave, as a head that heatmaps can be drawn of. Its logits are linear in the embeddings."""
    logits = np.log(probabilities + 1e-9)
    logits -= logits.mean(axis=1, keepdims=True)
    line = Ridge(alpha=1e-6, solver="svd").fit(unit(embeddings), logits)
    return replace(Head.from_banks(labels, line.coef_, scale=1), offsets=line.intercept_.astype(np.float32))
