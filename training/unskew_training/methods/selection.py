"""Choosing a head, and how far labels may move it, by cross-validation on the worst group."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_softmax, softmax
from tabulate import tabulate

from unskew.arrays import Array
from unskew.console import notice, progress
from unskew.errors import listed
from unskew.evaluation import Sample, expected_calibration_error, percent
from unskew.head import Head
from unskew_training.groups import numbered
from unskew_training.methods.probe import Freedom, Residual, balancing_weights, fit_residual, refine

FOLDS = 5
_DECAYS = (0.1, 0.01, 0.001)
_LEAST_FOR_A_PROBE = 50


@dataclass(frozen=True)
class Candidate:
    """Each figure is of answers on images that were held out. `loss` is the worst group's mean cross-entropy."""

    method: str
    freedom: Freedom
    worst_group: float
    mean_group: float
    loss: float
    standard_error: float

    @property
    def adjustment(self) -> str:
        return self.freedom if isinstance(self.freedom, str) else f"probe, decay {self.freedom:g}"


@dataclass(frozen=True)
class Selection:
    head: Head
    chosen: Candidate
    candidates: list[Candidate]
    calibration_error: float

    def to_text(self) -> str:
        rows = [
            [
                "*" if each is self.chosen else "",
                each.method,
                each.adjustment,
                percent(each.worst_group),
                percent(each.mean_group),
                f"{each.loss:.3f}",
            ]
            for each in self.candidates
        ]
        header = ["", "method", "fitted on labels", "worst group", "mean of groups", "worst loss"]
        untouched = (self.chosen.method, self.chosen.freedom) == ("plain", "temperature")
        verdict = "leave it plain" if untouched else f"{self.chosen.method} with {self.chosen.adjustment}"
        return (
            f"{tabulate(rows, header, disable_numparse=True)}\n"
            f"Accuracy in %, by {FOLDS}-fold cross-validation. Of the rows within a standard error of the best worst "
            f"group, the lowest loss wins: {verdict}.\nCalibration error: {percent(self.calibration_error)}%."
        )


def select(starts: Mapping[str, Head], sample: Sample, seed: int) -> Selection:
    labels = next(iter(starts.values())).labels
    notice("Labelled images" + (", with inferred attributes:" if sample.attribute_source == "inferred" else ":"))
    targets, groups = sample.targets(labels), numbered(sample.groups, labels)
    folds = _deal(groups, seed)
    freedoms = _freedoms(labels, targets)
    held_out: dict[Candidate, Array] = {}
    for method, start in progress(starts.items(), "Cross-validating", len(starts), "method"):
        inputs = Residual(start, sample.embeddings).inputs(sample.embeddings)
        for freedom in freedoms:
            logits = _held_out_logits(*inputs, targets, groups, folds, freedom)
            held_out[_score(method, freedom, logits, targets, groups)] = logits

    # With a few dozen images a group, the best accuracy is mostly luck. The loss is steadier, so it settles near ties.
    best = max(held_out, key=lambda each: each.worst_group)
    near = [each for each in held_out if each.worst_group >= best.worst_group - best.standard_error]
    chosen = min(near, key=lambda each: each.loss)

    # The fit weighs groups equally; the probabilities should suit the mix that the images came in.
    logits, unweighted = held_out[chosen], np.ones(len(targets))
    trust = fit_residual(logits, logits[:, :0], targets, unweighted, "temperature")[0]
    head = refine(starts[chosen.method], sample.embeddings, targets, groups, chosen.freedom)
    head = replace(head, temperature=head.temperature / trust, offsets=head.offsets * np.float32(trust))
    return Selection(head, chosen, list(held_out), expected_calibration_error(softmax(trust * logits, axis=1), targets))


def _freedoms(labels: tuple[str, ...], targets: Array) -> list[Freedom]:
    counts = np.bincount(targets, minlength=len(labels))
    if scarce := [label for label, count in zip(labels, counts, strict=True) if count < 2]:
        notice(f"Under two labelled images of {listed(scarce)}, so only the temperature is fitted.")
        return ["temperature"]
    return ["temperature", "offsets", *(_DECAYS if len(targets) >= _LEAST_FOR_A_PROBE else ())]


def _deal(groups: Array, seed: int) -> Array:
    """Each image's fold, with every group spread evenly over them."""
    order = np.lexsort((np.random.default_rng(seed).random(len(groups)), groups))
    return np.argsort(order) % FOLDS


def _held_out_logits(
    logits: Array, features: Array, targets: Array, groups: Array, folds: Array, freedom: Freedom
) -> Array:
    result = logits.copy()
    for fold in np.unique(folds):
        if (rest := folds != fold).any():
            weights = balancing_weights(groups[rest])
            trust, weight, offsets = fit_residual(logits[rest], features[rest], targets[rest], weights, freedom)
            result[~rest] = trust * logits[~rest] + features[~rest] @ weight.T + offsets
    return result


def _score(method: str, freedom: Freedom, logits: Array, targets: Array, groups: Array) -> Candidate:
    sizes = np.bincount(groups)
    correct = np.bincount(groups, logits.argmax(axis=1) == targets)
    losses = np.bincount(groups, -log_softmax(logits, axis=1)[np.arange(len(targets)), targets]) / sizes
    accuracies = correct / sizes
    worst = accuracies.argmin()
    # With a right and a wrong answer added, so that a perfect score on few images still has an error.
    rate = (correct[worst] + 1) / (sizes[worst] + 2)
    figures = accuracies[worst], accuracies.mean(), losses.max(), np.sqrt(rate * (1 - rate) / sizes[worst])
    return Candidate(method, freedom, *map(float, figures))
