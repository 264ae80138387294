"""The methods and their control, on embeddings with a planted bias."""

import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from unskew.support.arrays import unit
from unskew_training.audit.captions import caption_keywords
from unskew_training.audit.concepts import Lexicon, clip_scores
from unskew_training.audit.graded_answers import GradedAnswers, choose_sample
from unskew_training.audit.mixtures import (
    Domino,
    Facts,
    amplified_head,
    amplify,
    appearance_term,
    fit_mixture,
    linear_amplifier,
    principal_components,
)
from unskew_training.audit.significance import cluster_strengths, critical_value


def world(classes=2, size=80, *, biased=True):
    """A quarter of each class lies in the next class's context. Errors fall there, or else at random."""
    random = np.random.default_rng(classes)
    targets = np.repeat(np.arange(classes), size)
    unusual = np.arange(len(targets)) % 4 == 0
    axes = np.eye(24)
    contexts = (targets + unusual) % classes
    embeddings = unit(axes[targets] + 2 * axes[classes + contexts] + random.normal(0, 0.3, (len(targets), 24)))
    wrong = random.random(len(targets)) < (np.where(unusual, 0.7, 0.02) if biased else 0.2)
    probabilities = 0.9 * np.eye(classes)[(targets + wrong) % classes] + 0.1 / classes
    return embeddings, GradedAnswers(targets, probabilities), unusual


def finder(method, embeddings, graded, seen):
    if method == "domino":
        return Domino(embeddings[seen], seen, seed=0)
    return Facts(embeddings[seen], seen, graded, linear_amplifier(embeddings))


@pytest.mark.parametrize("method", ["domino", "facts"])
@pytest.mark.parametrize("classes", [2, 7])
def test_the_planted_group_of_every_class_is_found_from_a_sample(method, classes):
    embeddings, graded, unusual = world(classes)
    seen = choose_sample(graded, 40 * classes, np.random.default_rng(0))
    clusters = finder(method, embeddings, graded, seen)(graded)
    for label in range(classes):
        own = [cluster.ranking for cluster in clusters if cluster.label == label]
        assert max(unusual[ranking[:10]].mean() for ranking in own) >= 0.9
        assert all(sorted(ranking) == list(graded.rows(label)) for ranking in own)


@pytest.mark.parametrize("method", ["domino", "facts"])
@pytest.mark.parametrize("biased", [True, False])
def test_slices_beat_the_control_only_where_errors_have_a_pattern(method, biased):
    embeddings, graded, _ = world(biased=biased)
    seen = choose_sample(graded, 100, np.random.default_rng(0))
    find = finder(method, embeddings, graded, seen)

    def strengths(some):
        return cluster_strengths(find(some), embeddings, some, seen)

    assert (strengths(graded).max() > critical_value(strengths, graded, seen, seed=0)) == biased


def test_the_clip_score_is_the_difference_of_mean_cosines():
    similarities = np.array([[0.3, 0.1], [0.1, 0.1], [0.15, 0.2]])
    assert clip_scores(similarities, np.array([True, True, False])) == pytest.approx([5, -10])


def test_amplifying_makes_the_shortcut_stronger_than_in_the_audited_model():
    embeddings, graded, unusual = world()
    misled = amplify(embeddings - embeddings.mean(axis=0), graded).argmax(axis=1) != graded.targets
    assert misled[unusual].mean() > 0.9 > graded.wrong[unusual].mean()
    assert not misled[~unusual].any()


def test_the_head_that_vig_maps_for_facts_is_the_amplified_model():
    embeddings, graded, _ = world(classes=3)
    expected = amplify(principal_components(embeddings), graded)
    assert amplified_head("abc", embeddings, expected).probabilities(embeddings) == pytest.approx(expected, abs=1e-3)


def test_the_em_loop_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    points = np.concatenate([random.normal(0, 1, (3000, 3)), random.normal(2, 0.5, (1000, 3))])
    start = np.eye(2)[(points[:, 0] > 0).astype(int)]
    joint = fit_mixture([appearance_term(points, np.ones(4000, bool))], start, tolerance=1e-8)
    reference = GaussianMixture(2, covariance_type="diag", tol=1e-8, random_state=0).fit(points)
    assert np.logaddexp(*joint.T) == pytest.approx(reference.score_samples(points), abs=0.1)


def test_the_sample_keeps_the_errors_and_all_of_a_small_class():
    targets = np.repeat([0, 1, 2], [900, 30, 70])
    wrong = (np.arange(1000) % 10 == 0) & (targets < 2)
    sample = choose_sample(GradedAnswers(targets, np.eye(3)[targets + wrong]), 250, np.random.default_rng(0))
    assert np.bincount(targets[sample], minlength=3).tolist() == [220, 30, 0]
    assert sample[wrong].all()


def test_a_shuffle_keeps_each_class_its_errors_and_leaves_other_images_alone():
    _, graded, _ = world()
    among = np.arange(160) % 2 == 0
    shuffled = graded.shuffled(among, np.random.default_rng(0))
    assert (np.bincount(graded.targets, shuffled.wrong) == np.bincount(graded.targets, graded.wrong)).all()
    assert (shuffled.wrong != graded.wrong)[among].any()
    assert (shuffled.wrong == graded.wrong)[~among].all()


def test_caption_keywords_keep_what_is_shown_and_drop_talk_of_the_image():
    keywords = caption_keywords(["The image shows a cow on a sandy beach", "In this picture a cow is on a beach."])
    assert {"cow", "beach", "sandy beach"} <= set(keywords)
    assert not any("image" in keyword or "picture" in keyword for keyword in keywords)
    cut = caption_keywords(["A woman holding a long rope.", "A woman with long braids, holding a rope."])
    assert {"woman", "long rope"} <= set(cut)
    assert not {"woman holding", "woman with long", "holding"} & set(cut)
    assert caption_keywords([]) == caption_keywords(["", "..."]) == []


def test_words_that_name_a_class_are_flagged_and_parts_of_names_are_not():
    def embed(sentences):
        vectors = unit(np.random.default_rng(0).normal(size=(len(sentences), 512)))
        vectors[sentences.index("a photo of a duck.")] = vectors[sentences.index("a photo of a waterbird.")]
        return vectors

    words = ["waterbirds", "gull on a rock", "duck", "ducks swimming", "animal", "gull", "gully", "c++ book"]
    lexicon = Lexicon(embed, words, {"waterbird": ["Gull"], "c++": []})
    assert set(np.array(lexicon.words)[lexicon.names_class]) == set(words) - {"gully"}
    assert "water" in lexicon.words
