import asyncio
import resource
import threading
from dataclasses import replace

import pytest
from pydantic import ValidationError

from benchmarks.rig import wait_for
from tests import tiny
from tests.service.monitoring.logged import MODEL, entry
from unskew.bundle import Bundle
from unskew.errors import UnskewError
from unskew.predictor import Prediction, Predictor
from unskew_service.monitoring.database import StoreError
from unskew_service.monitoring.entries import Feedback
from unskew_service.monitoring.keeper import LogKeeper
from unskew_service.monitoring.monitor import Monitor, gauges_of, prepare_store
from unskew_service.monitoring.settings import MonitorSettings
from unskew_service.monitoring.store import PredictionLog

IMAGE = tiny.encoded(tiny.noise_image(0))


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
        monitors.append(monitor := Monitor(predictor, settings, LogKeeper(settings.store, settings)))
        return monitor, lambda id, answer=answer: asyncio.run(monitor.record([monitor.entry(answer, "a", id=id)]))[0]

    yield make
    for monitor in monitors:
        monitor.keeper.close()


@pytest.mark.parametrize(("infer", "embed"), [(True, False), (False, True)])
def test_attributes_are_inferred_and_embeddings_kept_only_as_asked(start, log, store, infer, embed):
    _, record = start(store=store, infer_attribute=infer, log_embeddings=embed)
    record("a")
    (held,) = log.records(["a"])
    assert (held["inferred_attribute"] is not None, held["embedding"] is not None) == (infer, embed)
    assert held["attribute_source"] == ("inferred" if infer else "none")


def test_a_running_service_keeps_the_retention(start, log, store):
    log.add(MODEL, [entry("expired", age=50), entry("kept", age=35)])
    start(store=store, retention_days=40)
    wait_for(lambda: [each["id"] for each in log.records(["expired", "kept"])] == ["kept"], "the pruning")


def test_what_is_sent_during_a_commit_goes_into_the_next_and_is_durable_when_answered(start, log, store, monkeypatch):
    keeper, commits, under_way, release = start(store=store)[0].keeper, [], threading.Event(), threading.Event()
    add_together = keeper.log.add_together

    def held(models, entries):
        commits.append(len(entries))
        under_way.set()
        assert release.wait(60)
        return add_together(models, entries)

    monkeypatch.setattr(keeper.log, "add_together", held)
    other = replace(MODEL, id="m2", wordings={"cat": "cat", "circle": "circle"})
    first = keeper.add(MODEL, [entry("first")])
    assert under_way.wait(60)
    sent = [(MODEL, entry("a")), (other, entry("a", model=other, image="b")), (MODEL, entry("a", image="c"))]
    futures = [keeper.add(model, [each]) for model, each in sent]
    assert keeper.add(MODEL, [entry("given up")]).cancel()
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
        with pytest.raises(StoreError, match="did not answer in time"):
            monitor.label([Feedback("before", "circle")])
    wait_for(lambda: is_up(monitor), "the store")
    record("after")
    outcomes = monitor.label([Feedback(id, "circle") for id in ("skipped", "after")])
    assert [outcome.status for outcome in outcomes] == ["unknown_id", "recorded"]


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
        seen = monitor.report().predictions, is_up(monitor)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert seen == (1, False)
    assert is_up(monitor)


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
    finally:
        postgres.start()
    record("a")
    assert monitor.report().predictions == 1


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
