"""An evaluation in plain sentences: better than plain zero-shot or not, the worst group, and how sure that is."""

from collections.abc import Sequence

import numpy as np

from unskew.evaluation.metrics import MIN_GROUP_SIZE, GroupKey, group_name, percent, wilson
from unskew.support.arrays import Array

_RESAMPLES = 1000


def headline(groups: Sequence[GroupKey], is_right: Array, was_right: Array | None) -> str:
    """`was_right` is of plain zero-shot. Where no group is large enough to judge, the classes stand in."""
    levels = {
        "The worst group": list(map(group_name, groups)),
        "No group is large enough to judge. The worst class": [label for label, _ in groups],
    }
    for subject, members in levels.items():
        names, ids, sizes = np.unique(members, return_inverse=True, return_counts=True)
        if not (is_judged := sizes >= MIN_GROUP_SIZE).any():
            continue
        worst = int(np.where(is_judged, np.bincount(ids, is_right) / sizes, np.inf).argmin())
        small = (
            "" if is_judged.all() else f" {(~is_judged).sum():,} with under {MIN_GROUP_SIZE} images cannot be judged."
        )
        found = f"{subject} is {names[worst]}, with {_accuracy(is_right[ids == worst])}.{small}"
        return found if was_right is None else f"{_verdict(ids, is_judged, is_right, was_right)} {found}"
    return f"There are too few images to judge any group or class. In all, it has {_accuracy(is_right)}."


def _accuracy(is_right: Array) -> str:
    low, high = wilson(int(is_right.sum()), len(is_right))
    figures = f"{percent(is_right.mean())}% of {len(is_right):,} images right"
    return f"{figures} (95% interval {percent(low)} to {percent(high)})"


def _verdict(ids: Array, is_judged: Array, is_right: Array, was_right: Array) -> str:
    """By a paired bootstrap within each group, since which group is worst is itself partly chance."""
    if np.array_equal(is_right, was_right):
        return "This model is right on just the same images as plain zero-shot."
    # For each group: wrong with both, right only before, right only now, right with both.
    cells = np.bincount(4 * ids + 2 * is_right + was_right, minlength=4 * len(is_judged)).reshape(-1, 4)[is_judged]
    sizes = cells.sum(axis=1)
    drawn = np.random.default_rng(0).multinomial(sizes, cells / sizes[:, None], (_RESAMPLES, len(sizes)))

    def worst(counts: Array, right: list[int]) -> Array:
        return (counts[..., right].sum(axis=-1) / sizes).min(axis=-1)

    low, high = np.quantile(worst(drawn, [2, 3]) - worst(drawn, [1, 3]), [0.025, 0.975])
    finding = "better than" if low > 0 else "worse than" if high < 0 else "not clearly better or worse than"
    return (
        f"This model is {finding} plain zero-shot where each is weakest: {percent(float(worst(cells, [2, 3])))}% "
        f"against {percent(float(worst(cells, [1, 3])))}% (95% interval of the change "
        f"{100 * low:+.1f} to {100 * high:+.1f} points)."
    )
