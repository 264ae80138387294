"""Several tasks in one service, and replacing one of them under load."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest
from playwright.sync_api import expect

from tests.service.calls import PHOTO, b64, refusal
from unskew import Classifier
from unskew.bundle import Bundle
from unskew.errors import UnskewError
from unskew_service.api.context import ServiceContext
from unskew_service.settings import ServiceSettings
from unskew_service.supervision import ModelRepository, open_together

PETS = 'name: My "pets"\nclasses: [cat, dog, eel]'
NAME = 'My "pets"'


@pytest.fixture(scope="module")
def pets(fit_tiny):
    return fit_tiny(task=PETS)


@pytest.fixture(scope="module")
def team(serve, tiny_bundle, pets, fit_tiny, tmp_path_factory):
    """Each task has its default store. The last has another encoder."""
    slim = fit_tiny("--slim", task="name: slim\nclasses: [up, down]")
    other = fit_tiny("--precision", "fp32", task="name: other\nclasses: [up, down]")
    env = {"UNSKEW_STORE": "", "XDG_DATA_HOME": tmp_path_factory.mktemp("data")}
    with serve(tiny_bundle, pets, slim, other, env=env) as server:
        server.bundles = {"shapes": tiny_bundle, NAME: pets, "slim": slim, "other": other}
        yield server


def classify(server, **params):
    return server.client.post("/v1/classify", content=PHOTO, params=params).raise_for_status().json()


def test_each_task_answers_as_its_bundle_does_and_those_on_one_encoder_from_one_pass(team):
    passes = team.metric("unskew_batch_size_count")
    together = classify(team, task=list(team.bundles))["tasks"]
    assert team.metric("unskew_batch_size_count") == passes + 2
    assert list(together) == team.client.get("/v1/model").json()["tasks"] == list(team.bundles)
    for name, bundle in team.bundles.items():
        classifier, alone = Classifier.load(bundle), classify(team, task=name)
        assert (
            alone["scores"] == together[name]["scores"] == pytest.approx(classifier.classify(PHOTO)[0].scores, abs=1e-5)
        )
        assert alone["model"] == together[name]["model"] == classifier.model
    assert classify(team)["model"] == together["shapes"]["model"]
    listed = team.client.post("/v1/classify/batch", json={"images": [b64()], "task": ["slim"]}).json()["results"]
    assert listed[0]["tasks"]["slim"]["scores"] == together["slim"]["scores"]


@pytest.mark.parametrize(
    ("method", "route", "body"),
    [
        ("POST", "/v1/explain", {"image": b64()}),
        ("POST", "/", {"inputs": b64()}),
        ("GET", "/v1/model", None),
        ("GET", "/v1/groups", None),
        ("GET", "/info", None),
    ],
)
def test_every_route_takes_the_task(team, pets, method, route, body):
    assert Bundle.open(pets).id in team.client.request(method, route, json=body, params={"task": NAME}).text
    assert "the tasks are" in refusal(team.client.request(method, route, json=body, params={"task": "none"}), 404)


def test_labels_reach_their_own_task_and_its_metrics(team, unskew, tmp_path):
    def send(item, **params):
        return team.client.post("/v1/feedback", json=item, params=params).json()["status"]

    classify(team, task=["slim", "other"], id="shared")
    (tmp_path / "labels.csv").write_text("id,label\nshared,up")
    unskew("feedback", tmp_path / "labels.csv", "--url", team.url, "--task", "other")
    assert send({"id": "shared", "label": "cat"}, task=NAME) == "unknown_id"
    assert send({"id": classify(team, task=NAME)["id"], "label": "cat"}) == "recorded"
    assert [team.metric("unskew_window_labels", task=name) for name in team.bundles] == [0, 1, 0, 1]
    assert team.client.get("/metrics").text.count("# TYPE unskew_store_up") == 1


def test_the_page_offers_the_tasks(team, browser):
    with closing(browser.new_page()) as page:
        page.goto(f"{team.url}/ui")
        page.get_by_label("Task").select_option(NAME)
        expect(page.locator("#classes")).to_contain_text("cat, dog, eel")
        page.locator("#file").set_input_files({"name": "a.jpg", "mimeType": "image/jpeg", "buffer": PHOTO})
        expect(page.locator("#cards .verdict")).to_contain_text(classify(team, task=NAME)["label"])


def test_an_encoder_is_copied_and_loaded_once(tiny_bundle, pets, fit_tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("UNSKEW_STORE", f"sqlite:///{tmp_path}/log.db")
    repository, lesser = (
        ModelRepository(tmp_path / "repository"),
        fit_tiny("--precision", "int8", task="classes: [up, down]"),
    )
    repository.fill(open_together([lesser, tiny_bundle, pets]))
    assert len(list(repository.folder.rglob("image.int8"))) == 1
    with closing(ServiceContext(repository.open(repository.entries()), ServiceSettings(device="cpu"))) as context:
        assert [task.name for task in context.tasks] == ["task", "shapes", NAME]
        assert len({(task.predictor.image_encoder, task.sentences) for task in context.tasks}) == 1


def test_two_bundles_of_one_name_are_refused(tiny_bundle, projecting_bundle, tmp_path):
    with pytest.raises(UnskewError, match="both of the task 'shapes'"):
        ModelRepository(tmp_path).fill(open_together([tiny_bundle, projecting_bundle]))


def test_a_watched_bundle_is_swapped_on_every_worker_and_a_bad_one_is_refused(
    serve, tiny_bundle, projecting_bundle, pets, fit_tiny, tmp_path
):
    # The first shares the old model's encoder, and the second has another.
    versions = [fit_tiny("--method", "plain", "--slim"), projecting_bundle, tiny_bundle]
    scores = {each.model: each.classify(PHOTO)[0].scores for each in map(Classifier.load, versions)}
    live, done = shutil.copytree(tiny_bundle, tmp_path / "live"), threading.Event()

    def ask():
        return (
            httpx.post(f"{server.url}/v1/classify", content=PHOTO, timeout=120, verify=False).raise_for_status().json()
        )

    def keep_asking():
        while not done.wait(0.05):
            reply = ask()
            assert reply["scores"] == pytest.approx(scores[reply["model"]], abs=1e-5)

    def replace_with(bundle):
        shutil.rmtree(live)
        shutil.copytree(bundle, live)

    def is_served(bundle):
        return {ask()["model"] for _ in range(30)} == {Bundle.open(bundle).id}

    with serve(live, "--watch", "--workers", 2) as server, ThreadPoolExecutor(1) as pool:
        asking = pool.submit(keep_asking)
        try:
            weights = max(live.rglob("image.int8/*"), key=lambda file: file.stat().st_size)
            weights.write_bytes(weights.read_bytes()[:100])
            server.wait_for(lambda: server.metric("unskew_bundle_refused", task="shapes") == 1)
            replace_with(pets)
            server.wait_for(lambda: "restart to change tasks" in server.log())
            assert is_served(tiny_bundle)
            for bundle in versions:
                replace_with(bundle)
                server.wait_for(lambda bundle=bundle: is_served(bundle))
        finally:
            done.set()
        asking.result()
        assert server.client.post("/v1/explain?labels=cat,dog", content=PHOTO).is_success
        assert [server.metric(f"unskew_bundle_{name}") for name in ("swaps_total", "refused")] == [3, 0]
        assert server.metric("unskew_bundle_refusals_total") >= 2
        assert "Traceback" not in server.log()


def test_a_replaced_encoder_leaves_no_thread_behind(tiny_bundle, projecting_bundle, tmp_path, monkeypatch):
    monkeypatch.setenv("UNSKEW_STORE", f"sqlite:///{tmp_path}/log.db")
    before = set(threading.enumerate())
    with closing(ServiceContext([Bundle.open(tiny_bundle)], ServiceSettings(device="cpu"))) as context:
        threads = [thread for thread in set(threading.enumerate()) - before if thread.name == "batcher"]
        context.serve([Bundle.open(projecting_bundle)])
        for thread in threads:
            thread.join(30)
        assert threads
        assert not any(thread.is_alive() for thread in threads)
