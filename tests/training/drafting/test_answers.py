import pytest
from hypothesis import given
from hypothesis import strategies as st

from unskew_training.drafting import answers


@pytest.mark.parametrize(
    "answer",
    [
        "oak, birch, red maple",
        "Sure! Here are some kinds: Oak, birch, and red maple.",
        "1. **Oak**: a broad tree\n2. Birch (white bark)\n3) Red maple\n4. oak",
        '<think>pine, fir</think>["oak", "birch", "red maple"]',
        "- an oak\n- a birch\n- the red maple\nI hope that this is what you wanted",
    ],
)
def test_a_list_reads_the_same_however_it_is_dressed(answer):
    assert answers.nouns(answer) == ["oak", "birch", "red maple"]


def test_phrases_can_follow_a_noun():
    assert answers.phrases("In a barn, dim light") == ["in a barn", "with dim light"]


@pytest.mark.parametrize(
    ("answer", "noun"),
    [("red wine, white wine", "wine"), ("red apple, white rose", ""), ("red, white", ""), ("blue sky, grey sky", "")],
)
def test_adjectives_get_a_noun_only_if_they_share_it(answer, noun):
    assert answers.shared_noun(answer, ["red", "white"]) == noun


@pytest.mark.parametrize("answer", ["a tree", "a {class} in {attribute}.", "a tree and {class} grown {attribute}."])
def test_a_template_that_would_garble_the_scenes_is_dropped(answer):
    assert answers.template('"A {class} growing {attribute}."', "tree") == "a {class} growing {attribute}."
    assert answers.template(answer, "tree") is None


@given(st.text())
def test_no_answer_yields_a_slot_a_line_break_or_an_empty_item(answer):
    for item in answers.nouns(answer) + answers.phrases(answer):
        assert item.strip()
        assert not set(item) & set("{}\n")
