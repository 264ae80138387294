import asyncio
import json
import os
import resource
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from prometheus_client import REGISTRY
from pydantic import ValidationError

from rig import tiny
from rig.programs import wait_for
from tests.service.monitoring.logged import MODEL, entry
from unskew.bundle import Bundle
from unskew.errors import UnskewError
from unskew.output import Prediction
from unskew.predictor import Predictor
from unskew_service.monitoring.database import StoreError
from unskew_service.monitoring.entries import Feedback
from unskew_service.monitoring.monitor import Monitor, gauges_of, prepare_store
from unskew_service.monitoring.store import PredictionLog
from unskew_service.monitoring.writer import LogWriter
from unskew_service.settings import MonitorSettings

IMAGE = tiny.encoded(tiny.noise_image(0))
KILLED_WORKER = """
import dataclasses, os, signal, sys
import numpy as np
from tests.service.monitoring.logged import MODEL, entry
from unskew_service.monitoring.writer import LogWriter
from unskew_service.settings import MonitorSettings

writer = LogWriter(sys.argv[1], MonitorSettings(store_timeout=0.5))
writer.add(MODEL, [dataclasses.replace(entry("patient-4711"), embedding=np.array([1, 2]))]).result()
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(scope="module")
def predictor(tiny_bundle):
    return Predictor(Bundle.open(tiny_bundle))


@pytest.fixture
def start(predictor):
    """Make a monitor, and a function that logs one prediction through it."""
    (answer,) = predictor.predict_each([IMAGE], bytes)
    monitors = []

    def make(**settings):
        settings = MonitorSettings(**settings)
        monitors.append(monitor := Monitor(predictor, settings, LogWriter(settings.store, settings)))
        return monitor, lambda id, answer=answer: asyncio.run(monitor.record([monitor.entry(answer, "a", id=id)]))[0]

    yield make
    for monitor in monitors:
        monitor.writer.close()


@pytest.mark.parametrize(("infer", "embed"), [(True, False), (False, True)])
def test_attributes_are_inferred_and_embeddings_kept_only_as_asked(start, log, store, infer, embed):
    _, record = start(store=store, infer_attribute=infer, log_embeddings=embed)
    record("a")
    (held,) = log.records(["a"])
    assert (held["inferred_attribute"] is not None, held["embedding"] is not None) == (infer, embed)
    assert held["attribute_source"] == ("inferred" if infer else "none")


def test_retention_takes_only_unlabelled_predictions_of_the_services_own_task(start, log, store):
    own, other, nameless = (replace(MODEL, id=str(task), task=task) for task in ("shapes", "logos", None))
    # The model that answered last is pruned first, so the service's own comes after the others.
    for model in (other, nameless):
        log.add(model, [entry(model.id, age=50, model=model), entry(f"{model.id} today", model=model)])
    log.add(own, [entry(id, age=50, model=own) for id in ("expired", "label", "no class")])
    log.add(own, [entry("recent", age=35, model=own)])
    log.label([Feedback("label", "circle"), Feedback("no class", None)])
    start(store=store, retention_days=40)
    wait_for(lambda: not log.records(["expired"]), "the pruning")
    assert len(log.records(["logos", "None", "label", "no class", "recent"])) == 5


def test_what_is_sent_during_a_commit_goes_into_the_next_and_is_durable_when_answered(start, log, store, monkeypatch):
    writer, commits, under_way, release = start(store=store)[0].writer, [], threading.Event(), threading.Event()
    add_together = writer.log.add_together

    def held(models, entries):
        commits.append(len(entries))
        under_way.set()
        assert release.wait(60)
        return add_together(models, entries)

    monkeypatch.setattr(writer.log, "add_together", held)
    other = replace(MODEL, id="m2", wordings={"cat": "cat", "circle": "circle"})
    first = writer.add(MODEL, [entry("first")])
    assert under_way.wait(60)
    sent = [(MODEL, entry("a")), (other, entry("a", model=other, image="b")), (MODEL, entry("a", image="c"))]
    futures = [writer.add(model, [each]) for model, each in sent]
    assert writer.add(MODEL, [entry("given up")]).cancel()
    assert not first.done()
    release.set()
    assert [future.result(60)[0].image_sha256 for future in futures] == ["a", "b", "a"]
    assert commits == [1, 3]
    assert len(log.records(["first", "a", "given up"])) == 3


def test_a_frozen_store_holds_up_no_answer_for_ever(start, postgres):
    monitor, record = start(store=postgres.new_database(), store_timeout=2)
    record("before")
    with postgres.frozen():
        assert record("during").id == "during"
        assert record("skipped").id == "skipped"
        # If it needs a new connection, the driver's limit, which is as long, may be reached first.
        with pytest.raises(StoreError, match=r"did not answer in time|connection timeout expired"):
            monitor.label([Feedback("before", "circle")])
    wait_for(lambda: is_up(monitor), "the store")
    record("after")
    outcomes = monitor.label([Feedback(id, "circle") for id in ("skipped", "after")])
    assert [outcome.status for outcome in outcomes] == ["recorded", "recorded"]


def is_up(monitor):
    return gauges_of([monitor]).splitlines()[2].endswith("} 1.0")


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_deleted_file_is_a_store_that_is_down(start, tmp_path, is_replaced):
    monitor, record = start(store=f"sqlite:///{tmp_path}/log.sqlite")
    record("before")
    assert is_up(monitor)
    (tmp_path / "log.sqlite").unlink()
    if is_replaced:
        (tmp_path / "log.sqlite").touch()
    assert not is_up(monitor)
    assert record("after").id == "after"
    with pytest.raises(StoreError, match="deleted or replaced"):
        monitor.label([Feedback("before", "circle")])


def test_a_store_that_can_be_read_but_not_written_is_down_until_it_can(start, tmp_path):
    monitor, record = start(store=f"sqlite:///{tmp_path}/log.sqlite")
    record("before")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # No file may grow past the write-ahead log's present size, as on a full disk.
    resource.setrlimit(resource.RLIMIT_FSIZE, ((tmp_path / "log.sqlite-wal").stat().st_size, limits[1]))
    try:
        record("during")
        seen = monitor.writer.log.count(), is_up(monitor)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert seen == (1, False)
    assert is_up(monitor)
    assert monitor.label([Feedback("during", "circle")])[0].status == "recorded"


@contextmanager
def locked(file):
    with closing(sqlite3.connect(file, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def test_predictions_of_an_outage_outlive_a_killed_worker(unskew, tmp_path):
    store = f"sqlite:///{tmp_path}/log.sqlite"
    with PredictionLog(store) as log:
        log.check()
    with locked(tmp_path / "log.sqlite"):
        killed = subprocess.run(
            [sys.executable, "-c", KILLED_WORKER, store], check=False, cwd=Path(__file__).parents[3]
        )
    assert killed.returncode == -signal.SIGKILL
    (table := tmp_path / "labels.csv").write_text("id,label\npatient-4711,circle\n")
    assert unskew("feedback", table, "--store", store).stdout == "1 recorded\n"
    assert json.loads(unskew("log", "show", "patient-4711", "--store", store).stdout)["embedding"] == [1, 2]
    spool = b"".join(file.read_bytes() for file in Path(os.environ["XDG_DATA_HOME"], "unskew/spool").iterdir())
    assert (bool(spool), b"patient-4711" in spool) == (True, False)


@pytest.mark.parametrize("can_write_spool", [True, False])
def test_an_outage_keeps_as_many_predictions_as_the_spool_may_hold(start, tmp_path, monkeypatch, can_write_spool):
    if not can_write_spool:
        monkeypatch.setenv("XDG_DATA_HOME", os.devnull)
    monitor, record = start(store=f"sqlite:///{tmp_path}/log.sqlite", store_timeout=1, spool_size=2)
    wait_for(lambda: is_up(monitor), "the store")
    lost = partial(REGISTRY.get_sample_value, "unskew_unlogged_predictions_total", {"task": "shapes"})
    before = lost()
    with locked(tmp_path / "log.sqlite"):
        assert [record(id).id for id in "abc"] == ["a", "b", "c"]
    assert lost() == before + 1
    wait_for(lambda: [each["id"] for each in monitor.writer.log.records("abc")] == ["a", "b"], "the spool to empty")


def test_a_repeated_id_gets_every_score_though_the_log_keeps_ten(start, predictor, log, store):
    _, record = start(store=store)
    (answer,) = predictor.predict_each([IMAGE], bytes)
    many = Prediction("circle", {"circle": 0.5} | {str(number): 0.0025 for number in range(200)})
    replies = [record("a", replace(answer, prediction=many)) for _ in range(2)]
    assert [reply.prediction for reply in replies] == [many, many]
    assert len(log.records(["a"])[0]["scores"]) == 10


def test_a_service_that_starts_before_its_store_logs_once_the_store_is_up(start, postgres, predictor):
    store = postgres.new_database()
    postgres.stop()
    try:
        assert "unlogged" in prepare_store(MonitorSettings(store=store), predictor.bundle)
        monitor, record = start(store=store)
        record("during")
    finally:
        postgres.start()
    record("after")
    assert monitor.report().predictions == 2


def test_a_store_that_takes_no_writes_is_not_said_to_log(postgres, predictor):
    with PredictionLog(store := postgres.new_database()) as log, log.database.transaction(writes=True) as connection:
        connection.exec_driver_sql("ALTER TABLE unskew_predictions ADD CHECK (false)")
    assert "unlogged" in prepare_store(MonitorSettings(store=store), predictor.bundle)


def test_an_old_sqlite_logs_or_stops_the_start(start, predictor, tmp_path, monkeypatch):
    def pretend(*version):
        for module in (sqlite3, sqlite3.dbapi2):
            monkeypatch.setattr(module, "sqlite_version_info", version)

    pretend(3, 34, 1)
    monitor, record = start(store=f"sqlite:///{tmp_path}/log.sqlite")
    assert record("a") == record("a")
    assert monitor.writer.log.count() == 1
    pretend(3, 22, 0)
    with pytest.raises(UnskewError, match=r"SQLite is 3\.22\.0, and the log needs 3\.24"):
        prepare_store(monitor.settings, predictor.bundle)


def test_the_default_store_is_one_file_for_the_task(predictor, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.delenv("UNSKEW_STORE", raising=False)
    file = tmp_path / "unskew/predictions/shapes.sqlite"
    assert prepare_store(MonitorSettings(), predictor.bundle) == f"Logging predictions to sqlite:///{file}"
    assert file.is_file()
    assert PredictionLog(MonitorSettings().store_url("../a?b/c")).database.file.parent == file.parent


def test_a_file_that_cannot_be_the_store_stops_the_start_and_stays_as_it_was(predictor, tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("not a database, " * 100)
    for file, cause in ((notes, "not a database"), (predictor.bundle.folder / "log.db", "outside")):
        with pytest.raises(UnskewError, match=cause):
            prepare_store(MonitorSettings(store=f"sqlite:///{file}"), predictor.bundle)
    assert notes.read_text() == "not a database, " * 100


def test_the_window_cannot_outlast_the_retention():
    with pytest.raises(ValidationError, match="UNSKEW_RETENTION_DAYS"):
        MonitorSettings(window_days=60, retention_days=30)
