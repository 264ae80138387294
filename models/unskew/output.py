"""An output: a head, its link and its decision rule. It is the one path from embeddings to answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Any, Final, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
from scipy.special import softmax

from unskew.head import Head
from unskew.support.arrays import Array

# The names under which a bundle stores its heads. The head of one kind of attribute is `attribute.KIND`.
MAIN: Final = "main"
PLAIN: Final = "plain"
ATTRIBUTE: Final = "attribute"
OOD_DETECTOR: Final = "scope"
# These serve labels that come later: the built-in text that does not depend on them, and the summary of a pool.
TEMPLATES: Final = "templates"
SUBJECTS: Final = "subjects"
POOL: Final = "pool"

Decision: TypeAlias = Literal["accept", "unsure", "none_of_these"]
DECISIONS: tuple[Decision, ...] = get_args(Decision)
NONE_OF_THESE: Decision = "none_of_these"
# The out-of-distribution detector tells the task's own images from all others.
OOD_LABELS = ("own", NONE_OF_THESE)

# From logits to probabilities, each of shape (n, classes).
Link: TypeAlias = Callable[[Array], Array]


def softmax_link(logits: Array) -> Array:
    """For classes that exclude one another."""
    return softmax(logits, axis=1)


@dataclass(frozen=True)
class Prediction:
    """The likeliest class, and every class's probability in the task's order.

    `decision` says whether to stand by the label. If it is `unsure`, `candidates` holds the classes that are still in
    question, likeliest first.
    """

    label: str
    scores: dict[str, float]
    decision: Decision = "accept"
    candidates: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return {
            "label": self.label,
            "scores": self.scores,
            "decision": self.decision,
            "candidates": list(self.candidates),
        }


@dataclass(frozen=True, eq=False)
class DecisionRule:
    """Whether to stand by an answer, or to hand the image to a person. With neither part, every answer is accepted.

    An image that `ood_detector` takes for an outsider is `none_of_these`. Any other is `unsure` if a class besides its
    answer has a probability of `thresholds[class]` or more.
    """

    ood_detector: Head | None = None
    thresholds: Array | None = None

    def in_question(self, probabilities: Array) -> Array:
        """(n, classes) -> for each image and class, whether it is the answer or cannot be ruled out."""
        is_answer = np.arange(probabilities.shape[1]) == probabilities.argmax(axis=1)[:, None]
        return is_answer if self.thresholds is None else is_answer | (probabilities >= self.thresholds)

    def decide(self, embeddings: Array, probabilities: Array) -> list[Decision]:
        is_outsider = self.ood_detector.predict(embeddings) if self.ood_detector else np.zeros(len(embeddings))
        counts = [1] * len(embeddings) if self.thresholds is None else self.in_question(probabilities).sum(axis=1)
        return [
            NONE_OF_THESE if outsider else "unsure" if count > 1 else "accept"
            for outsider, count in zip(is_outsider, counts, strict=True)
        ]


class Scored(NamedTuple):
    """For n images: `probabilities` of shape (n, classes), the index of each answer, and each decision."""

    probabilities: Array
    answers: Array
    decisions: list[Decision]


@dataclass(frozen=True, eq=False)
class Output:
    """`Output(head)` answers with the head's likeliest class, and accepts every answer."""

    head: Head
    rule: DecisionRule = DecisionRule()
    link: Link = softmax_link

    @property
    def labels(self) -> tuple[str, ...]:
        return self.head.labels

    def score(self, embeddings: Array) -> Scored:
        """For raw embeddings of shape (n, d), as arrays."""
        probabilities = self.link(self.head.logits(embeddings))
        return Scored(probabilities, probabilities.argmax(axis=1), self.rule.decide(embeddings, probabilities))

    def predict(self, embeddings: Array) -> list[Prediction]:
        """The same, by name."""
        return [self._prediction(*each) for each in zip(*self.score(embeddings), strict=True)]

    def _prediction(self, probabilities: Array, answer: int, decision: Decision) -> Prediction:
        scores, candidates = dict(zip(self.labels, probabilities.tolist(), strict=True)), []
        if decision == "unsure":
            in_question = compress(self.labels, self.rule.in_question(probabilities[None])[0])
            candidates = sorted(in_question, key=scores.__getitem__, reverse=True)
        return Prediction(self.labels[answer], scores, decision, tuple(candidates))


def outputs_from(heads: Mapping[str, Head], thresholds: Mapping[str, float] | None = None) -> dict[str, Output]:
    """An output for each head, by name. The main one decides by the detector, and by an error bound's `thresholds`."""
    outputs = {name: Output(head) for name, head in heads.items()}
    if main := heads.get(MAIN):
        by_class = None if thresholds is None else np.array([thresholds[label] for label in main.labels])
        outputs[MAIN] = Output(main, DecisionRule(heads.get(OOD_DETECTOR), by_class))
    return outputs
