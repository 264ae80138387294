"""What the data's own skew shows: a concept that goes with one class is a suspect in the errors of the others."""

import numpy as np

from unskew.support.arrays import Array
from unskew_training.audit.grading import GradedAnswers
from unskew_training.audit.sightings import Sightings

_MOST_SUSPECTS = 8
# The distance between the two classes' means, in standard deviations, and in standard errors.
_LEAST_EFFECT, _LEAST_EVIDENCE = 0.5, 4.0


def suspects(seen: Sightings, graded: GradedAnswers, label: int, names_class: Array) -> list[int]:
    """The words that go with the right answers of the class that `label` is most often taken for, strongest first.

    Which of this class's own images are wrong plays no part, so those can still test the words.
    """
    own = graded.rows(label)
    theirs = np.flatnonzero((graded.targets == graded.rival(label)) & ~graded.wrong)
    if len(theirs) < 2:
        return []
    here, there = seen.similarity[own], seen.similarity[theirs]
    effects = (there.mean(axis=0) - here.mean(axis=0)) / np.sqrt((here.var(axis=0) + there.var(axis=0)) / 2 + 1e-12)
    least = max(_LEAST_EFFECT, _LEAST_EVIDENCE * np.sqrt(1 / len(own) + 1 / len(theirs)))
    scores = seen.among(np.concatenate([own, theirs])).scores(np.arange(len(own) + len(theirs)) >= len(own))
    order = np.argsort(-scores, kind="stable")
    return order[((effects >= least) & ~names_class)[order]][:_MOST_SUSPECTS].tolist()
