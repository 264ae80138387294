from dataclasses import replace

import numpy as np
import pytest

from tests.training.methods.world import images, text_of
from unskew_training.fit import report as cautions
from unskew_training.fit.recipe import RECIPE
from unskew_training.methods.steps import plain as plain_head

GOOD = RECIPE.text_head("scenes", text_of())
SWAPPED = replace(GOOD, bank=np.roll(GOOD.bank, GOOD.sizes[0], axis=0))
LOPSIDED = replace(GOOD, offsets=np.array([50, 0], np.float32))
FAINT = replace(GOOD, temperature=1000.0)


def test_a_sound_fit_has_no_caution():
    assert cautions.of_wording(plain_head(text_of()), GOOD) == []
    assert cautions.of_images(GOOD, GOOD, images().embeddings, 0.0) == []


@pytest.mark.parametrize(
    ("plain", "main", "turned_away", "expected"),
    [
        (GOOD, SWAPPED, 0.0, "disagrees with plain zero-shot"),
        (GOOD, LOPSIDED, 0.0, "'circle' takes 100.0%"),
        (FAINT, GOOD, 0.0, "labels are needed"),
        (GOOD, GOOD, 0.8, "labels are needed"),
    ],
)
def test_a_doubtful_fit_says_what_is_wrong(plain, main, turned_away, expected):
    assert expected in " ".join(cautions.of_images(plain, main, images().embeddings, turned_away))


def test_a_negated_class_and_a_lost_prompt_are_named():
    text = text_of({"classes": ["circle", "not circle"]})
    assert "negation in 'not circle'" in cautions.of_negations(text.task)[0]
    assert "'square' to another class" in cautions.of_wording(plain_head(text_of()), LOPSIDED)[0]


def test_a_subtype_that_suits_every_image_does_not_drown_the_other_class(caplog):
    task = {"classes": {"disc": {"subtypes": ["box on grass"]}, "box": {}}}
    pool = images((200, 0, 200, 0))
    insisted, chosen = (
        RECIPE.fit(RECIPE.evidence(text_of(task), pool.embeddings), method) for method in ("scenes", "auto")
    )
    assert insisted.head.predict(pool.embeddings)[200:].mean() < 0.5
    assert chosen.head.predict(pool.embeddings)[200:].mean() > 0.9
    assert "'box' would lose most of its images" in caplog.text
