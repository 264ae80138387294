"""The one selector: among lists of steps, by the pool or by cross-validation, and among an audit's wordings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import compress
from typing import Any, Protocol, TypeVar

import numpy as np
from scipy.special import log_softmax, softmax
from tabulate import tabulate
from threadpoolctl import threadpool_limits

from unskew.errors import listed
from unskew.evaluation.groups import GroupKey
from unskew.evaluation.metrics import expected_calibration_error, percent
from unskew.evaluation.samples import Sample
from unskew.head import Head
from unskew.support.arrays import Array
from unskew.support.notices import notice, progress, warn
from unskew_training.methods.groups import MIN_SEPARATE_SIZE, deal_folds, numbered
from unskew_training.methods.linear_probe import LinearProbe, ProbeProblem
from unskew_training.methods.pseudo_groups import clearest, pseudo_groups_of
from unskew_training.methods.residual import Regularisation, fit_correction, is_large
from unskew_training.methods.steps import Evidence, Step, run_steps

# The start of a probe that trusts the labels alone.
NO_TEXT = "no text"


class WordingScore(Protocol):
    """The accuracies of a head that is made of text alone, and whether an audit's keywords are in that text."""

    @property
    def worst_group(self) -> float: ...
    @property
    def mean_group(self) -> float: ...
    @property
    def keywords(self) -> bool: ...


W = TypeVar("W", bound=WordingScore)


@dataclass(frozen=True)
class CandidateScore:
    """Each figure is of answers on images that were held out.

    `loss` is the highest of the groups' mean cross-entropies, each with its standard error added.
    `standard_error` is that of the accuracy in the group that is measured least well.
    """

    method: str
    regularisation: Regularisation
    worst_group: float
    mean_group: float
    loss: float
    standard_error: float

    @property
    def adjustment(self) -> str:
        return (
            self.regularisation
            if isinstance(self.regularisation, str)
            else f"linear layer, decay {self.regularisation:g}"
        )

    def to_dict(self) -> dict[str, Any]:
        """`freedom` is the name that manifests hold the regularisation by."""
        return {"freedom" if key == "regularisation" else key: value for key, value in asdict(self).items()}


@dataclass(frozen=True)
class Validation:
    chosen: CandidateScore
    candidates: list[CandidateScore]
    calibration_error: float
    folds: int

    def to_dict(self) -> dict[str, Any]:
        return {
            "chosen": self.chosen.to_dict(),
            "cross_validation": [each.to_dict() for each in self.candidates],
            "calibration_error": self.calibration_error,
        }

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
        return (
            f"{tabulate(rows, header, disable_numparse=True)}\n"
            f"Accuracy in %, by {self.folds}-fold cross-validation. "
            "The default stands unless another is clearly better.\n"
            f"Chosen: {self.chosen.method} with {self.chosen.adjustment}. "
            f"Calibration error: {percent(self.calibration_error)}%."
        )


@dataclass(frozen=True)
class Selection:
    """`method` names the steps that `head` started from. `validation` is None unless labels chose them."""

    method: str
    head: Head
    validation: Validation | None = None


@dataclass(frozen=True)
class _Candidate:
    method: str
    problem: ProbeProblem
    regularisation: Regularisation


@dataclass(frozen=True)
class Selector:
    """The favoured steps stand, unless the evidence clearly speaks for others."""

    # A class has collapsed if it keeps less than this share of the pool's images that its name alone gets,
    collapse_share: float = 0.5
    # while it keeps this share under a second opinion.
    confirming_share: float = 0.65
    # That is judged only for a class that gets so many images, and half of an even share.
    collapse_images: int = 10
    # With a few dozen images a group the best accuracy is mostly luck, so a rival must lead by so many standard errors.
    lead: float = 1.5
    # The same for another start's lead in held-out loss. On skewed labels a shortcut leads too, though seldom by this.
    loss_lead: float = 4.0
    # The weight decay of the probe that has no text to be shrunk towards, and the labels of each class that it needs.
    decay_without_text: float = 0.0005
    least_without_text: int = 3
    # Other multiples of the probe's weight decay that are tried. Short of `many_labels`, they need every group too.
    decays: tuple[float, ...] = (10, 0.05)
    many_labels: int = 200
    # The second number is for a fit that takes seconds.
    folds: tuple[int, int] = (5, 2)
    # In accuracy. For less than this, a task stays as its author wrote it.
    least_gain: float = 0.01
    # Skewed images hold too few rare ones to show all that a confirmed keyword is worth, so it wins a near tie.
    keyword_head_start: float = 0.03

    def among_wordings(self, tried: Sequence[W]) -> W:
        """The first is the task as it is. None was fitted to the images that scored it, so none needs folds."""

        def merit(each: W) -> float:
            return (each.worst_group + each.mean_group) / 2

        usual = tried[0]
        better = [
            each
            for each in tried
            if each.worst_group >= usual.worst_group and merit(each) >= merit(usual) + self.least_gain
        ]
        return max(better, key=lambda each: merit(each) + self.keyword_head_start * each.keywords, default=usual)

    def without_labels(
        self, favoured: Selection, names: Selection, second_opinion: Sequence[Step], evidence: Evidence
    ) -> Selection:
        """One wrong subtype that suits every image can take them all for its class. The `names` then do better."""
        if (pool := evidence.pool) is None:
            return favoured
        answers = names.head.predict(pool)
        collapsed = self._keeps_under(self.collapse_share, answers, favoured.head, pool)
        if collapsed.any():
            # The names may have given these images their class for their context. The loss is then the very correction.
            collapsed &= ~self._keeps_under(self.confirming_share, answers, run_steps(second_opinion, evidence), pool)
        if not collapsed.any():
            return favoured
        warn(
            f"With the task's subtypes and attributes, {listed(compress(names.head.labels, collapsed))} would lose "
            "most of its images, so the fit keeps to the class names. Check the task, or insist with --method."
        )
        return names

    def with_labels(
        self, favoured: Selection, rivals: Mapping[str, Head], probe: LinearProbe, evidence: Evidence
    ) -> Selection:
        """Fit the probe on the favoured start, or on a rival that is clearly better, and calibrate its temperature."""
        sample, labels = evidence.labelled, favoured.head.labels
        assert sample is not None
        targets, sees_every_group = sample.targets(labels), _has_every_group(sample, evidence)
        notice("Labelled images" + (", with inferred attributes:" if sample.attribute_source == "inferred" else ":"))
        groups = numbered(_groups(sample, evidence) if sees_every_group else sample.groups, labels)
        if unlabelled := [label for index, label in enumerate(labels) if index not in targets]:
            notice(f"No labelled image shows {listed(unlabelled)}, so the text alone speaks for that.")
        fold_count = self.folds[large := is_large(len(targets), len(labels))]
        folds = deal_folds(groups, evidence.text.seed, fold_count)
        # NumPy and SciPy each bring a pool of threads, and on small matrices the two only fight.
        with threadpool_limits(None if large else 1, user_api="blas"):
            candidates = [_Candidate(favoured.method, probe.problem(favoured.head, evidence), probe.regularisation)]
            if large:
                notice("With so many images and classes, only the default method is fitted.")
            else:
                candidates += self._other_starts(rivals, probe, evidence, targets)
                if sees_every_group or len(targets) >= self.many_labels:
                    candidates += self._other_decays(candidates[0])
            shown = progress(candidates, "Cross-validating", unit="candidate")
            held_out = [each.problem.held_out_logits(each.regularisation, folds) for each in shown]
            scores = [_score(each, logits, groups) for each, logits in zip(candidates, held_out, strict=True)]
            best = self._best(candidates, held_out, scores)
            chosen = candidates[best]
            head, error = _calibrated(chosen.problem.head(chosen.regularisation), held_out[best], targets)
        return Selection(chosen.method, head, Validation(scores[best], scores, error, fold_count))

    def _other_starts(
        self, rivals: Mapping[str, Head], probe: LinearProbe, evidence: Evidence, targets: Array
    ) -> Iterator[_Candidate]:
        for method, head in rivals.items():
            if method != NO_TEXT:
                yield _Candidate(method, probe.problem(head, evidence), probe.regularisation)
            elif np.bincount(targets, minlength=len(head.labels)).min() >= self.least_without_text:
                bare = replace(probe, regularisation=self.decay_without_text, whitening=0)
                yield _Candidate(method, bare.problem(head, evidence), bare.regularisation)

    def _other_decays(self, usual: _Candidate) -> list[_Candidate]:
        decay = usual.regularisation
        return [] if isinstance(decay, str) else [replace(usual, regularisation=decay * each) for each in self.decays]

    def _best(self, candidates: list[_Candidate], held_out: list[Array], scores: list[CandidateScore]) -> int:
        """The first stands unless another clearly leads it."""
        losses = [each.problem.losses(logits) for each, logits in zip(candidates, held_out, strict=True)]
        weights = candidates[0].problem.weights / candidates[0].problem.weights.sum()

        def leads(index: int) -> bool:
            score, gains = scores[index], losses[0] - losses[index]
            if score.worst_group > scores[0].worst_group + self.lead * score.standard_error:
                return True
            error = np.sqrt(weights**2 @ (gains - weights @ gains) ** 2)
            return bool(score.method != scores[0].method and weights @ gains > self.loss_lead * error)

        return min(filter(leads, range(1, len(scores))), key=lambda index: scores[index].loss, default=0)

    def _keeps_under(self, share: float, answers: Array, head: Head, pool: Array) -> Array:
        before, after = (np.bincount(each, minlength=len(head.labels)) for each in (answers, head.predict(pool)))
        is_judged = before >= max(self.collapse_images, len(pool) / len(before) / 2)
        return is_judged & (after < share * before)


def _has_every_group(sample: Sample, evidence: Evidence) -> bool:
    """Only then can cross-validation see what a shortcut costs."""
    targets = sample.targets(evidence.text.task.labels)
    if sample.attribute_source == "data":
        sides = np.unique([attribute or "" for _, attribute in sample.groups], return_inverse=True)[1]
        count = sides.max() + 1
    else:
        sides, count = pseudo_groups_of(evidence.divisions, sample.embeddings), 1 + bool(evidence.divisions)
    sizes = np.bincount(targets * count + sides, minlength=(targets.max() + 1) * count).reshape(-1, count)
    return bool(sizes[np.unique(targets)].min() >= MIN_SEPARATE_SIZE)


def _groups(sample: Sample, evidence: Evidence) -> list[GroupKey]:
    """Labels with no attribute go by pseudo-group, or cross-validation would reward a shortcut."""
    division = clearest(evidence.divisions)
    if sample.attribute_source != "none" or division is None or not division.name:
        return sample.groups
    pairs = zip(sample.groups, division.sides(sample.embeddings), strict=True)
    return [(label, division.name if side else "other") for (label, _), side in pairs]


def _calibrated(head: Head, held_out: Array, targets: Array) -> tuple[Head, float]:
    """Temperature scaling, and the calibration error that is left.

    The probe weighs groups equally, while the probabilities should suit the mix that the images came in.
    """
    scale = fit_correction(held_out, held_out[:, :0], targets, np.ones(len(targets)), "temperature").logit_scale
    confidence, is_right = softmax(scale * held_out, axis=1).max(axis=1), held_out.argmax(axis=1) == targets
    scaled = replace(head, temperature=head.temperature / scale, offsets=head.offsets * np.float32(scale))
    return scaled, expected_calibration_error(confidence, is_right)


def _score(candidate: _Candidate, logits: Array, groups: Array) -> CandidateScore:
    targets, sizes = candidate.problem.targets, np.bincount(groups)
    correct = np.bincount(groups, logits.argmax(axis=1) == targets)
    losses = -log_softmax(logits, axis=1)[np.arange(len(targets)), targets]
    means = np.bincount(groups, losses) / sizes
    bounds = means + np.sqrt(np.bincount(groups, (losses - means[groups]) ** 2)) / sizes
    # With a right and a wrong answer added, so that a perfect score on few images still has an error.
    rates, accuracies = (correct + 1) / (sizes + 2), correct / sizes
    figures = accuracies.min(), accuracies.mean(), bounds.max(), np.sqrt(rates * (1 - rates) / sizes).max()
    return CandidateScore(candidate.method, candidate.regularisation, *map(float, figures))
