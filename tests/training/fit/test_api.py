import json
from dataclasses import replace

import numpy as np
import pytest

import unskew as library
from rig import tiny
from tests.conftest import EXAMPLES
from unskew.bundle import Bundle
from unskew.cascade import SIDE_MARGIN_SHARE
from unskew.predictor import Predictor


@pytest.mark.parametrize("method", ["plain", "prism", "prism-mini", "scenes", "orth-cali", "roboshot"])
def test_the_baked_graph_answers_as_the_stored_head(fit_tiny, method):
    bundle = Bundle.open(fit_tiny("--method", method))
    predictor = Predictor(bundle, "cpu")
    (answer,) = predictor.predict([predictor.preprocessing.load(tiny.noise_image(0))])
    assert bundle.manifest.method == method
    assert answer.prediction.scores == pytest.approx(answer.by(bundle.main).scores, abs=1e-4)


def test_labels_and_images_are_cross_validated_and_recorded(unskew, tiny_encoder, tiny_table, tmp_path):
    (tmp_path / "task.yaml").write_text(tiny.TASK)
    images = "--labelled", tiny_table, "--unlabelled", tiny_table
    result = unskew("fit", tmp_path / "task.yaml", "--out", tmp_path / "b", "--encoder", tiny_encoder, *images)
    assert "Bias check" in result.stdout
    assert "Calibration error" in result.stdout
    manifest = Bundle.open(tmp_path / "b").manifest
    assert {each["method"] for each in manifest.settings["cross_validation"]} >= {"templates", "scenes"}
    assert manifest.evaluation["fitted_on"]
    assert [group["count"] for group in manifest.evaluation["groups"]] == [12] * 4


def test_a_task_without_attributes_is_read_in_templates_and_refuses_other_methods(unskew, tiny_encoder, tmp_path):
    (tmp_path / "task.yaml").write_text("classes: [circle, square]")
    command = "fit", tmp_path / "task.yaml", "--out", tmp_path / "b", "--encoder", tiny_encoder
    assert "needs `attributes`" in unskew(*command, "--method", "prism", status=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["task.yaml"]
    result = unskew(*command, "--json")
    assert json.loads(result.stdout)["method"] == "templates"
    assert "a drawing of a circle." in json.loads(result.stdout)["sentences"]["circle"]
    assert "--force" in unskew(*command, status=1).stderr


def test_fast_mode_redoes_the_doubtful_images_and_only_those(fit_tiny):
    bundle = Bundle.open(fit_tiny("--fast"))
    pixels = [bundle.encoder.info.preprocessing.load(tiny.noise_image(seed)) for seed in range(16)]
    previews = Predictor(bundle, "cpu").cascade.early[0].encoder.embed(pixels)
    clearances = np.array([[bundle.head(name).clearance(each) for name in ("main", "attribute")] for each in previews])
    clearances /= [1, SIDE_MARGIN_SHARE]
    margin = float(np.median(clearances.min(axis=1)))
    predictor = Predictor(replace(bundle, manifest=bundle.manifest.model_copy(update={"fast_margin": margin})), "cpu")
    answers, exact = predictor.predict(pixels), predictor.image_encoder.embed(pixels)
    doubtful = clearances.min(axis=1) < margin
    assert [answer.exact for answer in answers] == doubtful.tolist()
    assert not np.allclose(previews, exact)
    np.testing.assert_array_equal([each.embedding for each in answers], np.where(doubtful[:, None], exact, previews))


def test_fast_mode_leaves_the_figures_of_plain_zero_shot_as_they_are(unskew, fit_tiny, tiny_bundle, tiny_table):
    fast, full = (
        json.loads(unskew("evaluate", each, tiny_table, "--json").stdout) for each in (fit_tiny("--fast"), tiny_bundle)
    )
    assert fast["plain"] == full["plain"]


def test_subtypes_count_in_a_task_without_attributes(fit_tiny):
    bundle = Bundle.open(fit_tiny(task="classes: {circle: [disc, ring], square: [box]}"))
    assert bundle.main.head.sizes.tolist() == [3, 2]


@pytest.mark.real
def test_the_example_task_lifts_the_worst_group_of_real_images(unskew, real_bundle, data, tmp_path):
    unskew("fit", EXAMPLES / "waterbirds.yaml", "--out", tmp_path / "prism", "--method", "prism")
    scenes, prism = (
        json.loads(unskew("evaluate", bundle, data / "waterbirds/val-small.csv", "--json").stdout)
        for bundle in (real_bundle, tmp_path / "prism")
    )
    assert scenes["plain"]["worst_group"]["accuracy"] < 0.6
    assert prism["worst_group"]["accuracy"] >= 0.68
    assert scenes["worst_group"]["accuracy"] >= 0.8


def test_a_fit_from_a_bundle_keeps_what_its_labels_taught(unskew, fit_tiny, tiny_table, tmp_path):
    taught = Bundle.open(fit_tiny("--labelled", tiny_table))
    unskew("fit", taught.folder, "--unlabelled", tiny_table, "--out", tmp_path / "again")
    again = Bundle.open(tmp_path / "again")
    np.testing.assert_array_equal(again.main.head.bank, taught.main.head.bank)
    assert again.manifest.settings["started_from"] == taught.id
    refusal = unskew("fit", tmp_path / "again", "--method", "prism", "--out", tmp_path / "new", status=1)
    assert "would forget" in refusal.stderr


def test_a_pool_does_not_silence_the_warning_of_a_negated_class(tiny_encoder, tiny_table):
    with pytest.warns(UserWarning, match="negation in 'no circle'"):
        report = library.fit(
            ["circle", "no circle"], unlabelled=tiny_table, method="plain", encoder=tiny_encoder
        ).report
    assert any("negation" in each for each in report.to_dict()["warnings"])
