"""Several tasks on one store, each with ids of its own."""

from dataclasses import replace

import pytest

from tests.service.monitoring.logged import MODEL, entry, report
from tests.service.serving.calls import PHOTO
from unskew_service.monitoring.entries import Feedback

SHAPES = replace(MODEL, task="shapes")
TWIN = replace(MODEL, id="m2", task="logos")


def test_two_services_give_their_own_answers_and_take_their_own_labels(in_process, tiny_bundle, fit_tiny, store):
    pets = fit_tiny(task="name: pets\nclasses: [cat, dog]")
    with in_process(tiny_bundle, UNSKEW_STORE=store) as first, in_process(pets, UNSKEW_STORE=store) as second:
        for service, classes in ((first, ["circle", "square_tile"]), (second, ["cat", "dog"])) * 2:
            assert list(service.client.post("/v1/classify?id=a", content=PHOTO).json()["scores"]) == classes
        second.client.post("/v1/feedback", json={"id": "a", "label": "cat"}).raise_for_status()
        assert first.client.post("/v1/feedback", json={"id": "a", "label": "cat"}).json()["status"] == "unknown_label"
        figures = [service.client.get("/v1/groups").json() for service in (first, second)]
    assert [(each["predictions"], each["labels"]) for each in figures] == [(1, 0), (1, 1)]


@pytest.mark.parametrize(
    ("changes", "is_successor"),
    [
        ({}, True),
        ({"wordings": MODEL.wordings | {"star": "star"}}, True),
        ({"task": None}, True),
        ({"task": "logos"}, False),
        ({"wordings": {"circle": "circle", "star": "star"}}, False),
    ],
)
def test_only_a_model_of_the_same_task_repeats_an_earlier_answer(log, changes, is_successor):
    later = replace(SHAPES, id="m2", **changes)
    log.add(SHAPES, [entry("a")])
    (held,) = log.add(later, [entry("a", model=later)])
    assert held.model == ("m1" if is_successor else "m2")


def test_a_label_that_fits_two_tasks_must_say_which(unskew, log, store, tmp_path):
    for model in (SHAPES, TWIN):
        log.add(model, [entry("a", model=model)])
    (table := tmp_path / "labels.csv").write_text("id,label\na,circle\n")
    assert "'logos', 'shapes'" in unskew("feedback", table, "--store", store, status=1).stderr
    assert "no task 'logo'" in unskew("feedback", table, "--store", store, "--task", "logo", status=1).stderr
    unskew("feedback", table, "--store", store, "--task", "logos")
    assert [report(log, model=model).labels for model in (SHAPES, TWIN)] == [0, 1]


def test_pruning_spares_another_tasks_newer_row_and_deleting_does_not(log):
    log.add(SHAPES, [entry("a", age=9), entry("b")])
    log.add(TWIN, [entry(id, model=TWIN) for id in "ab"])
    log.label([Feedback("b", "circle")], TWIN)
    assert sum(log.prune(5)) == 1
    log.delete(["b"])
    assert [(each["id"], each["task"]) for each in log.records(["a", "b"])] == [("a", "logos")]
    assert [report(log, model=model).predictions for model in (SHAPES, TWIN)] == [0, 1]
