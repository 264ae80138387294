import numpy as np
import pytest

from unskew.evaluation.comparison import PairedAnswers, compare_answers


def compare(*groups, **options):
    """A group is its numbers of images: right with both models, only the new, only the old, and neither."""
    classes = "abcd"[: len(groups)]
    rows = [
        ((label, None), label if was else "wrong", label if now else "wrong")
        for label, sizes in zip(classes, groups, strict=True)
        for size, (was, now) in zip(sizes, [(1, 1), (0, 1), (1, 0), (0, 0)], strict=True)
        for _ in range(size)
    ]
    return compare_answers(PairedAnswers(classes, *zip(*rows, strict=True)), **{"margin": 0.05} | options)


@pytest.mark.parametrize(
    ("first", "second", "findings", "verdict"),
    [
        ((25, 0, 0, 5), (25, 0, 0, 5), ["holds", "holds"], "pass"),
        ((900, 0, 40, 60), (25, 0, 0, 5), ["holds", "holds"], "pass"),
        ((900, 100, 0, 0), (20, 0, 10, 0), ["better", "worse"], "fail"),
        ((90, 0, 0, 10), (25, 1, 4, 0), ["holds", "unclear"], "too_little_evidence"),
        ((90, 0, 0, 10), (0, 5, 0, 0), ["holds", "too_few"], "too_little_evidence"),
        ((90, 0, 0, 10), (0, 0, 0, 0), ["holds", "too_few"], "too_little_evidence"),
        ((90, 0, 0, 10), (0, 0, 12, 0), ["holds", "worse"], "fail"),
        ((88, 0, 11, 1), (45, 40, 0, 15), ["traded", "better"], "pass"),
        ((48, 0, 51, 1), (45, 40, 0, 15), ["worse", "better"], "fail"),
        ((88, 0, 11, 1), (45, 3, 0, 52), ["worse", "holds"], "fail"),
    ],
    ids=[
        "the same answers",
        "a fall within the margin",
        "a better average hides a fall",
        "a fall that may be chance",
        "a small group",
        "an empty group",
        "a small group that plainly fails",
        "a fall that buys a better worst group",
        "a fall to where the worst group was",
        "a fall that buys next to nothing",
    ],
)
def test_findings(first, second, findings, verdict):
    comparison = compare(first, second)
    assert ([group.finding for group in comparison.groups], comparison.verdict) == (findings, verdict)


def test_a_small_rise_of_the_worst_group_does_not_pay_for_the_collapse_of_the_others():
    comparison = compare((450, 10, 0, 540), *[(510, 0, 480, 10)] * 3)
    assert [group.finding for group in comparison.groups] == ["better", "worse", "worse", "worse"]
    assert (comparison.verdict, comparison.trade) == ("fail", None)


def test_falls_are_bounded_together_by_the_gain():
    worst, fallen, held = (450, 150, 0, 400), (850, 0, 140, 10), (990, 0, 0, 10)
    assert compare(worst, fallen, held, held).verdict == "pass"
    assert compare(worst, fallen, fallen, held).verdict == "fail"


def test_the_verdict_names_a_trade():
    comparison = compare((88, 0, 11, 1), (45, 40, 0, 15))
    assert comparison.to_text().endswith("PASS, with a trade: b rises 40.0 points, and a falls 11.0.")
    assert comparison.to_dict()["trade"] == {"group": "b", "gain": 0.4, "falls": {"a": 0.11}}


def test_strict_accepts_no_trade():
    assert compare((88, 0, 11, 1), (45, 40, 0, 15), trades=False).verdict == "fail"


def test_the_p_value_is_the_chance_of_so_lopsided_a_split():
    assert compare((50, 1, 9, 0), (30, 0, 0, 0)).groups[0].p_value == pytest.approx((1 + 10) / 2**10)


def test_an_equally_good_model_rarely_fails_and_the_interval_covers():
    tables = np.random.default_rng(0).multinomial(60, [0.7, 0.1, 0.1, 0.1], size=(300, 2))
    comparisons = [compare(*groups, margin=0) for groups in tables]
    assert 0 < np.mean([each.verdict == "fail" for each in comparisons]) < 0.05
    assert 0.93 < np.mean([group.low <= 0 <= group.high for each in comparisons for group in each.groups]) < 0.99
