from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression

from tests.training.methods.world import SHAPE, TASK, images, text_of, worst
from unskew.evaluation.metrics import expected_calibration_error
from unskew.evaluation.samples import Responses
from unskew.output import Output
from unskew_training.fit.recipe import RECIPE


def fit(method="auto", labelled=None, unlabelled=None, text=None):
    return RECIPE.fit(RECIPE.evidence(text or text_of(), unlabelled, labelled), method)


def test_a_few_labels_mend_a_boundary_that_text_misplaces():
    fitted = fit(labelled=images((8, 8, 8, 8), shift=0.3))
    assert worst(fit().head, shift=0.3) < 0.7 < 0.9 < worst(fitted.head, shift=0.3)
    assert {each.method for each in fitted.validation.candidates} == {"scenes", "templates", "no text"}


def test_labels_drop_a_text_that_misleads_and_keep_one_that_helps():
    sample = images((10, 10, 10, 10)).by_class()
    # These two words know the place, and nothing of the shape.
    misnamed = text_of({"classes": {"circle": {"name": "grass"}, "square": {"name": "sand"}}})
    fitted = fit(labelled=sample, text=misnamed)
    assert worst(fit(text=misnamed).head) < 0.1
    assert (fitted.method, fit(labelled=sample).method) == ("no text", "scenes")
    assert worst(fitted.head) > 0.95


def test_lopsided_labels_serve_the_small_groups_too():
    assert worst(fit("plain", images((190, 10, 10, 190))).head) > 0.9


def test_class_labels_that_all_follow_a_shortcut_do_not_teach_it():
    labelled = images((30, 0, 0, 30)).by_class()
    unguarded = LogisticRegression(C=100).fit(labelled.embeddings, [label for label, _ in labelled.groups])
    assert np.mean(unguarded.predict(images((0, 200, 0, 0), seed=1).embeddings) == "circle") < 0.2
    assert worst(fit(labelled=labelled, unlabelled=images((190, 10, 10, 190)).embeddings).head) > 0.9


def test_labels_from_a_skewed_pool_of_overlapping_classes_never_collapse_the_head():
    def blurred(sizes, seed):
        noise = np.random.default_rng([seed, 1]).normal(0, 0.45, sum(sizes))
        sample = images(sizes, seed)
        return replace(sample, embeddings=(sample.embeddings + np.outer(noise, SHAPE)).astype("f"))

    pool, unseen = blurred((700, 40, 15, 245), 0), blurred((200,) * 4, 9)
    evidence = RECIPE.evidence(text_of(), pool.embeddings)
    start = RECIPE.fit(evidence).head
    for seed in range(4):
        labelled = pool.subset(np.random.default_rng(seed).permutation(1000)[:60]).by_class()
        head = RECIPE.probe.fit(start, replace(evidence, labelled=labelled))
        assert unseen.report(head).worst_accuracy > unseen.report(start).worst_accuracy - 0.06


def test_a_class_without_labels_keeps_what_the_others_labels_gave():
    wider = text_of(TASK | {"classes": TASK["classes"] | {"star": {}}})
    head = fit(labelled=images((8, 8, 8, 8), shift=0.3), text=wider).head
    unseen = images(seed=99, shift=0.3)
    assert min(group.accuracy for group in unseen.report(head).groups if group.count) > 0.85
    assert head.answers(wider.class_vectors[2:]) == ["star"]


def test_scores_are_calibrated_on_images_that_were_not_fitted_on():
    def with_wrong_labels(sample):
        flipped = {"circle": "square", "square": "circle"}
        groups = [(label if n % 5 else flipped[label], place) for n, (label, place) in enumerate(sample.groups)]
        return replace(sample, groups=groups)

    def error(head):
        unseen = Responses.of(Output(head), with_wrong_labels(images(seed=1)))
        return expected_calibration_error(unseen.confidence, unseen.is_right)

    assert error(fit().head) > 0.15
    assert error(fit(labelled=with_wrong_labels(images((100,) * 4))).head) < 0.07


def test_labels_overrule_an_attribute_that_is_really_the_class():
    # Here the attribute is the class, so whatever removes it does harm.
    text = text_of({"classes": ["grass", "sand"], "attributes": TASK["attributes"]})
    sample = images((10, 10, 10, 10))
    fitted = fit(labelled=replace(sample, groups=[group[::-1] for group in sample.groups]), text=text)
    assert fitted.validation.chosen.worst_group == 1


def test_a_class_with_one_label_is_not_lost():
    assert worst(fit("scenes", images((20, 20, 1, 0))).head) > 0.85


def test_a_pool_moves_the_boundary_to_the_gap_between_the_classes():
    fitted = fit(unlabelled=images((380, 20, 20, 380), shift=0.2).embeddings)
    assert worst(fitted.head, shift=0.2) > worst(fit().head, shift=0.2)


def test_a_pool_of_one_class_keeps_the_other():
    head = fit(unlabelled=images((50, 50, 0, 0)).embeddings).head
    assert np.isfinite(head.bank).all()
    assert worst(head) > 0.85
