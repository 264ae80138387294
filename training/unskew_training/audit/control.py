"""The shuffled-errors control.

Every method returns something, even for errors that fell at random. So each is run again with the answers shuffled
within each class, and a finding counts only if it is stronger than the strongest that any shuffle gave, in any class.
"""

from collections.abc import Callable, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from unskew.support.arrays import Array, unit
from unskew.support.notices import progress
from unskew_training.audit.grading import GradedAnswers
from unskew_training.audit.mixture import Cluster

# Random errors then pass once in 50 audits for each method, and as often again for each shuffle that may exceed.
SHUFFLES = 49


def bar_to_beat(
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
