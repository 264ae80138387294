"""The shares of the classes among the unlabelled images, where the user knows them."""

import math
from collections.abc import Mapping

import numpy as np

from unskew.errors import ArgumentError, listed
from unskew.support.arrays import Array
from unskew.support.names import fold
from unskew.task import Task


def class_shares(mix: str | Mapping[str, float], task: Task) -> Array:
    """From `even`, `a=3,b=1` or a mapping to shares that sum to 1, in the task's order."""
    if isinstance(mix, str) and fold(mix) == "even":
        return np.full(len(task.labels), 1 / len(task.labels))
    ids, weights = task.label_lookup(), {}
    for name, weight in _typed_pairs(mix) if isinstance(mix, str) else mix.items():
        label = ids.get(fold(str(name)))
        if label is None:
            raise ArgumentError("class_mix", f"there is no class {name!r}; the classes are {listed(task.labels)}")
        if label in weights:
            raise ArgumentError("class_mix", f"{label!r} is given twice")
        weights[label] = _weight(label, weight)
    if missing := [label for label in task.labels if label not in weights]:
        raise ArgumentError("class_mix", f"give a share for {listed(missing)} too; 0 means that there is none")
    if not any(weights.values()):
        raise ArgumentError("class_mix", "every share is 0")
    return np.array([weights[label] for label in task.labels]) / sum(weights.values())


def _typed_pairs(text: str) -> list[tuple[str, str]]:
    """A class's name may hold commas, so each pair is read from its equals sign."""
    first, *rest = text.rstrip(", ").split("=")
    if not rest:
        raise ArgumentError("class_mix", "write `even`, or each class's share, as in a=3,b=1")
    weights, _, names = zip(*(part.partition(",") for part in rest), strict=True)
    if names[-1]:
        raise ArgumentError("class_mix", f"{rest[-1]!r} is not a share; write decimals with a point, as in a=0.7,b=0.3")
    return list(zip([first, *names], weights, strict=False))


def _weight(label: str, given: object) -> float:
    try:
        weight = float(str(given).strip().removesuffix("%"))
    except ValueError:
        weight = math.nan
    if not 0 <= weight < math.inf:
        raise ArgumentError("class_mix", f"the share of {label!r} must be a number from 0 up, not {given!r}")
    return weight
