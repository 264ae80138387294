"""Copying a job's answers elsewhere: to a CSV file, or to the log, where feedback finds them by `prediction_id`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from unskew.bundle import Bundle
from unskew.errors import UnskewError
from unskew.output import Prediction
from unskew.support.files import write_spreadsheet
from unskew.support.notices import notice, progress, warn
from unskew_service.monitoring.entries import LogEntry, checked_attribute
from unskew_service.monitoring.model_info import ModelInfo
from unskew_service.monitoring.store import PredictionLog
from unskew_service.scoring.folder import ScoreFolder, ScoringJob
from unskew_service.scoring.groups import TrueGroups
from unskew_service.settings import MonitorSettings, from_environment

_COLUMNS = ("prediction_id", "image_sha256", "label", "scores", "plain_label", "plain_scores", "attribute")


def export_csv(folder: ScoreFolder, job: ScoringJob, target: Path) -> None:
    """Each class's score gets a column, `scores.CLASS`. Embeddings are left out."""

    def flat(part: int) -> pa.Table:
        return folder.read_part(part).drop_columns(["embedding"] if job.embeddings else []).flatten()

    def rows() -> Iterator[tuple[Any, ...]]:
        for part in range(len(job.weights)):
            yield from zip(*(column.to_pylist() for column in flat(part).columns), strict=True)

    write_spreadsheet(target, flat(0).column_names, rows())


def check_store(url: str) -> None:
    """Fail before the job, not after it."""
    with PredictionLog(url) as log:
        log.check()


def log_answers(folder: ScoreFolder, job: ScoringJob, bundle: Bundle, url: str) -> None:
    """Add each answer once, so that one which has since been deleted from the log does not come back.

    The folder records what it has added. After a kill before that, the log itself keeps only an id's first entry.
    """
    model = ModelInfo.of(bundle, from_environment(MonitorSettings).infer_attribute)
    true_groups, count = TrueGroups(folder, job, bundle.task), 0
    columns = [*_COLUMNS, *true_groups.columns, *(["decision", "candidates"] if job.has_decisions else [])]
    digests = {}
    if job.embeddings and job.format_version == 1 and bundle.manifest.fast_margin is not None:
        warn("The embeddings are not logged: this job's format has some from fast mode's first pass. Pass --force.")
    elif job.embeddings:
        digests = {name: graph.digest for name, graph in bundle.encoder.info.graphs.items()}
        columns += ["embedding", "precision"]
    with PredictionLog(url) as log:
        # No deletion makes a log forget a model, so one that lacks it has replaced any that the folder has added to.
        if all(each.id != model.id for each in log.models()):
            folder.forget_logged_ids(job.id, log.location)
        for part in progress(range(len(job.weights)), "Logging", unit="part"):
            logged = folder.logged_ids(job.id, part, log.location)
            answered = (row for row in folder.read_part(part, columns).to_pylist() if row["prediction_id"])
            if entries := [
                _entry(job, row, true_groups, digests) for row in answered if row["prediction_id"] not in logged
            ]:
                count += len(log.add(model, entries))
                folder.write_logged_ids(job.id, part, log.location, logged | {entry.id for entry in entries})
        notice(f"Sent {count:,} new answer(s) to {log.location}.")


def _entry(job: ScoringJob, row: dict[str, Any], true_groups: TrueGroups, digests: dict[str, str]) -> LogEntry:
    """`digests` has each graph's, or is empty if embeddings are not logged."""
    # The log's groups are of the task's first kind of attribute.
    supplied, inferred = (None, None) if job.group_by else (_loggable(true_groups.attribute(row)), row["attribute"])
    decided = (row["decision"], tuple(row["candidates"])) if job.has_decisions else ()
    return LogEntry(
        id=row["prediction_id"],
        model=job.model,
        image_sha256=row["image_sha256"],
        prediction=Prediction(row["label"], row["scores"], *decided),
        plain=row["plain_label"] and Prediction(row["plain_label"], row["plain_scores"]),
        supplied_attribute=supplied,
        inferred_attribute=inferred,
        embedding=np.array(row["embedding"], np.float32) if digests else None,
        graph_digest=digests[f"image.{row['precision']}"] if digests else None,
    )


def _loggable(attribute: str | None) -> str | None:
    """A cell that the log would refuse gives way to the inferred attribute, so that the answer is still logged."""
    try:
        return checked_attribute(attribute)
    except UnskewError:
        return None
