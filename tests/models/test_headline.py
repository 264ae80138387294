import numpy as np
import pytest

from unskew.evaluation.confusion import confusion
from unskew.evaluation.headline import headline
from unskew.evaluation.responses import Responses


def said(*groups):
    """A group is its label, its attribute, its size, and how many are right now and with plain zero-shot."""
    keys = [(label, attribute) for label, attribute, size, *_ in groups for _ in range(size)]
    now, before = (np.concatenate([np.arange(each[2]) < each[column] for each in groups]) for column in (3, 4))
    return headline(keys, now, before)


@pytest.mark.parametrize(
    ("now", "before", "verdict"),
    [(80, 40, "is better than"), (40, 80, "is worse than"), (81, 80, "not clearly better"), (80, 80, "just the same")],
)
def test_it_says_whether_the_model_beats_plain_zero_shot(now, before, verdict):
    text = said(("a", "x", 100, 95, 95), ("b", "x", 100, now, before))
    assert verdict in text
    assert f"The worst group is b / x, with {now}.0% of 100 images right" in text


def test_a_group_too_small_to_judge_is_never_the_headline():
    assert "worst group is a / x" in said(("a", "x", 40, 30, 20), ("b", "x", 1, 0, 1))
    assert "worst class is a," in said(("a", "x", 20, 10, 5), ("a", "y", 20, 20, 5), ("b", "x", 1, 0, 1))
    assert "too few images" in said(("a", "x", 5, 1, 5), ("b", "x", 1, 0, 1))


def test_the_matrix_of_a_large_task_is_bounded_and_holds_the_commonest_mistake():
    random = np.random.default_rng(0)
    targets, answers = random.integers(1000, size=(2, 100_000))
    targets[:50], answers[:50] = 700, 900
    found = confusion(list(map(str, range(1000))), Responses(targets, answers, random.random(100_000), targets))
    cells = [cell for line in found.cells for cell in line]
    assert len(cells) == 144
    assert sum(len(cell.rows) for cell in cells) <= 300
    assert max(cells, key=lambda cell: cell.count).answer == "900"
