"""The release gate: a paired test, group by group, of two models' answers on the same images."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from scipy.stats import binomtest, norm
from tabulate import tabulate

from unskew.data.examples import Unreadable
from unskew.evaluation.metrics import MIN_GROUP_SIZE, GroupKey, group_keys, group_name, percent
from unskew.results import Result

Finding = Literal["better", "holds", "traded", "worse", "unclear", "too_few"]
Verdict = Literal["pass", "fail", "too_little_evidence"]

# The chance of calling any group of an equally good model worse. Bonferroni's rule shares it among the groups.
_ALPHA = 0.05
_Z = float(norm.ppf(0.975))
_WORDS = {
    "better": "better",
    "holds": "holds",
    "traded": "lower, traded for the worst group",
    "worse": "WORSE",
    "unclear": "lower, perhaps by chance",
    "too_few": "too few images",
}


@dataclass(frozen=True)
class PairedAnswers:
    """`groups[i]` is image i's true label and attribute; `old[i]` and `new[i]` are the two answers for it."""

    classes: Sequence[str]
    groups: Sequence[GroupKey]
    old: Sequence[str]
    new: Sequence[str]
    old_model: str | None = None
    new_model: str | None = None
    unreadable: tuple[Unreadable, ...] = ()
    is_inferred: bool = False


@dataclass(frozen=True)
class GroupChange:
    """`gained` images are right only with the new model, `lost` ones only with the old.

    `low` and `high` bound a 95% interval of the change in accuracy (Bonett and Price's, for paired proportions).
    `p_value` is McNemar's exact one-sided test, in the direction of the change.
    """

    label: str
    attribute: str | None
    count: int
    finding: Finding
    gained: int = 0
    lost: int = 0
    old_accuracy: float | None = None
    new_accuracy: float | None = None
    change: float | None = None
    low: float | None = None
    high: float | None = None
    p_value: float | None = None

    @property
    def name(self) -> str:
        return group_name((self.label, self.attribute))


@dataclass(frozen=True)
class Trade:
    """The old worst group rose by `gain`, and in return each group in `falls` lost that much accuracy."""

    group: str
    gain: float
    falls: dict[str, float]

    def to_text(self) -> str:
        falls = ", ".join(f"{name} falls {percent(fall)}" for name, fall in self.falls.items())
        return f"{self.group} rises {percent(self.gain)} points, and {falls}"


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    """What `unskew.compare` found. `old` and `new` are the models' ids.

    It is `by_class` if the inferred groups were too small to judge, so that `groups` are the classes.
    """

    groups: list[GroupChange]
    trade: Trade | None
    min_size: int
    old: str | None
    new: str | None
    unreadable: tuple[Unreadable, ...] = ()
    by_class: bool = False

    @property
    def verdict(self) -> Verdict:
        findings = {group.finding for group in self.groups}
        return "fail" if "worse" in findings else "too_little_evidence" if findings & {"unclear", "too_few"} else "pass"

    def to_dict(self) -> dict[str, Any]:
        judged: dict[str, Any] = {
            "verdict": self.verdict,
            "trade": self.trade and asdict(self.trade),
            "groups": self._rows(),
        }
        judged |= {"by_class": self.by_class}
        return {"old": self.old, "new": self.new} | judged | {"unreadable": list(map(asdict, self.unreadable))}

    def _rows(self) -> list[dict[str, Any]]:
        return [asdict(group) for group in self.groups]

    def to_text(self) -> str:
        rows = [
            [
                group.name,
                group.count,
                percent(group.old_accuracy),
                percent(group.new_accuracy),
                f"{_points(group.change)} ({_points(group.low)} to {_points(group.high)})" if group.count else "-",
                _WORDS[group.finding],
            ]
            for group in self.groups
        ]
        table = tabulate(rows, ["group", "images", "old", "new", "change", "finding"], disable_numparse=True)
        conclusion = {
            "pass": f"PASS, with a trade: {self.trade.to_text()}." if self.trade else "PASS",
            "fail": "FAIL: the new bundle is worse for a group.",
            "too_little_evidence": f"TOO LITTLE EVIDENCE: label more images; each group needs {self.min_size} or more.",
        }
        remark = "\nThe inferred groups are too small to judge, so this verdict is by class." * self.by_class
        return f"{table}\nAccuracy in %, and its change with a 95% interval.{remark}\n{conclusion[self.verdict]}"


def compare_answers(
    answers: PairedAnswers, *, margin: float, min_size: int = MIN_GROUP_SIZE, trades: bool = True
) -> Comparison:
    """A group is worse if it falls by more than `margin` and by more than chance, unless the fall is a fair trade."""
    comparison = _by_group(answers, margin, min_size, trades)
    is_sparse = any(group.finding == "too_few" for group in comparison.groups)
    # A group that can be judged, and may have fallen, is not to be averaged away.
    if answers.is_inferred and is_sparse and not {"worse", "unclear"} & {each.finding for each in comparison.groups}:
        classes = replace(answers, groups=[(label, None) for label, _ in answers.groups])
        return replace(_by_group(classes, margin, min_size, trades), by_class=True)
    return comparison


def _by_group(answers: PairedAnswers, margin: float, min_size: int, trades: bool) -> Comparison:
    groups = answers.groups
    paired = zip(groups, answers.old, answers.new, strict=True)
    pairs = Counter((key, was == key[0], now == key[0]) for key, was, now in paired)
    keys = group_keys(answers.classes, (attribute for _, attribute in groups))
    alpha = _ALPHA / len(set(groups))
    changes = [_change(key, pairs, margin, min_size, alpha) for key in keys]
    trade = _trade([change for change in changes if change.count >= max(min_size, 1)], margin) if trades else None
    if trade:
        changes = [replace(each, finding="traded") if each.name in trade.falls else each for each in changes]
    return Comparison(changes, trade, min_size, answers.old_model, answers.new_model, answers.unreadable)


def _trade(judged: list[GroupChange], margin: float) -> Trade | None:
    """Debiasing usually costs the easy groups some accuracy, which a better worst group may pay for.

    The old worst group must rise by more than chance, and by no less than the others together lose beyond `margin`.
    Each of them must stay more than `margin` above where that group was.
    """
    worst = min(judged, key=lambda change: change.old_accuracy or 0, default=None)
    if worst is None or worst.finding != "better":
        return None
    floor, gain = (worst.old_accuracy or 0) + margin, worst.change or 0
    fallen = [each for each in judged if each.finding in ("worse", "unclear") and (each.new_accuracy or 0) > floor]
    falls = {each.name: -(each.change or 0) for each in fallen}
    is_paid_for = sum(fall - margin for fall in falls.values()) <= gain
    return Trade(worst.name, gain, falls) if falls and is_paid_for else None


def _change(
    key: GroupKey, pairs: Counter[tuple[GroupKey, bool, bool]], margin: float, min_size: int, alpha: float
) -> GroupChange:
    both, gained, lost = pairs[key, True, True], pairs[key, False, True], pairs[key, True, False]
    count = both + gained + lost + pairs[key, False, False]
    if not count:
        return GroupChange(*key, 0, "too_few" if min_size else "holds")
    change = (gained - lost) / count
    p_value = float(binomtest(max(gained, lost), gained + lost, alternative="greater").pvalue) if change else 1.0
    finding: Finding
    if change < -margin and p_value < alpha:
        finding = "worse"
    elif count < min_size:
        finding = "too_few"
    elif change < -margin:
        finding = "unclear"
    else:
        finding = "better" if change > 0 and p_value < alpha else "holds"
    accuracies = (both + lost) / count, (both + gained) / count
    return GroupChange(
        *key, count, finding, gained, lost, *accuracies, change, *_interval(gained, lost, count), p_value
    )


def _interval(gained: int, lost: int, count: int) -> tuple[float, float]:
    up, down = (gained + 1) / (count + 2), (lost + 1) / (count + 2)
    reach = _Z * math.sqrt((up + down - (up - down) ** 2) / (count + 2))
    return max(up - down - reach, -1), min(up - down + reach, 1)


def _points(change: float | None) -> str:
    return f"{100 * (change or 0):+.1f}"
