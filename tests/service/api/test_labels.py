import asyncio

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from tests.service.calls import PHOTO, b64, refusal
from unskew.bundle import Bundle
from unskew.head import Head
from unskew.manifest import Provenance
from unskew.predictor import Predictor
from unskew.prompts import ranked_templates
from unskew.runtime.encoders import Encoder, TextEncoder
from unskew.support.arrays import unit
from unskew.task import DEFAULT_TEMPLATE, Task
from unskew_service.inference.sentences import SentenceCache
from unskew_training.export.bundle_writer import write_bundle

PLACES = ["on grass", "on a lawn", "on sand", "on a dune"]


def classify(server, labels, **options):
    return server.client.post("/v1/classify", json={"image": b64(), "labels": labels, **options})


def expected_scores(folder, banks, project=False):
    """The head's formula, written out for each label's sentences."""
    bundle = Bundle.open(folder)
    predictor, text, main = Predictor(bundle), TextEncoder(bundle.encoder), bundle.main.head
    image = predictor.predict([predictor.preprocessing.load(PHOTO)])[0].embedding
    logits = []
    for sentences in banks.values():
        x, vectors = image, text.embed(sentences)
        if project:
            x, vectors = main.image_matrix @ x, unit(vectors @ main.text_matrix.T)
        logits.append(logsumexp(bundle.manifest.encoder.logit_scale * vectors @ unit(x)))
    return pytest.approx(dict(zip(banks, softmax(logits), strict=True)), abs=1e-4)


def test_the_bundles_classes_get_the_main_head_by_id_or_name_in_any_order(server, library):
    reply, scores = classify(server, [" Square", "CIRCLE"]).json(), library(PHOTO).scores
    assert list(reply["scores"].items()) == [(" Square", scores["square_tile"]), ("CIRCLE", scores["circle"])]
    assert reply["head"] == "main"
    assert "validated" not in reply


def test_a_scene_mixture_crosses_other_labels_with_the_attributes(server, tiny_bundle):
    reply = classify(server, ["cat", "dog"], plain=True).json()
    assert (reply["head"], reply["validated"]) == ("scenes", False)
    scenes = {label: [f"a photo of a {label} {place}." for place in PLACES] for label in ("cat", "dog")}
    assert reply["scores"] == expected_scores(tiny_bundle, scenes)
    prompts = {label: [f"a photo of a {label}."] for label in scenes}
    assert reply["plain"]["scores"] == expected_scores(tiny_bundle, prompts)


def test_many_labels_keep_a_phrase_of_every_value_and_then_go_into_templates(server, tiny_bundle):
    labels = [f"kind {index}" for index in range(65)]
    scenes = {label: [f"a photo of a {label} {place}." for place in PLACES[::2]] for label in labels[:64]}
    assert classify(server, labels[:64]).json()["scores"] == expected_scores(tiny_bundle, scenes)
    assert classify(server, labels).json()["head"] == "templates"


def test_a_projection_applies_to_other_labels(guarded, projecting_bundle):
    reply = classify(guarded, ["cat", "circle"]).json()
    assert (reply["head"], reply["validated"]) == ("projection", False)
    predictor = Predictor(Bundle.open(projecting_bundle))
    image = predictor.image_encoder.embed([predictor.preprocessing.load(PHOTO)])
    best = list(dict.fromkeys([DEFAULT_TEMPLATE, *ranked_templates(predictor.bundle.head("templates"), image)]))[:3]
    prompts = {label: [each.replace("{class}", label) for each in best] for label in ("cat", "circle")}
    assert reply["scores"] == expected_scores(projecting_bundle, prompts, project=True)


def test_labels_may_be_repeated_fields_commas_or_a_json_list(server):
    expected = classify(server, ["cat", "dog"]).json()["scores"]
    for labels in (["cat", "dog"], "cat, dog", '["cat", "dog"]'):
        in_query = server.client.post("/v1/classify", content=PHOTO, params={"labels": labels})
        in_form = server.client.post("/v1/classify", files={"image": PHOTO}, data={"labels": labels})
        assert in_query.json()["scores"] == in_form.json()["scores"] == expected
    assert list(classify(server, ["tabby, a cat", "{class}"]).json()["scores"]) == ["tabby, a cat", "{class}"]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["cat", "wordy " * 200], "the label 'wordy wordy"),
        (["x" * 90 + " first", "x" * 90 + " second"], "x first' is too long"),
        (["cat", "y" * 100_000], "yyy' is too long"),
        (["cat"], "at least 2"),
        ([], "at least 2"),
        ([f"kind {index}" for index in range(1001)], "at most 1000"),
        (["cat", " "], "blank"),
        (["cat", "do\0g"], "NUL"),
        (["cat", "Cat"], "'cat' and 'Cat' are the same label"),
        (["square", "square_tile"], "are the same label"),
    ],
)
def test_labels_that_cannot_be_told_apart_are_refused_by_name(server, labels, cause):
    assert cause in refusal(classify(server, labels), 422)


def test_the_cache_is_bounded_keeps_what_is_used_and_changes_no_vector(tiny_bundle, monkeypatch):
    encoder, embedded, embed = Bundle.open(tiny_bundle).encoder, [], TextEncoder.embed
    (alone,) = TextEncoder(encoder).embed(["cat"])
    monkeypatch.setattr(TextEncoder, "embed", lambda self, batch: embedded.extend(batch) or embed(self, batch))
    cache = SentenceCache(encoder, cores=1, most_waiting=1, capacity=10)
    for index in range(50):
        sentences = ["cat", f"a far longer sentence beside it, number {index}"]
        np.testing.assert_allclose(asyncio.run(cache.embed(sentences, sentences))[0], alone, atol=1e-6)
    assert (len(cache), embedded.count("cat")) == (10, 1)


@pytest.fixture(scope="module")
def bare(in_process, tiny_bundle, tmp_path_factory):
    """A client of a three-class bundle that has only an image graph and a main head, as a trained network's has."""
    folder, source = tmp_path_factory.mktemp("bare"), Bundle.open(tiny_bundle).encoder
    info = source.info.model_copy(update={"graphs": {"image.int8": source.info.graphs["image.int8"]}})
    random = np.random.default_rng(0)
    head = Head.from_banks("abc", [unit(random.normal(size=(size, info.dimension))) for size in (2, 1, 3)], 5)
    provenance = Provenance(task=Task(classes=list("abc")), method="erm", seed=0)
    write_bundle(folder / "bundle", Encoder(source.folder, info), {"main": head}, provenance)
    with in_process(folder / "bundle") as service:
        yield service.client


def test_some_of_the_classes_share_the_main_heads_probability(bare):
    whole = bare.post("/v1/classify", content=PHOTO).json()["scores"]
    part = bare.post("/v1/classify?labels=c,a", content=PHOTO).json()
    assert (part["head"], part["validated"]) == ("main", False)
    assert part["scores"] == pytest.approx({label: whole[label] / (1 - whole["b"]) for label in "ca"}, abs=1e-5)


@pytest.mark.parametrize(
    ("path", "part"),
    [("classify?labels=cat,dog", "'text' graph"), ("classify?plain=1", "'plain' head"), ("explain", "'heatmap' graph")],
)
def test_a_missing_part_is_named(bare, path, part):
    assert part in refusal(bare.post(f"/v1/{path}", content=PHOTO), 422)
