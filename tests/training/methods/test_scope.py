import numpy as np
import pytest

from tests.training.methods.world import COMMON, PLACE, POINTS, SHAPE, TASK, WIDTH, embed, images
from unskew.support.arrays import unit
from unskew.task import DEFAULT_TEMPLATE, Task, fill
from unskew_training import knowledge
from unskew_training.methods.scenes import TaskText
from unskew_training.methods.scope import fit_scope

ELSEWHERE = np.eye(WIDTH)[-1]


def text_where(task=TASK):
    """The built-in concepts mean something that the task's own words do not."""
    sentences = {fill(DEFAULT_TEMPLATE, each) for each in knowledge.concepts()}

    def embedded(texts):
        is_far = np.array([each in sentences for each in texts], np.float32)
        return unit(embed(texts) + is_far[:, None] * ELSEWHERE).astype(np.float32)

    return TaskText(Task.model_validate(task), embedded, 30.0)


def images_of(centre, seed=0):
    return (centre + 0.05 * np.random.default_rng(seed).normal(size=(200, WIDTH))).astype(np.float32)


def test_text_alone_keeps_the_tasks_images_and_turns_away_far_ones():
    scope = fit_scope(text_where(), None).head
    assert scope.predict(images().embeddings).mean() < 0.05
    assert scope.predict(images_of(COMMON + ELSEWHERE)).all()


def test_a_near_outsider_is_turned_away_once_the_task_names_it():
    stars = images_of(COMMON + 0.3 * SHAPE + 0.5 * PLACE + 0.7 * POINTS)
    unnamed, named = (fit_scope(text_where(TASK | more), None).head for more in ({}, {"outsiders": ["star on grass"]}))
    assert unnamed.predict(stars).mean() < 0.05
    assert named.predict(stars).mean() > 0.95


def test_images_that_text_would_turn_away_are_kept_and_counted():
    scope = fit_scope(text_where(), images_of(COMMON + ELSEWHERE))
    assert scope.turned_away == pytest.approx(1)
    assert scope.head.predict(images_of(COMMON + ELSEWHERE, seed=1)).mean() <= 0.01
