"""What `fit` says of words that the encoder does not read."""

import pytest

from unskew.errors import LabelError
from unskew.task import Task
from unskew_training.export.library import exported_encoder
from unskew_training.fit.wording import check_wording


@pytest.fixture(scope="module")
def encoder(tiny_encoder):
    return exported_encoder(tiny_encoder, "fp32", fast=False)


def test_classes_with_the_same_tokens_are_refused_by_name(encoder):
    with pytest.raises(LabelError, match="the classes 'small', 'big' as the same tokens"):
        check_wording(
            Task(classes={"small": "egg \N{DOWNWARDS ARROW}", "cat": None, "big": "egg \N{UPWARDS ARROW}"}), encoder
        )


@pytest.mark.parametrize(
    ("classes", "is_foreign"),
    [
        (["кот", "собака"], True),
        (["ein Hund", "Kätzchen"], True),
        (["crêpe", "pancake"], False),
        (["dog", "cat"], False),
    ],
)
def test_another_language_draws_a_warning(encoder, caplog, classes, is_foreign):
    check_wording(Task(classes=classes), encoder)
    assert ("reads English" in caplog.text) == is_foreign
