"""Which runtime runs an image graph on the CPU."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import cast, get_args

from numpy._core._multiarray_umath import __cpu_features__

from unskew.errors import ArgumentError
from unskew.support.public import RUNTIME_VARIABLE, RuntimeName

# Below this, OpenVINO's start-up and its cost for each call outweigh its products.
_LEAST_BYTES_FOR_OPENVINO = 2**24


def asked_runtime(given: str = "auto") -> RuntimeName:
    """`auto` gives way to the variable."""
    name = (given if given != "auto" else os.environ.get(RUNTIME_VARIABLE) or given).strip().lower()
    if name not in get_args(RuntimeName):
        raise ArgumentError("runtime", f"should be auto, onnxruntime or openvino, not {name!r}")
    return cast(RuntimeName, name)


def openvino_is_quicker(fixed_scales: Path | None) -> bool:
    """For an int8 graph that has this form beside it, or none."""
    if not (fixed_scales and __cpu_features__.get("AVX512VNNI") and find_spec("openvino")):
        return False
    return sum(file.stat().st_size for file in fixed_scales.parent.iterdir()) >= _LEAST_BYTES_FOR_OPENVINO
