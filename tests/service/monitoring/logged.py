"""Made-up log entries."""

import time

from prometheus_client.parser import text_string_to_metric_families

from unskew.output import Prediction
from unskew_service.monitoring.database import metadata
from unskew_service.monitoring.entries import LogEntry
from unskew_service.monitoring.gauges import exposition
from unskew_service.monitoring.model_info import ModelInfo
from unskew_service.monitoring.reports import live_report
from unskew_service.monitoring.tallies import DAY

MODEL = ModelInfo("m1", {"circle": "circle", "square_tile": "square"}, ["grass", "sand"], has_plain=True)


def answer(label, decision="accept"):
    return Prediction(
        label,
        {name: 0.75 if name == label else 0.25 for name in MODEL.classes},
        decision,
        tuple(MODEL.classes) * (decision == "unsure"),
    )


def entry(
    id,
    label="circle",
    *,
    plain="circle",
    supplied=None,
    inferred="grass",
    age=0,
    model=MODEL,
    image="a",
    decision="accept",
):
    """`age` is in days."""
    moment = time.time() - age * DAY
    return LogEntry(str(id), model.id, image, answer(label, decision), answer(plain), supplied, inferred, time=moment)


def report(log, days=30, model=MODEL, reference=None):
    return live_report(log.snapshot(model, days), 30, reference)


def counts(document):
    """(labels, accuracy) of the groups that have any, from a report's JSON."""
    groups = document["groups"]
    return {(each["label"], each["attribute"]): (each["count"], each["accuracy"]) for each in groups if each["count"]}


def dump(log):
    """Every row of every table, as text."""
    with log.database.transaction() as connection:
        return repr([connection.execute(table.select()).all() for table in metadata.sorted_tables])


def gauge(live, name, *keys):
    families = text_string_to_metric_families(exposition([(MODEL, live)]))
    samples = [sample for family in families for sample in family.samples if sample.name == f"unskew_{name}"]
    return {tuple(sample.labels[key] for key in keys): sample.value for sample in samples}
