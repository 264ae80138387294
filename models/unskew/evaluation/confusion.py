"""Which classes are taken for which, cut down to what a page can show."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unskew.evaluation.responses import Responses

_MOST_CLASSES = 12
_PICTURES_A_CELL = 8
_MOST_PICTURES = 300


@dataclass(frozen=True)
class Cell:
    """`share` is of the true class's images. `rows` are the images to show, surest first."""

    label: str
    answer: str
    count: int
    share: float
    rows: list[int]


@dataclass(frozen=True)
class Confusion:
    """`cells` has a line for each of `classes`, and `elsewhere` counts its answers that went to a class not shown."""

    classes: list[str]
    cells: list[list[Cell]]
    elsewhere: list[int]


def confusion(labels: Sequence[str], responses: Responses) -> Confusion:
    targets, answers = responses.targets.tolist(), responses.answers.tolist()
    counts, sizes = Counter(zip(targets, answers, strict=True)), Counter(targets)
    # Both classes of the commonest mistakes, so that a large task's matrix holds them.
    mistaken = [index for pair, _ in counts.most_common() if pair[0] != pair[1] for index in pair]
    shown = sorted(list(dict.fromkeys([*mistaken, *range(len(labels))]))[:_MOST_CLASSES])
    filled = sum((target, answer) in counts for target in shown for answer in shown)
    most, rows = min(_PICTURES_A_CELL, _MOST_PICTURES // max(filled, 1)), defaultdict(list)
    for row in np.argsort(-responses.confidence, kind="stable").tolist():
        rows[targets[row], answers[row]].append(row)

    def cell(target: int, answer: int) -> Cell:
        count = counts[target, answer]
        return Cell(labels[target], labels[answer], count, count / max(sizes[target], 1), rows[target, answer][:most])

    cells = [[cell(target, answer) for answer in shown] for target in shown]
    elsewhere = [sizes[target] - sum(each.count for each in line) for target, line in zip(shown, cells, strict=True)]
    return Confusion([labels[index] for index in shown], cells, elsewhere)
