"""An open bundle over HTTP, and on the page."""

import io

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.service.calls import PHOTO, b64, refusal
from unskew import Classifier


@pytest.fixture(scope="module")
def opened(serve, open_bundle):
    with serve(open_bundle) as server:
        yield server


@pytest.mark.parametrize("labels", [["ox", "SeaLion", "yak"], ["hat", "no hat"]])
def test_every_route_gives_the_librarys_scores(opened, open_bundle, labels):
    classifier, post = Classifier.load(open_bundle), opened.client.post
    expected = pytest.approx(classifier.classify(PHOTO, labels=labels)[0].scores, abs=1e-4)
    reply = post("/v1/classify", json={"image": b64(), "labels": labels, "plain": True}).json()
    assert (reply["scores"], reply["head"], reply["validated"]) == (expected, "templates", False)
    plain = classifier.explain(PHOTO, labels=labels, plain=True).prediction.scores
    assert reply["plain"]["scores"] == pytest.approx(plain, abs=1e-4)
    batch = post("/v1/classify/batch", json={"images": [b64(), b64()], "labels": labels}).json()
    assert [each["scores"] for each in batch["results"]] == [expected, expected]
    ranked = post("/", json={"inputs": b64(), "parameters": {"candidate_labels": labels}}).json()
    assert {each["label"]: each["score"] for each in ranked} == expected
    explained = post("/v1/explain", json={"image": b64(), "labels": labels}).json()
    assert (explained["scores"], explained["prompts"]) == (expected, classifier.explain(PHOTO, labels=labels).prompts)
    painted = post("/v1/explain", json={"image": b64(), "labels": labels}, headers={"Accept": "image/png"})
    assert Image.open(io.BytesIO(painted.content)).format == "PNG"


def test_it_asks_for_labels_and_its_other_routes_work(opened):
    client = opened.client
    for path in ("/v1/classify", "/v1/explain"):
        assert "give `labels`" in refusal(client.post(path, content=PHOTO), 422)
    assert client.post("/v1/classify?labels=ox,yak", content=PHOTO).status_code == 200
    assert client.get("/v1/model").json()["classes"] == []
    assert client.get("/v1/groups").json()["groups"] == []
    assert "unskew_store_up{" in client.get("/metrics").text
    assert client.post("/v1/embeddings", json={"model": "projected", "input": "an ox"}).status_code == 200


def test_the_page_takes_labels_and_shows_what_was_read(browser, opened):
    page, problems = browser.new_page(), []
    page.on("pageerror", problems.append)
    page.goto(f"{opened.url}/ui")
    upload = {"name": "a.jpg", "mimeType": "image/jpeg", "buffer": PHOTO}
    expect(page.get_by_role("textbox", name="Labels")).to_be_visible()
    expect(page.get_by_text("Accuracy per group")).to_be_hidden()
    page.locator("#file").set_input_files(upload)
    expect(page.get_by_role("alert")).to_contain_text("Type some labels")
    page.get_by_role("textbox", name="Labels").fill("<b>ox</b>, yak")
    page.locator("#file").set_input_files(upload)
    expect(page.locator(".verdict")).to_contain_text("Accepted")
    expect(page.locator(".prompts")).to_contain_text("<b>ox</b>")
    expect(page.locator("figure.plain")).to_be_visible()
    page.close()
    assert problems == []


@pytest.mark.real
def test_serve_with_no_bundle_answers_any_labels(launch, real_bundle, data):
    with launch("unskew", "serve") as server:
        photo = next((data / "waterbirds").rglob("*.jpg")).read_bytes()
        reply = server.client.post("/v1/classify?labels=car,bird,sofa", content=photo).json()
    assert (reply["label"], reply["head"]) == ("bird", "templates")
