"""Choosing a head, and how far labels may move it, by cross-validation on the worst group."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_softmax, softmax
from tabulate import tabulate
from threadpoolctl import threadpool_limits

from unskew.errors import listed
from unskew.evaluation.metrics import percent
from unskew.evaluation.report import expected_calibration_error
from unskew.evaluation.samples import Sample
from unskew.head import Head
from unskew.support.arrays import Array
from unskew.support.notices import notice, progress
from unskew_training.methods.groups import numbered
from unskew_training.methods.probe import Freedom, Residual, balancing_weights, fit_residual, refine

FOLDS = 5
_DECAYS = (0.1, 0.01, 0.001)
_LEAST_FOR_A_PROBE = 50


@dataclass(frozen=True)
class Candidate:
    """Each figure is of answers on images that were held out.

    `loss` is the highest of the groups' mean cross-entropies, each with its standard error added.
    `standard_error` is that of the accuracy in the group that is measured least well.
    """

    method: str
    freedom: Freedom
    worst_group: float
    mean_group: float
    loss: float
    standard_error: float

    @property
    def is_plain(self) -> bool:
        return (self.method, self.freedom) == ("plain", "temperature")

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
        verdict = "leave it plain" if self.chosen.is_plain else f"{self.chosen.method} with {self.chosen.adjustment}"
        return (
            f"{tabulate(rows, header, disable_numparse=True)}\n"
            f"Accuracy in %, by {FOLDS}-fold cross-validation. Near ties go to the default method, then the loss.\n"
            f"Chosen: {verdict}. Calibration error: {percent(self.calibration_error)}%."
        )


# NumPy and SciPy each bring a pool of threads, and on matrices this small the two only fight.
@threadpool_limits.wrap(limits=1, user_api="blas")
def select(starts: Mapping[str, Head], favoured: Collection[str], sample: Sample, seed: int) -> Selection:
    """Another start displaces those in `favoured` only on evidence."""
    labels = next(iter(starts.values())).labels
    notice("Labelled images" + (", with inferred attributes:" if sample.attribute_source == "inferred" else ":"))
    targets, groups = sample.targets(labels), numbered(sample.groups, labels)
    folds = _deal(groups, seed)
    held_out: dict[Candidate, Array] = {}

    def validate(methods: Collection[str], freedoms: Sequence[Freedom]) -> None:
        for method in progress(methods, "Cross-validating", len(methods), "method"):
            inputs = Residual(starts[method], sample.embeddings).inputs(sample.embeddings)
            for freedom in freedoms:
                logits = _held_out_logits(*inputs, targets, groups, folds, freedom)
                held_out[_score(method, freedom, logits, targets, groups)] = logits

    freedoms = _freedoms(labels, targets)
    validate(starts, freedoms)
    if "offsets" in freedoms and len(targets) >= _LEAST_FOR_A_PROBE:
        # Probes cost far more, so only the favoured starts and the most promising one get them.
        validate(dict.fromkeys([*favoured, min(held_out, key=lambda each: each.loss).method]), _DECAYS)
    candidates = sorted(held_out, key=lambda each: list(starts).index(each.method))
    chosen = _choose(candidates, favoured)

    # The fit weighs groups equally; the probabilities should suit the mix that the images came in.
    logits, unweighted = held_out[chosen], np.ones(len(targets))
    trust = fit_residual(logits, logits[:, :0], targets, unweighted, "temperature")[0]
    head = refine(starts[chosen.method], sample.embeddings, targets, groups, chosen.freedom)
    head = replace(head, temperature=head.temperature / trust, offsets=head.offsets * np.float32(trust))
    return Selection(head, chosen, candidates, expected_calibration_error(softmax(trust * logits, axis=1), targets))


def _choose(candidates: list[Candidate], favoured: Collection[str]) -> Candidate:
    """With a few dozen images a group the best accuracy is mostly luck, so the steadier loss settles near ties."""
    best = max(candidates, key=lambda each: each.worst_group)
    near = [each for each in candidates if each.worst_group >= best.worst_group - best.standard_error]
    kept = [each for each in near if each.method in favoured]
    unbeaten = [each for each in near if each.is_plain and each.worst_group == best.worst_group]
    return min(kept + unbeaten or near, key=lambda each: each.loss)


def _freedoms(labels: tuple[str, ...], targets: Array) -> list[Freedom]:
    counts = np.bincount(targets, minlength=len(labels))
    if scarce := [label for label, count in zip(labels, counts, strict=True) if count < 2]:
        notice(f"Under two labelled images of {listed(scarce)}, so only the temperature is fitted.")
        return ["temperature"]
    return ["temperature", "offsets"]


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
    losses = -log_softmax(logits, axis=1)[np.arange(len(targets)), targets]
    means = np.bincount(groups, losses) / sizes
    bounds = means + np.sqrt(np.bincount(groups, (losses - means[groups]) ** 2)) / sizes
    # With a right and a wrong answer added, so that a perfect score on few images still has an error.
    rates, accuracies = (correct + 1) / (sizes + 2), correct / sizes
    figures = accuracies.min(), accuracies.mean(), bounds.max(), np.sqrt(rates * (1 - rates) / sizes).max()
    return Candidate(method, freedom, *map(float, figures))
