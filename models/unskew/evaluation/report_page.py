"""The page that `evaluate --report` writes. Its size is bounded, however many images and classes there are."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from unskew.data.datasets import Dataset
from unskew.data.images import data_url, decode
from unskew.evaluation.card import how_made
from unskew.evaluation.metrics import report_counts
from unskew.evaluation.pages import render_page
from unskew.evaluation.report import Evaluation
from unskew.evaluation.samples import Responses
from unskew.heatmaps import Explainer, overlay
from unskew.predictor import Predictor
from unskew.support.arrays import Array
from unskew.support.files import write_text
from unskew.support.notices import progress

# These bound the size of the page.
_MOST_CLASSES = 12
_PICTURES_A_CELL = 8
_MOST_PICTURES = 300
_MOST_IN_A_GALLERY = 12
# In pixels.
_SIDE = 150
_HEATMAP_SIDE = 224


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
    """Which classes are taken for which, cut down to what a page can show."""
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


@dataclass(frozen=True)
class _Shown:
    """One image. `heatmap` shows what spoke for the answer."""

    name: str
    url: str
    label: str
    answer: str
    plain: str | None
    confidence: float
    heatmap: str | None


@dataclass(frozen=True)
class _Pictures:
    predictor: Predictor
    dataset: Dataset
    evaluation: Evaluation

    def show(self, row: int, *, with_heatmap: bool = False) -> _Shown:
        image, labels, plain = self.dataset.examples[row].image, self.predictor.labels, self.evaluation.plain
        picture, responses = decode(image, _HEATMAP_SIDE), self.evaluation.main.responses
        answer, heatmap = labels[responses.answers[row]], None
        if with_heatmap and self._explainer:
            preprocessing = self.predictor.preprocessing
            found = self._explainer.explain(preprocessing.load(image), self.predictor.bundle.main.head, answer)
            heatmap = data_url(overlay(picture, preprocessing.box(picture.size), found.heatmap), _HEATMAP_SIDE)
        return _Shown(
            Path(str(image)).name,
            data_url(picture.image, _HEATMAP_SIDE if with_heatmap else _SIDE),
            labels[responses.targets[row]],
            answer,
            labels[plain.responses.answers[row]] if plain else None,
            float(responses.confidence[row]),
            heatmap,
        )

    def gallery(self, is_member: Array, *, with_heatmaps: bool = False) -> tuple[int, list[_Shown]]:
        """How many there are, and the surest of them."""
        rows = np.flatnonzero(is_member)
        surest = rows[np.argsort(-self.evaluation.main.responses.confidence[rows], kind="stable")][:_MOST_IN_A_GALLERY]
        return len(rows), [self.show(row, with_heatmap=with_heatmaps) for row in progress(surest, "Drawing pictures")]

    @cached_property
    def _explainer(self) -> Explainer | None:
        return Explainer(self.predictor) if "heatmap" in self.predictor.bundle.encoder.info.graphs else None


def write_evaluation_page(target: Path, predictor: Predictor, dataset: Dataset, evaluation: Evaluation) -> None:
    labels, pictures = predictor.labels, _Pictures(predictor, dataset, evaluation)
    now, before = evaluation.main.responses, evaluation.plain.responses if evaluation.plain else None
    of_classes = (result and result.counts.by_class() for result in (evaluation.main, evaluation.plain))
    by_class = [counts and report_counts(labels, counts.total, counts.correct) for counts in of_classes]
    page = render_page(
        "unskew.evaluation",
        "evaluation.html",
        manifest=predictor.bundle.manifest,
        how_made=how_made(predictor.bundle.manifest),
        data_name=Path(dataset.name).name,
        evaluation=evaluation,
        by_class=by_class,
        confusion=confusion(labels, now),
        show=lambda rows: map(pictures.show, rows),
        mistakes=pictures.gallery(~now.is_right, with_heatmaps=True),
        corrected=before and pictures.gallery(now.is_right & ~before.is_right),
        broken=before and pictures.gallery(~now.is_right & before.is_right),
    )
    write_text(target, page)
