import numpy as np
import pytest

from unskew.errors import UnskewError
from unskew.offsets import ClassOffsets
from unskew.task_sources import task_of
from unskew_training.fit.inputs import class_shares

pool_offsets = ClassOffsets().estimate


def clusters(sizes, error, seed=0):
    """Logits in which each class stands clearly apart, with the first class's raised by `error`."""
    targets = np.repeat(np.arange(len(sizes)), sizes)
    logits = 3 * np.eye(len(sizes))[targets] + np.random.default_rng(seed).normal(0, 0.6, (len(targets), len(sizes)))
    logits[:, 0] += error
    return logits, targets


def worst_class(offsets, error):
    logits, targets = clusters([500] * len(offsets), error, seed=1)
    return (np.bincount(targets, (logits + offsets).argmax(axis=1) == targets) / 500).min()


@pytest.mark.parametrize("sizes", [(100, 100), (160, 40), (40, 160), (120, 80, 50, 30)])
def test_a_misplaced_boundary_is_mended_whatever_the_mix(sizes):
    assert worst_class(np.zeros(len(sizes)), 3) < 0.6
    assert worst_class(pool_offsets(clusters(sizes, 3)[0]), 3) > 0.95


@pytest.mark.parametrize("sizes", [(190, 10), (200, 0), (100, 100, 0), (1, 0)])
def test_a_good_head_is_kept_on_a_lopsided_pool(sizes):
    assert worst_class(pool_offsets(clusters(sizes, 0)[0]), 0) > 0.97


def test_a_known_mix_places_a_boundary_that_the_images_do_not_show():
    logits = np.column_stack([np.random.default_rng(0).normal(6, 2, 1000), np.zeros(1000)])
    shares = [np.mean((logits + pool_offsets(logits, mix)).argmax(axis=1)) for mix in (None, np.array([0.7, 0.3]))]
    assert shares[0] < 0.1
    assert shares[1] == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize("mix", ["a=3,b, c=1", " A = 75%, B, C = 25% ,", {"a": 0.75, "b, c": 0.25}])
def test_a_mix_reads_the_same_however_it_is_typed(mix):
    assert class_shares(mix, task_of(["a", "b, c"], "")).tolist() == [0.75, 0.25]


@pytest.mark.parametrize("mix", ["a=3", "a=1,b=-1", "a=0,b=0", "a=1,d=1", "a=0,7,b=0,3", "a=1,a=2,b=1", "mostly a"])
def test_a_doubtful_mix_is_refused(mix):
    with pytest.raises(UnskewError, match="class_mix"):
        class_shares(mix, task_of(["a", "b"], ""))
