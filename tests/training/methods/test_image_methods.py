from dataclasses import replace

import numpy as np

from tests.training.methods.world import TASK, images, text_of, worst
from unskew.evaluation.report import expected_calibration_error
from unskew_training.fit.heads import fit_main, side_heads


def fit(method="auto", labelled=None, unlabelled=None, text=None):
    text = text or text_of()
    return fit_main(text, method, side_heads(text).get("attribute"), labelled, unlabelled)


def test_a_few_labels_mend_a_boundary_that_text_misplaces():
    fitted = fit(labelled=images((8, 8, 8, 8), shift=0.3))
    assert worst(fit().head, shift=0.3) < 0.7 < 0.9 < worst(fitted.head, shift=0.3)
    assert {each.method for each in fitted.selection.candidates} >= {"plain", "scenes", "prism", "orth-cali"}


def test_lopsided_labels_train_a_probe_that_serves_the_small_groups_too():
    fitted = fit("plain", images((190, 10, 10, 190)))
    assert fitted.selection.chosen.adjustment.startswith("probe")
    assert worst(fitted.head) > 0.9


def test_scores_are_calibrated_on_images_that_were_not_fitted_on():
    def with_wrong_labels(sample):
        flipped = {"circle": "square", "square": "circle"}
        groups = [(label if n % 5 else flipped[label], place) for n, (label, place) in enumerate(sample.groups)]
        return replace(sample, groups=groups)

    def error(head):
        unseen = with_wrong_labels(images(seed=1))
        return expected_calibration_error(head.probabilities(unseen.embeddings), unseen.targets(head.labels))

    assert error(fit().head) > 0.15
    assert error(fit(labelled=with_wrong_labels(images((100,) * 4))).head) < 0.07


def test_it_is_left_plain_where_nothing_does_better():
    # Here the attribute is the class, so whatever removes it does harm.
    text = text_of({"classes": ["grass", "sand"], "attributes": TASK["attributes"]})
    sample = images((10, 10, 10, 10))
    fitted = fit(labelled=replace(sample, groups=[group[::-1] for group in sample.groups]), text=text)
    assert fitted.selection.chosen.worst_group == 1
    assert fitted.method == "plain"


def test_a_class_with_one_label_gets_only_a_temperature():
    fitted = fit("scenes", images((20, 20, 1, 0)))
    assert fitted.selection.chosen.freedom == "temperature"
    assert worst(fitted.head) > 0.85


def test_self_training_moves_the_boundary_to_the_gap_between_the_classes():
    fitted = fit(unlabelled=images((380, 20, 20, 380), shift=0.2).embeddings)
    assert fitted.self_trained
    assert worst(fitted.head, shift=0.2) > worst(fit().head, shift=0.2)


def test_self_training_on_one_class_keeps_the_other():
    head = fit(unlabelled=images((50, 50, 0, 0)).embeddings).head
    assert np.isfinite(head.bank).all()
    assert worst(head) > 0.85
