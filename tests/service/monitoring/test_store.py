import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext

from tests.service.monitoring.logged import MODEL, counts, dump, entry, report
from unskew.errors import UnskewError
from unskew.evaluation.metrics import report_answers
from unskew.output import DECISIONS, Prediction
from unskew_service.monitoring.database import NewerStoreError, metadata
from unskew_service.monitoring.entries import Feedback
from unskew_service.monitoring.rows import MAX_EXTRA_VALUES, OTHER
from unskew_service.monitoring.store import PredictionLog


def statuses(log, *items):
    return [outcome.status for outcome in log.label([Feedback(*item) for item in items])]


def test_an_id_keeps_its_first_answer(log):
    first = entry("a", "circle")
    assert log.add(MODEL, [first, entry("a", "square_tile")]) == [first, first]
    other_image = entry("a", "square_tile", image="b")
    assert log.add(MODEL, [other_image]) == [first]
    assert other_image.conflicts_with(first)
    assert report(log).predictions == 1


def test_repeats_count_once_and_corrections_replace(log):
    log.add(MODEL, [entry("a", "circle")])
    sent = [("a", "circle"), ("a", " Circle"), ("b", "circle"), ("a", "triangle"), ("a", "square")]
    assert statuses(log, *sent) == ["recorded", "unchanged", "unknown_id", "unknown_label", "corrected"]
    assert counts(report(log).to_dict()) == {("square_tile", "grass"): (1, 0)}


def test_the_feedback_attribute_overrides_the_callers_which_overrides_the_inferred(log):
    log.add(MODEL, [entry("a"), entry("b", supplied="SAND"), entry("c", supplied="sand")])
    statuses(log, ("a", "circle"), ("b", "circle"), ("c", "square", "grass"), ("c", "circle"))
    document = report(log).to_dict()
    assert counts(document) == {("circle", "grass"): (2, 1), ("circle", "sand"): (1, 1)}
    assert counts(document["by_source"]["inferred"]) == {("circle", "grass"): (1, 1)}
    assert counts(document["by_source"]["supplied"]) == {("circle", "grass"): (1, 1), ("circle", "sand"): (1, 1)}
    assert document["attribute_source"] == "mixed"


def test_a_label_counts_for_the_model_and_the_time_of_its_prediction(log):
    newer = replace(MODEL, id="m2", wordings={"cat": "cat", "dog": "dog"})
    log.add(MODEL, [entry("old", age=40), entry("recent", age=10)])
    log.add(newer, [replace(entry("new", model=newer), prediction=Prediction("cat", {"cat": 1, "dog": 0}))])
    assert statuses(log, ("old", "circle"), ("recent", "circle"), ("new", "circle")) == [
        "recorded",
        "recorded",
        "unknown_label",
    ]
    assert [report(log, days).labels for days in (5, 30, 60)] == [0, 1, 2]
    assert report(log, model=newer).labels == 0
    assert log.models()[0] == newer


def test_answers_over_other_labels_take_feedback_but_count_for_no_group(log):
    own = replace(entry("a"), prediction=Prediction("cat", {"cat": 1, "dog": 0}), plain=None, other_labels=True)
    log.add(MODEL, [own])
    assert statuses(log, ("a", "circle"), ("a", "dog")) == ["unknown_label", "recorded"]
    assert (report(log).predictions, report(log).labels) == (0, 0)
    assert entry("a").conflicts_with(own)


def test_tallies_equal_a_recount_for_any_window_after_any_changes(log):
    chance = random.Random(0)

    def pick():
        return chance.choice(MODEL.classes)

    # Minutes apart, and each half a step from any window's edge, so that windows cut through hours and days.
    ages = {str(id): (id + 0.5) / 200 for id in range(600)}
    entries = {
        id: entry(id, pick(), plain=pick(), age=age, decision=chance.choice(DECISIONS)) for id, age in ages.items()
    }
    log.add(MODEL, list(entries.values()))
    truth = {}
    for _ in range(6):
        items = [Feedback(id, pick(), chance.choice(MODEL.attributes)) for id in chance.choices(list(entries), k=150)]
        log.label(items)
        truth |= {item.id: (item.label, item.attribute) for item in items}
        for id in log.delete(chance.sample(list(entries), 20)):
            del entries[id]
    for days in (0.1, 0.73, 1, 1.51, 2.99, 30):
        inside = [each for id, each in entries.items() if ages[id] < days]
        labelled = [each for each in inside if each.id in truth]
        groups = [truth[each.id] for each in labelled]
        live = report(log, days)
        assert live.predictions == len(inside)
        assert live.pooled.main == report_answers(MODEL.classes, groups, [each.prediction.label for each in labelled])
        assert live.pooled.plain == report_answers(MODEL.classes, groups, [each.plain.label for each in labelled])
        assert live.decisions.counts == Counter(each.prediction.decision for each in inside)
        accepted = [each for each in labelled if each.prediction.decision == "accept"]
        wrong = Counter(truth[each.id] for each in accepted if each.prediction.label != truth[each.id][0])
        for group in (each for each in live.decisions.groups if each.count):
            assert group.wrongly_accepted == wrong[group.label, group.attribute] / group.count


def test_writers_that_start_together_and_race_count_everything_once(store):
    def write(seed):
        ids = random.Random(seed).sample(range(60), 60)
        with PredictionLog(store) as log:
            for start in range(0, 60, 10):
                some = ids[start : start + 10]
                log.add(MODEL, [entry(id, supplied=f"camera {id % 30}") for id in some])
                log.label([Feedback(str(id), MODEL.classes[(id + seed) % 2]) for id in some])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    with PredictionLog(store) as log:
        live = report(log)
        held = log.records([str(id) for id in range(60)])
    groups = [(each["true_label"], each["group_attribute"]) for each in held]
    assert live.predictions == 60
    assert live.pooled.main == report_answers(MODEL.classes, groups, ["circle"] * 60)
    assert len({attribute for _, attribute in groups}) == MAX_EXTRA_VALUES + 1


def test_made_up_attributes_share_one_group_and_never_crowd_out_the_tasks(log):
    log.add(MODEL, [entry(id, supplied=f"junk {id}") for id in range(100)] + [entry("z", supplied="sand")])
    log.label([Feedback(str(id), "circle") for id in [*range(100), "z"]])
    found = counts(report(log).to_dict())
    assert len(found) == MAX_EXTRA_VALUES + 2
    assert found["circle", OTHER] == (100 - MAX_EXTRA_VALUES, 1)
    assert found["circle", "sand"] == (1, 1)


def test_the_migrations_build_the_schema_that_the_code_uses(log):
    with log.database.transaction() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "unskew_schema_version"})
        assert compare_metadata(context, metadata) == []


def copy_release(store, version):
    """Build a released schema in the store, and fill it with the rows that the release wrote."""
    source, target = (
        sa.create_engine("sqlite://"),
        sa.create_engine(store.replace("postgresql:", "postgresql+psycopg:")),
    )
    with source.connect() as released, target.begin() as connection:
        released.connection.executescript(Path(__file__).with_name(f"store_v{version}.sql").read_text())
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "unskew_service.monitoring:migrations")
        command.upgrade(config, str(version))
        for name in ("unskew_models", "unskew_predictions", "unskew_tallies", "unskew_attribute_slots"):
            old, new = (sa.Table(name, sa.MetaData(), autoload_with=each) for each in (released, connection))
            if rows := [dict(row) for row in released.execute(old.select()).mappings()]:
                connection.execute(new.insert(), rows)
    source.dispose()
    target.dispose()


def test_a_store_of_the_second_release_is_migrated_whole_but_for_what_it_had_deleted(store):
    copy_release(store, 2)
    with PredictionLog(store) as log:
        assert log.models() == [replace(MODEL, task="shapes")]
        held = [(each["true_label"], each["group_attribute"], each["decision"]) for each in log.records(["a", "b"])]
        assert held == [("circle", "kept text", "accept"), (None, "grass", "unsure")]
        assert statuses(log, ("a", "circle"), ("b", "square")) == ["unchanged", "recorded"]
        assert counts(report(log, 36500).to_dict()) == {
            ("circle", "kept text"): (1, 1),
            ("square_tile", "grass"): (1, 0),
        }
        assert sum(log.prune(0, log.models())) == 0
        assert ("kept text" in dump(log), "deleted text" in dump(log)) == (True, False)


def test_a_store_of_the_first_release_is_migrated_whole(store):
    copy_release(store, 1)
    with PredictionLog(store) as log:
        assert asdict(log.models()[0]) == asdict(MODEL)
        assert [(each["decision"], each["true_label"]) for each in log.records(["a", "b"])] == [
            ("accept", "circle"),
            ("accept", None),
        ]
        assert statuses(log, ("a", "circle"), ("b", "square")) == ["unchanged", "recorded"]
        live = report(log, 36500)
        assert counts(live.to_dict()) == {("circle", "sand"): (1, 1), ("square_tile", "grass"): (1, 0)}
        assert [(each.accepted, each.wrongly_accepted) for each in live.decisions.groups if each.count] == [
            (1, 0),
            (1, 1),
        ]
        assert live.pooled.plain.accuracy == 0.5

        assert log.add(replace(MODEL, task="shapes"), [entry("a")])[0].time == 1790000000.5
        other = replace(MODEL, id="m2", task="logos")
        assert log.add(other, [entry("a", model=other)])[0].model == "m2"
        assert statuses(log, ("b", None)) == ["corrected"]


def test_a_store_of_a_later_release_is_refused(log, store):
    with log.database.transaction(writes=True) as connection:
        connection.execute(sa.text("UPDATE unskew_schema_version SET version_num = '999'"))
    with PredictionLog(store) as again, pytest.raises(NewerStoreError, match="upgrade unskew"):
        again.check()


@pytest.mark.parametrize(
    "url", ["log.db", "sqlite://", "sqlite:///:memory:", "sqlite://log.db", "mysql://u:secret@h/d"]
)
def test_a_url_that_cannot_be_a_store_is_refused(url):
    with pytest.raises(UnskewError, match="sqlite:///PATH") as refusal:
        PredictionLog(url)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("url", ["postgresql://u:secret@127.0.0.1/d", "postgres://u@127.0.0.1/d?password=secret"])
def test_the_location_hides_a_password(url):
    assert "secret" not in PredictionLog(url).location


def test_a_withdrawn_label_leaves_the_row_as_it_was_logged(log):
    log.add(MODEL, [entry("a"), entry("b", supplied="SAND")])
    logged, empty = log.records(["a", "b"]), report(log).to_dict()
    statuses(log, ("a", "circle", "sand"), ("b", None, "grass"))
    assert statuses(log, *((id, None, None, True) for id in "aba")) == ["withdrawn", "withdrawn", "unchanged"]
    assert (log.records(["a", "b"]), report(log).to_dict()) == (logged, empty)
