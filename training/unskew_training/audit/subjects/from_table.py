"""A table of some other model's predictions as the subject of an audit."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unskew.data.datasets import Dataset, load_dataset
from unskew.data.tables import Row, read_table
from unskew.errors import UnskewError, listed
from unskew.support.names import fold
from unskew.support.notices import notice
from unskew.task_sources import task_of
from unskew_training.audit.subjects.subject import Subject


@dataclass(frozen=True)
class _Prediction:
    path: str
    label: str
    score: float
    place: str


def table_subject(table: Path, data: Path, split: str | None) -> Subject:
    """`table` is a file with `path` and `prediction`, or the folder that `unskew score` wrote."""
    dataset = load_dataset(data, None, split=split, usual_split="val")
    predictions = _matched(table, dataset)
    classes = {fold(label): label for label in sorted(set(dataset.labels))}
    predicted = {fold(each.label): each.label for each in predictions}
    if predicted.keys().isdisjoint(classes):
        raise UnskewError(f"{table}: it predicts {listed(predicted.values())}; DATA has {listed(classes.values())}")
    if others := [label for key, label in predicted.items() if key not in classes]:
        notice(f"{table}: no image is labelled {listed(others)}, so those predictions count as errors.")
    task = task_of([*classes.values(), *others], data)

    index = {fold(label): position for position, label in enumerate(task.labels)}
    chosen = np.eye(len(index))[[index[fold(each.label)] for each in predictions]]
    # However low its score, the prediction stays the likeliest class.
    scores = np.maximum([[each.score] for each in predictions], 1.01 / len(index))
    return Subject(table.name, task, dataset, np.where(chosen, scores, (1 - scores) / (len(index) - 1)))


def _matched(table: Path, dataset: Dataset) -> list[_Prediction]:
    wanted = [path.resolve() for path in dataset.images]
    known, found = set(wanted), dict[Path, _Prediction]()
    # A model's output tends to repeat its input's paths, wherever it is saved.
    folders = [table.parent, Path(dataset.name).parent, Path(dataset.name), Path()]
    for prediction in _predictions(table, is_data=table.resolve() == Path(dataset.name).resolve()):
        spellings = dict.fromkeys([prediction.path, prediction.path.replace("\\", "/")])
        places = ((folder / Path(path).expanduser()).resolve() for folder in folders for path in spellings)
        if path := next((place for place in places if place in known), None):
            first = found.setdefault(path, prediction)
            if fold(first.label) != fold(prediction.label):
                raise UnskewError(f"{prediction.place}: another prediction for the image of {first.place}; keep one")
    if missing := [str(path) for path in wanted if path not in found]:
        raise UnskewError(f"{table}: no prediction for {len(missing)} of the images: {listed(missing, 3)}")
    return [found[path] for path in wanted]


def _predictions(table: Path, is_data: bool) -> Iterator[_Prediction]:
    for part in sorted(table.glob("*.parquet")) if table.is_dir() else [table]:
        with part.open("rb") as file:
            content = read_table(file, str(part), ["path", "prediction"] if is_data else ["path"])
            # `unskew score` calls its answer `label`.
            column = next(filter(content.has, ["prediction", "label"]), None)
            if column is None:
                raise UnskewError(f"{part}: no column 'prediction'; it has {listed(content.schema.names)}")
            for row in content.rows:
                if row.text(column):
                    yield _Prediction(row.text("path"), row.text(column), _score(row), row.place)


def _score(row: Row) -> float:
    try:
        if 0 <= (score := float(row.text("score").replace(",", ".") or 1)) <= 1:
            return score
    except ValueError:
        pass
    raise UnskewError(f"{row.place}: the score {row.text('score')!r} is not a probability from 0 to 1")
