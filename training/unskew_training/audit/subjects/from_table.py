"""A table of some other model's predictions as the subject of an audit."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from unskew.data.datasets import Data, load_dataset
from unskew.data.predictions import read_predictions
from unskew.errors import UnskewError, listed
from unskew.support.notices import notice
from unskew.task_sources import task_of
from unskew_training.audit.subjects.subject import Subject


def table_subject(
    table: Data, data: Data, split: str | None, columns: Mapping[str, str] | None = None, group_by: str | None = None
) -> Subject:
    """`table` has `path` and `prediction`, in a file or in memory, or is the folder that `unskew score` wrote."""
    name = Path(table).name if isinstance(table, str | os.PathLike) else "the table of predictions"
    dataset = load_dataset(data, None, split=split, usual_split="val", columns=columns, group_by=group_by)
    dataset, predictions = read_predictions(table, dataset, columns)
    classes, predicted = sorted(set(dataset.labels)), dict.fromkeys(each.label for each in predictions)
    if predicted.keys().isdisjoint(classes):
        raise UnskewError(f"{name}: it predicts {listed(predicted)}; DATA has {listed(classes)}")
    if others := [label for label in predicted if label not in classes]:
        notice(f"{name}: no image is labelled {listed(others)}, so those predictions count as errors.")
    if predictions[0].score is None:
        notice(f"{name}: it has no scores, so every prediction counts as certain; --column score=NAME names them.")
    task = task_of([*classes, *others], dataset.name)

    index = {label: position for position, label in enumerate([*classes, *others])}
    chosen = np.eye(len(index))[[index[each.label] for each in predictions]]
    # However low its score, the prediction stays the likeliest class.
    scores = np.maximum([[1.0 if each.score is None else each.score] for each in predictions], 1.01 / len(index))
    return Subject(name, task, dataset, np.where(chosen, scores, (1 - scores) / (len(index) - 1)))
