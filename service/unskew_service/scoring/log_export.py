"""Adding a job's answers to the prediction log, where feedback finds them by `prediction_id`."""

from typing import Any

from unskew.bundle import Bundle
from unskew.errors import UnskewError
from unskew.predictor import Prediction
from unskew.support.notices import notice, progress
from unskew_service.monitoring.entries import LogEntry, ModelInfo, checked_attribute
from unskew_service.monitoring.store import PredictionLog
from unskew_service.scoring.output import Output, ScoringJob
from unskew_service.scoring.truths import Truths

_COLUMNS = ("prediction_id", "image_sha256", "label", "scores", "plain_label", "plain_scores", "attribute")


def check_store(url: str) -> None:
    """Fail before the job, not after it."""
    with PredictionLog(url) as log:
        log.check()


def log_answers(output: Output, job: ScoringJob, bundle: Bundle, url: str) -> None:
    """The log keeps the first entry for an id, so doing this again counts nothing twice."""
    model, truths, count = ModelInfo.of(bundle), Truths(output, job, bundle.task), 0
    with PredictionLog(url) as log:
        for part in progress(range(len(job.weights)), "Logging", unit="part"):
            rows = output.read_part(part, [*_COLUMNS, *truths.columns]).to_pylist()
            count += len(log.add(model, [_entry(job, row, truths) for row in rows if row["prediction_id"]]))
        notice(f"{log.location} holds the job's {count:,} answers.")


def _entry(job: ScoringJob, row: dict[str, Any], truths: Truths) -> LogEntry:
    # The log's groups are of the task's first kind of attribute.
    supplied, inferred = (None, None) if job.group_by else (_loggable(truths.attribute(row)), row["attribute"])
    return LogEntry(
        id=row["prediction_id"],
        model=job.model,
        image_sha256=row["image_sha256"],
        prediction=Prediction(row["label"], row["scores"]),
        plain=row["plain_label"] and Prediction(row["plain_label"], row["plain_scores"]),
        supplied_attribute=supplied,
        inferred_attribute=inferred,
    )


def _loggable(attribute: str | None) -> str | None:
    """A cell that the log would refuse gives way to the inferred attribute, so that the answer is still logged."""
    try:
        return checked_attribute(attribute)
    except UnskewError:
        return None
