"""A model's own answers are no labels, in whichever table they come back."""

import json

import pandas as pd
import pytest

import unskew as library
from unskew.data.datasets import load_dataset
from unskew.data.predictions import read_predictions
from unskew.errors import UnskewError

REFUSAL = "holds a model's own answers"


@pytest.fixture(scope="module")
def model(tiny_bundle):
    return library.Classifier.load(tiny_bundle)


@pytest.fixture(scope="module")
def scores(model, tiny_table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scores")
    return library.score(model, tiny_table, out=folder / "parts", csv=folder / "all.csv").to_pandas(), folder


@pytest.fixture(scope="module")
def truth(tiny_table):
    return load_dataset(tiny_table, None)


@pytest.fixture
def bare(scores):
    """As the scores of unlabelled images are."""
    return scores[0].drop(columns=["input_label", "input_attribute"])


def test_scores_are_graded_on_the_truth_that_came_with_them(model, scores, tiny_table):
    frame, folder = scores
    right = library.evaluate(model, tiny_table)
    assert right.accuracy < 0.9
    few = frame[["path", "label", "attribute", "input_label", "input_attribute"]]
    again = library.score(model, frame).to_pandas()
    for data in (frame, few, again, folder / "parts", folder / "parts/part-0000000.parquet", folder / "all.csv"):
        assert library.evaluate(model, data).groups == right.groups


def test_an_inferred_attribute_does_not_pass_for_a_true_one(scores, truth):
    frame = scores[0].drop(columns="input_attribute")
    for options in ({}, {"group_by": "attribute"}, {"labelled": False}):
        assert load_dataset(frame, None, **options).attributes is None
    assert load_dataset(frame, None).labels == truth.labels


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame,
        lambda frame: frame[["path", "label", "score"]],
        lambda frame: frame[["path", "label", "score"]].round(3),
        lambda frame: frame[["path", "label", "scores"]],
        lambda frame: frame[["path", "label", "decision"]],
        lambda frame: frame[["path", "label", "model"]],
        lambda frame: frame[["path", "label", "plain_label"]],
        lambda frame: frame.rename(columns={"label": "category"}),
        lambda frame: frame.assign(prediction=frame["label"]),
        lambda frame: frame.astype({"scores": str})[["path", "label", "scores"]],
    ],
)
def test_answers_without_the_truth_are_refused(bare, change):
    with pytest.raises(UnskewError, match=REFUSAL):
        load_dataset(change(bare), None)


def test_scoring_them_again_does_not_make_them_true(model, bare):
    again = library.score(model, bare)
    assert again.to_dict()["evaluation"] is None
    with pytest.raises(UnskewError, match=REFUSAL):
        library.evaluate(model, again.to_pandas())


def test_what_classify_prints_holds_predictions_and_no_labels(unskew, tiny_bundle, truth, scores, tmp_path):
    (file := tmp_path / "answers.jsonl").write_text(unskew("classify", tiny_bundle, *truth.images, "--json").stdout)
    assert REFUSAL in unskew("evaluate", tiny_bundle, file, status=1).stderr
    assert [each.label for each in read_predictions(file, truth)[1]] == scores[0]["label"].tolist()


def test_an_exported_log_is_read_by_its_true_columns(scores, truth, tmp_path):
    frame = scores[0].rename(columns={"input_label": "true_label", "input_attribute": "true_attribute"})
    frame = frame.rename(columns={"path": "id", "attribute": "inferred_attribute"})
    frame.assign(scores=frame["scores"].map(json.dumps)).to_csv(tmp_path / "log.csv", index=False)
    for data in (tmp_path / "log.csv", frame[["id", "label", "true_label", "true_attribute"]]):
        dataset = load_dataset(data, None)
        assert (dataset.labels, dataset.attributes) == (truth.labels, truth.attributes)


def test_labels_that_a_person_put_there_are_taken(bare, truth):
    assert load_dataset(bare.assign(label=truth.labels), None).labels == truth.labels
    assert load_dataset(bare, None, columns={"label": "label"}).labels == bare["label"].tolist()
    rated = pd.DataFrame({"path": bare["path"], "label": truth.labels, "score": 0.9, "model": "D750"})
    assert load_dataset(rated, None).labels == truth.labels
    predicted = rated.assign(prediction=bare["label"], score=bare["score"])
    assert load_dataset(predicted, None).labels == truth.labels
