"""Open bundles, and any labels from Python and the command line."""

import json

import numpy as np
import pytest
from PIL import Image
from scipy.special import logsumexp, softmax

import unskew as library
from rig import tiny
from tests.training.methods.world import images
from unskew.bundle import Bundle
from unskew.classifier import predictor_of
from unskew.data.datasets import load_dataset
from unskew.support.arrays import unit
from unskew_training import knowledge
from unskew_training.methods.pool import PoolSummary

PHOTO = tiny.noise_image(0)


def test_an_open_bundle_reads_each_image_in_the_templates_that_suit_it_best(open_bundle):
    classifier = library.Classifier.load(open_bundle)
    embedder = predictor_of(classifier).embedder
    image, templates = unit(embedder.images([PHOTO], 1))[0], knowledge.templates()
    order = np.argsort(-embedder.sentences(list(templates)[1:]) @ image)
    best = np.array(list(templates.values()))[[0, *(1 + order[:2])]]
    banks = [[each.replace("{class}", name) for each in best] for name in ("sea lion", "ox")]
    logits = [logsumexp(embedder.scale * embedder.sentences(bank) @ image) for bank in banks]
    (answer,) = classifier.classify(PHOTO, labels=["sea_lion", "ox"])
    assert classifier.classes == ()
    assert answer.scores == pytest.approx(dict(zip(["sea_lion", "ox"], softmax(logits), strict=True)), abs=1e-4)
    explained = classifier.explain(PHOTO, labels=["sea_lion", "ox"], target="Sea lion")
    assert explained.prediction.scores == pytest.approx(answer.scores, abs=1e-4)
    assert (explained.target, explained.prompts["sea_lion"] in banks[0]) == ("sea_lion", True)


@pytest.mark.parametrize("plain", [False, True])
def test_a_question_gets_the_same_scores_from_fit_and_from_a_request(open_bundle, tiny_encoder, plain):
    fitted = library.fit(["hat", "no_hat"], encoder=tiny_encoder, method="plain" if plain else "auto", slim=True)
    asked = library.explain(open_bundle, PHOTO, labels=["hat", "no_hat"], plain=plain)
    assert asked.prediction.scores == pytest.approx(fitted.classify(PHOTO)[0].scores, abs=1e-4)
    assert ("a photo of a person without hat." in fitted.report.to_dict()["sentences"]["no_hat"]) != plain
    assert any("reads past the negation" in each for each in fitted.report.warnings) == plain


def test_an_answer_does_not_depend_on_the_other_images_or_on_the_labels_order(open_bundle):
    classifier, photos = library.Classifier.load(open_bundle), list(map(tiny.noise_image, range(6)))
    together = classifier.classify(photos, labels=["ox", "yak", "elk"])
    for photo, answer in zip(photos, together, strict=True):
        assert classifier.classify(photo, labels=["elk", "ox", "yak"])[0].scores == pytest.approx(answer.scores)


def test_the_commands_take_labels_with_commas_repeated_or_as_json(unskew, open_bundle, tmp_path):
    PHOTO.save(photo := tmp_path / "a.png")
    (expected,) = library.Classifier.load(open_bundle).classify(photo, labels=["ox", "yak"])
    for flags in (["--labels", "ox, yak"], ["--labels", "ox", "--labels", "yak"], ["--labels", '["ox", "yak"]']):
        assert json.loads(unskew("classify", open_bundle, photo, *flags, "--json").stdout)["scores"] == expected.scores
    assert "read as" in unskew("explain", open_bundle, photo, "--labels", "ox,yak", "--out", tmp_path / "b.png").stdout


def test_a_tasks_bundle_answers_some_of_its_classes_and_other_labels(tiny_bundle):
    classifier = library.Classifier.load(tiny_bundle)
    whole = classifier.classify(PHOTO)[0].scores
    respelled = classifier.classify(PHOTO, labels=["Square", "circle"])[0].scores
    assert respelled == {"Square": whole["square_tile"], "circle": whole["circle"]}
    assert classifier.explain(PHOTO, labels=["ox", "yak"]).prompts["ox"].startswith("a photo of a ox on ")
    assert classifier.explain(PHOTO, labels=["hat", "no hat"]).prompts["hat"].endswith("with hat.")


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (None, "open bundle, which has no classes"),
        (["ox"], "at least 2"),
        ([f"kind {index}" for index in range(1001)], "at most 1000"),
        (["ox", 7], "each must be a text"),
        (["ox", " "], "not blank"),
        (["ox", "Ox"], "the same label"),
        (["0", "1"], "needs words"),
        (["ox", "yak " * 40], "too long"),
        ("['ox', 'yak']", "labels: "),
    ],
)
def test_bad_labels_are_refused_with_their_cause(open_bundle, labels, cause):
    with pytest.raises(library.UnskewError, match=cause):
        library.Classifier.load(open_bundle).classify(PHOTO, labels=labels)


def test_what_needs_classes_refuses_an_open_bundle(unskew, open_bundle, tiny_table, tmp_path):
    for command in (
        ["evaluate", open_bundle, tiny_table],
        ["compare", open_bundle, open_bundle, tiny_table],
        ["audit", open_bundle, tiny_table, "--out", tmp_path / "audit"],
        ["score", open_bundle, tiny_table, "--out", tmp_path / "scores"],
        ["suggest", open_bundle, tiny_table, "--out", tmp_path / "todo.csv"],
        ["fit", open_bundle, "--out", tmp_path / "again"],
    ):
        assert "open bundle, which has no classes" in unskew(*command, status=1).stderr
    for flags in (["--labelled", tiny_table], ["--method", "plain"], ["--fast"]):
        assert "it needs a task" in unskew("fit", "--out", tmp_path / "open", *flags, status=2).stderr


def test_a_summary_shows_no_photo_not_even_an_odd_one_or_a_burst():
    pool = images((60, 60, 60, 60)).embeddings
    odd, burst = np.eye(pool.shape[1])[[10, 11]]
    pool = np.concatenate([pool, [odd], burst + np.random.default_rng(0).normal(0, 0.005, (30, len(burst)))])
    assert (PoolSummary().centres(pool, 0) @ unit(pool).T).max() < 0.95
    with pytest.raises(library.UnskewError, match="20 different photos, and there are 1"):
        PoolSummary().centres(pool[-30:], 0)


@pytest.mark.real
def test_the_real_encoder_answers_a_question_and_adapts_labels_to_a_pool(data):
    def worst(answers, labels):
        right = np.array([each.label for each in answers]) == labels
        return min(right[np.array(labels) == label].mean() for label in set(labels))

    masks = load_dataset(data / "suite/masks/val.csv", None)
    some, truth = masks.images[::25], masks.labels[::25]
    assert worst(library.fit(["mask", "no mask"], method="plain", slim=True).classify(some), truth) < 0.5
    assert worst(library.fit(["mask", "no mask"], slim=True).classify(some), truth) > 0.85

    fruit = load_dataset(data / "suite/fruit/val.csv", None)
    adapted = library.fit(unlabelled={"path": list(map(str, fruit.images[::3]))}, slim=True)
    labels, face = ["fresh fruit", "rotten fruit"], Image.open(masks.images[0])
    answers = adapted.classify(fruit.images[1::30], labels=labels)
    assert worst(answers, fruit.labels[1::30]) > 0.8
    assert {each.decision for each in answers} == {"accept"}
    assert adapted.classify(face, labels=labels)[0].decision == "none_of_these"
    assert adapted.classify(face, labels=["fruit", "human face"])[0].decision == "accept"


def test_an_open_bundle_is_stored_in_the_current_format(open_bundle):
    manifest = Bundle.open(open_bundle).manifest
    assert (manifest.format_version, manifest.task.labels, set(manifest.heads)) == (3, (), {"templates", "subjects"})
