"""Whether a finding is more than chance: the shuffled-errors control, and the gap on held-out images.

Every method returns something, even for errors that fell at random. So each is run again with the answers shuffled
within each class, and a finding counts only if it is stronger than the strongest that any shuffle gave, in any class.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import rel_entr
from threadpoolctl import threadpool_limits

from unskew.evaluation.metrics import wilson
from unskew.support.arrays import Array, unit
from unskew.support.notices import progress
from unskew_training.audit.findings import HeldOut
from unskew_training.audit.graded_answers import MIN_ERRORS, GradedAnswers
from unskew_training.audit.mixtures import Cluster

# Random errors then pass once in 50 audits for each method, and as often again for each shuffle that may exceed.
SHUFFLES = 49

# In standard errors: one time in twenty, by chance.
_LEAST_GAP_EVIDENCE = 1.65
# On very many images any gap is certain, so it must also be of some size: in accuracy, or as a ratio of errors.
_LEAST_GAP, _LEAST_RATIO = 0.05, 2


def critical_value(
    strengths: Callable[[GradedAnswers], Array], graded: GradedAnswers, among: Array, seed: int, may_exceed: int = 0
) -> float:
    """The greatest strength on all but `may_exceed` shuffles of the answers to the images in the mask `among`."""
    random = np.random.default_rng(seed)
    rounds = progress(range(SHUFFLES), "Shuffling errors", unit="shuffle")
    # The matrices are small, and threads only fight over them.
    with threadpool_limits(1, user_api="blas"):
        return sorted(float(strengths(graded.shuffled(among, random)).max()) for _ in rounds)[-1 - may_exceed]


def association(wrong: Array, scores: Array) -> Array:
    """How strongly each column of `scores` rises with errors: their correlation, in standard errors."""
    errors, columns = wrong - wrong.mean(), (scores - scores.mean(axis=0)).T
    return unit(columns) @ unit(errors) * np.sqrt(len(wrong))


def cluster_strengths(clusters: Sequence[Cluster], embeddings: Array, graded: GradedAnswers, seen: Array) -> Array:
    """How strongly errors rise with looking like each cluster, among the images of its class in the mask `seen`.

    A cluster's own accuracy proves nothing, since errors helped to choose its images.
    """
    strengths = []
    for cluster in clusters:
        rows = np.flatnonzero(seen & (graded.targets == cluster.label))
        strengths.append(association(graded.wrong[rows], likeness(cluster, embeddings, rows)[:, None])[0])
    return np.array(strengths)


def likeness(cluster: Cluster, embeddings: Array, rows: Array) -> Array:
    """How much each of these images looks like the cluster's other members among them."""
    points = embeddings[rows] - embeddings[rows].mean(axis=0)
    members = np.isin(rows, cluster.ranking[: cluster.size])
    return points @ points[members].sum(axis=0) - members * (points**2).sum(axis=1)


def excess(errors: Array, count: Array | int, all_errors: int, total: int) -> Array:
    """In standard errors, how far `errors` among `count` images exceed their share of `all_errors` among `total`.

    It is the likelihood-ratio test, since a z-test takes three errors in a tiny group for overwhelming evidence.
    """
    rate, rest, other_errors = all_errors / max(total, 1), total - count, all_errors - errors
    cells = (
        (errors, count * rate),
        (count - errors, count * (1 - rate)),
        (other_errors, rest * rate),
        (rest - other_errors, rest * (1 - rate)),
    )
    return np.sign(errors - count * rate) * np.sqrt(2 * np.maximum(sum(rel_entr(*cell) for cell in cells), 0))


def held_out_gap(inside: Array, outside: Array) -> HeldOut | None:
    """Each argument says which images were wrong. None of the images may have helped to choose the finding."""
    if not (len(inside) and len(outside)):
        return None
    low, high = wilson(int((~inside).sum()), len(inside))
    gap = inside.mean() - outside.mean()
    evidence = excess(inside.sum(), len(inside), inside.sum() + outside.sum(), len(inside) + len(outside))
    is_large = gap >= _LEAST_GAP or inside.mean() >= _LEAST_RATIO * outside.mean()
    is_real = bool(evidence >= _LEAST_GAP_EVIDENCE and is_large)
    return HeldOut(count=len(inside), accuracy=1 - inside.mean(), low=low, high=high, gap=gap, is_real=is_real)


def measured(
    graded: GradedAnswers, cluster: Cluster, strength: float, bar: float, held_out: HeldOut | None
) -> dict[str, Any]:
    """The fields of `Measured`. `bar` is the strength that the control reached."""
    right = ~graded.wrong[cluster.members]
    low, high = wilson(int(right.sum()), len(right))
    of_class = 1 - graded.wrong[graded.rows(cluster.label)].mean()
    figures = {"count": len(right), "accuracy": right.mean(), "low": low, "high": high, "gap": of_class - right.mean()}
    # The control and the held-out gap allow for how many findings were tried, but each speaks of other images than
    # the ones that are listed. Those must bear the finding out too.
    is_clear = high < of_class and (~right).sum() >= MIN_ERRORS
    beats_control = bool(is_clear and strength > bar and held_out and held_out.is_real)
    return figures | {"strength": strength, "held_out": held_out, "beats_control": beats_control}
