"""Whether to stand by an answer, or to hand the image to a person."""

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

import numpy as np

from unskew.head import Head
from unskew.support.arrays import Array

Decision: TypeAlias = Literal["accept", "unsure", "none_of_these"]
DECISIONS: tuple[Decision, ...] = get_args(Decision)
# The name of the head that tells the task's own images from all others, and its labels.
SCOPE_HEAD = "scope"
NONE_OF_THESE: Decision = "none_of_these"
SCOPE_LABELS = ("own", NONE_OF_THESE)


@dataclass(frozen=True, eq=False)
class DecisionRule:
    """With neither part, every answer is accepted.

    An image that `scope` takes for an outsider is `none_of_these`. Any other is `unsure` if a class besides its answer
    has a probability of `thresholds[class]` or more.
    """

    scope: Head | None = None
    thresholds: Array | None = None

    def in_question(self, probabilities: Array) -> Array:
        """(n, classes) -> for each image and class, whether it is the answer or cannot be ruled out."""
        is_answer = np.arange(probabilities.shape[1]) == probabilities.argmax(axis=1)[:, None]
        return is_answer if self.thresholds is None else is_answer | (probabilities >= self.thresholds)

    def decide(self, embeddings: Array, probabilities: Array) -> list[Decision]:
        is_outsider = self.scope.predict(embeddings) if self.scope else np.zeros(len(embeddings))
        counts = [1] * len(embeddings) if self.thresholds is None else self.in_question(probabilities).sum(axis=1)
        return [
            "none_of_these" if outsider else "unsure" if count > 1 else "accept"
            for outsider, count in zip(is_outsider, counts, strict=True)
        ]
