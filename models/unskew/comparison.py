"""The release gate: a paired test, group by group, of two models' answers on the same images."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from scipy.stats import binomtest, norm
from tabulate import tabulate

from unskew.evaluation import percent
from unskew.metrics import MIN_GROUP_SIZE, GroupKey, group_keys, group_name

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


@dataclass(frozen=True)
class Comparison:
    groups: list[GroupChange]
    min_size: int

    @property
    def verdict(self) -> Verdict:
        findings = {group.finding for group in self.groups}
        return "fail" if "worse" in findings else "too_little_evidence" if findings & {"unclear", "too_few"} else "pass"

    def to_json(self) -> dict[str, Any]:
        return {"verdict": self.verdict, "groups": [asdict(group) for group in self.groups]}

    def to_text(self) -> str:
        rows = [
            [
                group_name((group.label, group.attribute)),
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
            "pass": "PASS",
            "fail": "FAIL: the new bundle is worse for a group.",
            "too_little_evidence": f"TOO LITTLE EVIDENCE: label more images; each group needs {self.min_size} or more.",
        }
        return f"{table}\nAccuracy in %, and its change with a 95% interval.\n{conclusion[self.verdict]}"


def compare_answers(
    classes: Sequence[str],
    groups: Sequence[GroupKey],
    old: Sequence[str],
    new: Sequence[str],
    *,
    margin: float,
    min_size: int = MIN_GROUP_SIZE,
    trades: bool = True,
) -> Comparison:
    """`groups[i]` is image i's true label and attribute; `old[i]` and `new[i]` are the two answers for it.

    A group is worse if it falls by more than `margin` and by more than chance. Debiasing usually costs the easy
    groups some accuracy, so with `trades` a fall is accepted if the old worst group rises by more than chance and
    the group that fell stays more than `margin` above where that one was.
    """
    pairs = Counter((key, was == key[0], now == key[0]) for key, was, now in zip(groups, old, new, strict=True))
    keys = group_keys(classes, (attribute for _, attribute in groups))
    alpha = _ALPHA / len(set(groups))
    changes = [_change(key, pairs, margin, min_size, alpha) for key in keys]
    judged = [change for change in changes if change.count >= max(min_size, 1)]
    worst = min(judged, key=lambda change: change.old_accuracy or 0, default=None)
    if trades and worst and worst.finding == "better":
        floor = (worst.old_accuracy or 0) + margin
        changes = [
            replace(change, finding="traded")
            if change in judged and change.finding in ("worse", "unclear") and (change.new_accuracy or 0) > floor
            else change
            for change in changes
        ]
    return Comparison(changes, min_size)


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
