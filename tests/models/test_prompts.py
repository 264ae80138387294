import pytest
from hypothesis import given
from hypothesis import strategies as st

from unskew.prompts import LabelPrompts, negations
from unskew.support.names import as_words
from unskew.task import DEFAULT_TEMPLATE

TEMPLATES = [DEFAULT_TEMPLATE, "a drawing of a {class}.", "an aerial photo of {class}."]
SUBJECTS = ["a person.", "a wall."]


def banks(*names, template=DEFAULT_TEMPLATE, fits=bool, most=1000):
    return LabelPrompts.of(list(map(as_words, names)), template, TEMPLATES, SUBJECTS, fits, most).banks()


def test_a_label_is_read_in_every_template():
    assert banks("ShibaInu", "sea_lion")[1] == [
        "a photo of a sea lion.",
        "a drawing of a sea lion.",
        "an aerial photo of sea lion.",
    ]


def test_a_question_is_asked_of_each_subject_and_the_subject_alone_counts_for_the_no():
    assert banks("hat", "no hat") == [
        ["a person with hat.", "a wall with hat."],
        ["a person without hat.", "a wall without hat.", "a person.", "a wall."],
    ]


@pytest.mark.parametrize(
    "no",
    [
        *("no hat", "No Hat", "no_hat", "NoHat", "NO-HAT", "nohat", "without hat", "without_hat", "w/o hat"),
        *("with no hat", "missing hat", "hat absent", "hat-free", "hatless"),
    ],
)
@pytest.mark.parametrize("yes", ["hat", "with_hat", "HasHat", "hat present"])
def test_a_question_reads_the_same_however_it_is_spelled(yes, no):
    assert [bank[0].lower() for bank in banks(yes, no)] == ["a person with hat.", "a person without hat."]


@pytest.mark.parametrize("no", ["not rusty", "not_rusty", "NotRusty", "non-rusty", "nonrusty", "is not rusty"])
def test_a_state_is_denied_in_its_own_grammar(no):
    assert [bank[0].lower() for bank in banks(no, "rusty")] == [
        "a person that is not rusty.",
        "a person that is rusty.",
    ]


@pytest.mark.parametrize(
    ("yes", "no", "clause"),
    [("dented", "no dent", "that is dented"), ("building", "no buildings", "with building")],
)
def test_the_yes_keeps_its_own_words(yes, no, clause):
    assert banks(yes, no)[0][0] == f"a person {clause}."


@pytest.mark.parametrize(
    "names",
    [
        ["notebook", "nose"],
        ["wireless", "cable"],
        ["north", "south"],
        ["complete", "missing screw"],
        ["no entry", "no parking", "stop"],
        ["no entry", "stop", "yield", "roundabout", "crossing", "school"],
    ],
)
def test_a_name_that_only_looks_like_a_negation_is_a_name(names):
    assert negations(names) == {}


def test_a_negation_among_several_labels_is_also_read_as_written():
    assert "a photo of a no entry." in banks("stop", "yield", "no entry")[2]


def test_a_negation_with_its_own_subject_keeps_that_subject():
    yes, no, other = banks("man with hat", "man without hat", "woman")
    assert no[:2] == ["a photo of a man without hat.", "a photo of a man."]
    assert len(yes) == len(other) == 3
    assert "a photo of a man." not in banks("man", "man without hat", "man with hat")[1]


def test_a_template_of_ones_own_stands_alone_and_its_braces_stay_text():
    assert banks("a{b}", "c", template="{x} {class}") == [["{x} a{b}"], ["{x} c"]]


def test_templates_are_dropped_for_all_labels_if_one_is_too_long_or_they_are_many():
    assert [len(bank) for bank in banks("ox", "wildebeest", fits=lambda each: len(each) < 28)] == [2, 2]
    assert banks("ox", "yak", most=3) == [["a photo of a ox."], ["a photo of a yak."]]


@given(st.lists(st.text("no t-_hwiuesl", min_size=1).filter(str.strip), min_size=2, max_size=4, unique=True))
def test_every_label_gets_a_sentence_whatever_the_order(names):
    def worded(order):
        return LabelPrompts.of(order, DEFAULT_TEMPLATE, TEMPLATES, SUBJECTS, bool).banks()

    assert all(worded(names))
    assert list(map(len, worded(names))) == list(map(len, worded(names[::-1])))[::-1]
