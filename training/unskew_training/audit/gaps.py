"""Whether some images of a class are wrong more often than the rest of it."""

import numpy as np
from scipy.special import rel_entr

from unskew.evaluation.metrics import wilson
from unskew.support.arrays import Array
from unskew_training.audit.findings import HeldOut

# In standard errors: one time in twenty, by chance.
_LEAST_EVIDENCE = 1.65
# On very many images any gap is certain, so it must also be of some size: in accuracy, or as a ratio of errors.
_LEAST_GAP, _LEAST_RATIO = 0.05, 2


def excess(errors: Array, count: Array | int, all_errors: int, total: int) -> Array:
    """In standard errors, how far `errors` among `count` images exceed their share of `all_errors` among `total`.

    It is the likelihood-ratio test, since a z-test takes three errors in a tiny group for overwhelming evidence.
    """
    rate, rest, other_errors = all_errors / max(total, 1), total - count, all_errors - errors
    cells = (
        (errors, count * rate),
        (count - errors, count * (1 - rate)),
        (other_errors, rest * rate),
        (rest - other_errors, rest * (1 - rate)),
    )
    return np.sign(errors - count * rate) * np.sqrt(2 * np.maximum(sum(rel_entr(*cell) for cell in cells), 0))


def held_out_gap(inside: Array, outside: Array) -> HeldOut | None:
    """Each argument says which images were wrong. None of the images may have helped to choose the finding."""
    if not (len(inside) and len(outside)):
        return None
    low, high = wilson(int((~inside).sum()), len(inside))
    gap = inside.mean() - outside.mean()
    evidence = excess(inside.sum(), len(inside), inside.sum() + outside.sum(), len(inside) + len(outside))
    is_large = gap >= _LEAST_GAP or inside.mean() >= _LEAST_RATIO * outside.mean()
    is_real = bool(evidence >= _LEAST_EVIDENCE and is_large)
    return HeldOut(count=len(inside), accuracy=1 - inside.mean(), low=low, high=high, gap=gap, is_real=is_real)
