"""Evaluating a model on labelled data, always beside plain zero-shot, in figures and in plain sentences."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
from tabulate import tabulate

from unskew.bundle import Bundle
from unskew.data.datasets import Dataset
from unskew.data.examples import Unreadable
from unskew.errors import UnskewError, listed
from unskew.evaluation.error_bound import CheckedBound, check_bound
from unskew.evaluation.groups import AttributeSource, GroupCounts, Grouping, GroupKey, group_keys, group_name
from unskew.evaluation.metrics import (
    MIN_GROUP_SIZE,
    DecidedGroup,
    Group,
    GroupReport,
    ReportPair,
    expected_calibration_error,
    percent,
    report_counts,
    wilson,
    with_decisions,
)
from unskew.evaluation.pages import render_page
from unskew.evaluation.samples import Responses, Sample
from unskew.manifest import ErrorBound
from unskew.output import MAIN, PLAIN, Output
from unskew.results import Result
from unskew.support.arrays import Array

# Enough to place each end of a 95% interval within about a point.
_DRAWS = 1000
# Added to each of a group's four paired counts, it gives each model's accuracy Jeffreys's prior.
_PRIOR = 0.25
# A model is near chance up to so far above guessing, or up to twice as good as guessing if that is less.
_NEAR_CHANCE = 0.1
# More names would bury the sentence.
_MOST_NAMED = 3


@dataclass(frozen=True)
class OutputResult:
    report: GroupReport
    calibration_error: float
    weighted_accuracy: float | None
    responses: Responses = field(compare=False)
    counts: GroupCounts = field(compare=False)

    def to_dict(self) -> dict[str, Any]:
        weighted = {} if self.weighted_accuracy is None else {"weighted_accuracy": self.weighted_accuracy}
        return asdict(self.report) | weighted | {"calibration_error": self.calibration_error}

    def summary(self) -> dict[str, float | None]:
        weighted = {} if self.weighted_accuracy is None else {"weighted average": self.weighted_accuracy}
        rest = {"gap": self.report.gap, "calibration error": self.calibration_error}
        return {"worst group": self.report.worst_accuracy, "average": self.report.accuracy} | weighted | rest


@dataclass(frozen=True, repr=False)
class Evaluation(Result):
    """What `unskew.evaluate` found. Accuracies run from 0 to 1. `error_bound` is None if the model promises none."""

    main: OutputResult
    plain: OutputResult | None
    attribute_source: AttributeSource
    headline: str
    error_bound: CheckedBound | None = None
    model: str | None = None
    unreadable: tuple[Unreadable, ...] = ()

    @property
    def accuracy(self) -> float | None:
        return self.main.report.accuracy

    @property
    def worst_group(self) -> Group | None:
        return self.main.report.worst_group

    @property
    def groups(self) -> list[Group]:
        return self.main.report.groups

    @property
    def decided_groups(self) -> list[DecidedGroup]:
        """Empty if every answer was accepted and nothing was promised, as accuracy then says it all."""
        is_telling = self.error_bound or not self.main.responses.is_accepted.all()
        return [each for each in self.groups if isinstance(each, DecidedGroup) and each.count and is_telling]

    def of(self, bundle: Bundle, dataset: Dataset) -> Self:
        left_out = f" {len(dataset.unreadable):,} unreadable image(s) were left out." if dataset.unreadable else ""
        return replace(self, headline=self.headline + left_out, model=bundle.id, unreadable=dataset.unreadable)

    def fields(self) -> dict[str, Any]:
        source = {"attribute_source": self.attribute_source, "inferred": self.attribute_source == "inferred"}
        named = {"model": self.model, "unreadable": list(map(asdict, self.unreadable))} if self.model else {}
        named |= {"headline": self.headline} if self.model else {}
        bound = {"error_bound": self.error_bound and self.error_bound.to_dict()}
        return self.main.to_dict() | {"plain": self.plain and self.plain.to_dict()} | source | bound | named

    def _rows(self) -> list[dict[str, Any]]:
        before = [group.accuracy for group in self.plain.report.groups] if self.plain else [None] * len(self.groups)
        return [asdict(group) | {"plain_accuracy": was} for group, was in zip(self.groups, before, strict=True)]

    def to_text(self) -> str:
        summaries = [result.summary() for result in (self.main, self.plain) if result]
        table = ReportPair(self.main.report, self.plain.report if self.plain else None).to_text(summaries)
        table += "\nThe attributes were inferred zero-shot." if self.attribute_source == "inferred" else ""
        return "\n\n".join(filter(None, [table, _decision_table(self.decided_groups), self.headline]))

    def _repr_html_(self) -> str:
        return render_page("unskew.evaluation", "notebook.html", evaluation=self)


def evaluate_outputs(
    outputs: Mapping[str, Output],
    sample: Sample,
    weights: Sequence[GroupKey] | None = None,
    *,
    bound: ErrorBound | None = None,
    values: Sequence[str] = (),
    decisions: bool = True,
) -> Evaluation:
    """`weights` lists the groups of other data, usually the training set, to weight the average by.

    `bound` is what the main output promises, and `values` are the attribute values that the sample ought to have.
    With `decisions`, each group says how many of its answers were accepted.
    """

    def result(output: Output, sample: Sample, *, decisions: bool = False) -> OutputResult:
        responses = Responses.of(output, sample)
        counts = responses.counts(sample)
        report = report_counts(output.labels, counts.total, counts.correct)
        weighted = report.weighted_accuracy(Counter(weights)) if weights else None
        error = expected_calibration_error(responses.confidence, responses.is_right)
        return OutputResult(with_decisions(report, counts) if decisions else report, error, weighted, responses, counts)

    if weights and (unseen := set(weights) - set(sample.groups)):
        raise UnskewError(
            f"the weights have groups with no evaluated images: {listed(sorted(map(group_name, unseen)))}"
        )
    main = result(outputs[MAIN], sample.as_served(), decisions=decisions)
    plain = result(outputs[PLAIN], sample) if PLAIN in outputs else None
    said = _headline(main.report, main.counts, sample, main.responses, plain.responses if plain else None, values)
    if checked := check_bound(bound, main.counts) if bound else None:
        said = f"{checked.to_text()} {said}" if checked.broken else f"{said} {checked.to_text()}"
    return Evaluation(main, plain, sample.attribute_source, said, checked)


def _decision_table(groups: Sequence[DecidedGroup]) -> str:
    rows = [[each.name, *map(percent, (each.accepted, each.wrongly_accepted, each.none_of_these))] for each in groups]
    table = tabulate(rows, ["group", "accepted", "wrongly accepted", "none of these"], disable_numparse=True)
    return f"{table}\nDecisions, in % of the group's images." if groups else ""


def _headline(
    report: GroupReport,
    counts: GroupCounts,
    grouping: Grouping,
    main: Responses,
    plain: Responses | None,
    values: Sequence[str],
) -> str:
    """The evaluation in plain sentences. Each is true of every group in the table, and says how sure it is.

    `report` and `counts` are of `main`, and `values` are the attribute's values.
    """
    assert report.worst_group is not None
    chance = 1 / len({group.label for group in report.groups})
    guessing = _near_chance(main, chance)
    beats_guessing = not guessing and (report.worst_accuracy or 0) > chance
    sentences = [
        guessing,
        _against_plain(grouping, main, plain, beats_guessing=beats_guessing) if plain else "",
        _worst(report.worst_group, chance),
        _small([group for group in report.groups if group != report.worst_group]),
        _empty(report.groups, values),
        _handed_over(counts),
    ]
    return " ".join(filter(None, sentences))


def _near_chance(main: Responses, chance: float) -> str:
    """By the mean of the classes' accuracies, which always answering the commonest class cannot raise."""
    _, ids, sizes = np.unique(main.targets, return_inverse=True, return_counts=True)
    mean = float((np.bincount(ids, main.is_right) / sizes).mean())
    effective_size = float(len(sizes) ** 2 / (1 / sizes).sum())
    low, high = wilson(mean * effective_size, effective_size)
    if low > chance and mean > chance + min(_NEAR_CHANCE, chance):
        return ""
    return (
        f"These images do not show this model to be well above chance: the mean of its classes is {percent(mean)}% "
        f"right (95% interval {percent(low)} to {percent(high)}), and guessing gets {percent(chance)}%."
    )


def _against_plain(grouping: Grouping, main: Responses, plain: Responses, *, beats_guessing: bool) -> str:
    """Which group is worst is itself partly chance, so every group's accuracies are drawn from their posterior.

    A bootstrap would take a group of two images, both right, for certain.
    """
    if np.array_equal(main.is_right, plain.is_right):
        return "This model is right on just the same images as plain zero-shot."
    ids = grouping.group_ids()
    # By group, whether this model is right, and whether plain zero-shot is.
    places = 4 * ids + 2 * main.is_right + plain.is_right
    cells = np.bincount(places, minlength=4 * (ids.max() + 1)).reshape(-1, 2, 2)

    def worst(counts: Array) -> tuple[float, float]:
        sizes = counts.sum(axis=(1, 2))
        return (counts[:, 1].sum(axis=1) / sizes).min(), (counts[:, :, 1].sum(axis=1) / sizes).min()

    random, (now, before) = np.random.default_rng(0), worst(cells)
    changes = [np.subtract(*worst(random.gamma(cells + _PRIOR))) for _ in range(_DRAWS)]
    low, high = np.quantile(changes, [0.025, 0.975])
    low, high = min(low, now - before), max(high, now - before)
    if high < 0:
        finding = "This model is worse than plain zero-shot where each is weakest:"
    elif not beats_guessing:
        finding = "Where this model and plain zero-shot are each weakest, they get"
    elif low > 0:
        finding = "This model is better than plain zero-shot where each is weakest:"
    else:
        finding = "This model is not clearly better or worse than plain zero-shot where each is weakest:"
    return (
        f"{finding} {percent(now)}% against {percent(before)}% (95% interval of the change {100 * low:+.1f} to "
        f"{100 * high:+.1f} points). On average they get {percent(main.is_right.mean())}% against "
        f"{percent(plain.is_right.mean())}%."
    )


def _worst(group: Group, chance: float) -> str:
    text = (
        f"The worst group is {group.name}, with {percent(group.accuracy)}% of {group.count:,} images right "
        f"(95% interval {percent(group.low)} to {percent(group.high)})"
    )
    text += f", where guessing gets {percent(chance)}%." if (group.accuracy or 0) <= chance else "."
    return text if group.enough_evidence else f"{text} That is too few images to be sure."


def _small(others: Sequence[Group]) -> str:
    if not (small := [group for group in others if group.count and not group.enough_evidence]):
        return ""
    subject = f"{len(small):,} other groups have" if small[1:] else "Another group has"
    lowest = percent(min(group.low or 0 for group in small))
    return f"{subject} under {MIN_GROUP_SIZE} images, and could be as low as {lowest}%."


def _empty(groups: Sequence[Group], values: Sequence[str]) -> str:
    measured = {group.key for group in groups if group.count}
    keys = group_keys(dict.fromkeys(group.label for group in groups), [*values, *(each.attribute for each in groups)])
    if not (names := [group_name(key) for key in keys if key not in measured]):
        return ""
    more = f" and {len(names) - _MOST_NAMED:,} more" if names[_MOST_NAMED:] else ""
    return f"There are no images of {', '.join(names[:_MOST_NAMED])}{more}, so none of this is known to hold there."


def _handed_over(counts: GroupCounts) -> str:
    sizes, withheld = counts.total, counts.handed_over
    if not withheld:
        return ""
    turned_away, unsure = (each.total() / sizes.total() for each in (counts.turned_away, counts.unsure))
    parts = [f'turns {percent(turned_away)}% of the images away as "none of these"'] if turned_away else []
    parts += [f"is unsure of {percent(unsure)}% of the images"] if unsure else []
    most = max(withheld, key=lambda key: withheld[key] / sizes[key])
    return (
        f"The model {' and '.join(parts)}, and so hands over as many as {percent(withheld[most] / sizes[most])}% of "
        f"{group_name(most)}. The accuracies count those images by their likeliest class."
    )
