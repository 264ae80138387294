import numpy as np
import pytest

from tests.training.methods.world import TASK, WIDTH, embed, text_of, worst
from unskew.support.arrays import unit
from unskew.task import Task
from unskew_training.fit.job import side_heads
from unskew_training.fit.recipe import RECIPE
from unskew_training.methods.bias_check import check_bias
from unskew_training.methods.catalogue import METHODS, default_method
from unskew_training.methods.prism import DebiasingLoss, Prism
from unskew_training.methods.scenes import choose_scenes


@pytest.mark.parametrize("method", sorted(set(METHODS) - {"auto", "plain", "templates"}))
def test_each_method_removes_a_planted_bias(method):
    text = text_of(keywords=("lawn",) if method == "keywords" else ())
    assert worst(RECIPE.text_head("plain", text)) < 0.2
    assert worst(RECIPE.text_head(method, text)) > 0.85


def test_prisms_loss_is_the_mean_over_every_pair():
    scenes = text_of().scenes
    projection = np.eye(WIDTH) + 0.1 * np.random.default_rng(0).normal(size=(WIDTH, WIDTH))
    circles, squares = (unit(vectors @ projection.T) for vectors in scenes.vectors)
    pulled = [1 - each[i] @ each[j] for each in [*circles, *squares] for i, j in scenes.contrasting_contexts()]
    pushed = np.maximum(np.einsum("acd,bcd->abc", circles, squares) - Prism.margin, 0)
    assert pushed.mean() > 0
    assert DebiasingLoss(scenes, Prism.margin)(projection)[0] == pytest.approx(
        np.mean(pulled) + pushed.mean(), abs=1e-5
    )


def test_prisms_gradient_matches_finite_differences():
    loss, random = DebiasingLoss(text_of().scenes, Prism.margin), np.random.default_rng(0)
    projection = np.eye(WIDTH) + 0.1 * random.normal(size=(WIDTH, WIDTH))
    for step in 1e-5 * random.normal(size=(5, WIDTH, WIDTH)):
        change = (loss(projection + step)[0] - loss(projection - step)[0]) / 2
        assert (loss(projection)[1] * step).sum() == pytest.approx(change, rel=1e-3)


def test_prism_does_not_depend_on_the_seed():
    one, other = (RECIPE.text_head("prism", text_of(seed=seed)) for seed in (0, 1))
    np.testing.assert_array_equal(one.image_matrix, other.image_matrix)


def test_prism_mini_removes_the_attribute_names_and_the_keywords():
    projection = RECIPE.text_head("prism-mini", text_of(keywords=("pebbles",))).image_matrix
    np.testing.assert_allclose(embed(["grass", "sand", "pebbles"]) @ projection, 0, atol=1e-5)
    np.testing.assert_allclose(projection @ projection, projection, atol=1e-5)
    assert np.linalg.matrix_rank(projection, tol=1e-3) == WIDTH - 3


@pytest.mark.parametrize(
    ("task", "keywords", "method"),
    [
        (TASK, (), "scenes"),
        (TASK | {"classes": ["circle", "square"]}, (), "scenes"),
        (TASK | {"classes": ["circle", "square"]}, ("grass",), "prism-mini"),
        ({"classes": TASK["classes"]}, (), "scenes"),
        ({"classes": ["circle", "square"]}, (), "templates"),
        ({"classes": ["circle", "square"], "template": "one {class}"}, (), "plain"),
        (TASK | {"classes": ["circle", "no circle"]}, (), "templates"),
        (TASK | {"classes": {"circle": [], "no circle": ["box"]}}, (), "scenes"),
    ],
)
def test_the_default_follows_what_the_task_holds(task, keywords, method):
    assert default_method(text_of(task, keywords=keywords)) == method


def test_the_bias_check_names_the_confused_pairs_from_sentences_that_were_not_fitted_on():
    text = text_of()
    pairs = check_bias(text, RECIPE.text_head("plain", text), RECIPE.text_head("scenes", text))
    confused = {(pair.label, pair.attribute, pair.taken_for) for pair in pairs if pair.before < 0.5}
    assert confused == {("circle", "sand", "square"), ("square", "grass", "circle")}
    assert min(pair.after for pair in pairs) > 0.9


def test_each_kind_of_attribute_gets_a_head():
    kinds = {"place": TASK["attributes"], "light": {"day": ["by day"], "night": ["at night"]}}
    heads = side_heads(text_of(TASK | {"attributes": kinds}))
    assert heads["attribute"].answers(embed(["a dune", "a lawn"])) == ["sand", "grass"]
    assert heads["attribute.light"].labels == ("day", "night")


def test_a_large_task_is_sampled_within_the_cap_and_keeps_every_class_and_value():
    classes = {f"shape with {n} corners": {"subtypes": [f"kind {n} {m}" for m in range(9)]} for n in range(300)}
    task = Task.model_validate(TASK | {"classes": classes})
    contexts, subjects = choose_scenes(task, 2000)
    assert 1000 < len(contexts) * sum(map(len, subjects)) <= 2000
    assert [names[0] for names in subjects] == list(classes)
    assert {context.value for context in contexts} == {"grass", "sand"}


def test_no_attribute_value_vanishes_past_the_cap():
    kinds = {"place": {f"place {n}": [f"at {n}", f"near {n}"] for n in range(6)}, "light": {"day": [], "night": []}}
    task = Task.model_validate({"classes": [f"class {n}" for n in range(200)], "attributes": kinds})
    contexts, _ = choose_scenes(task, 1000)
    assert sorted(context.value for context in contexts) == sorted([*kinds["place"], *kinds["light"]])


def test_prism_does_not_depend_on_the_seed_past_the_cap():
    one, other = (RECIPE.text_head("prism", text_of(seed=seed, max_scenes=12)) for seed in (0, 1))
    np.testing.assert_array_equal(one.image_matrix, other.image_matrix)
