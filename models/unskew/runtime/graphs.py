"""The seam between what is computed and the runtime that computes it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from unskew.support.arrays import Array

if TYPE_CHECKING:
    from unskew.support.public import RuntimeName

# A few fixed shapes, because CUDA keeps memory and tuning for each shape that it has seen.
GPU_BATCH_SIZES = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64)


class Graph(Protocol):
    """A graph that is loaded on a device. Threads may share it."""

    def run(self, outputs: Sequence[str], inputs: Mapping[str, Array]) -> list[Array]: ...


class CpuRuntime(Protocol):
    """Each runtime is a module of this package."""

    def cpu_graph(self, file: Path, threads: int, *, callers: int = 1) -> Graph:
        """Each of `callers` runs at a time takes `threads` cores."""


class Runtime(CpuRuntime, Protocol):
    """The one that runs every graph, on every device."""

    def cpu_graph(self, file: Path, threads: int, *, callers: int = 1, fold_constants: bool = True) -> Graph: ...

    def cuda_is_installed(self) -> bool: ...

    def cuda_graph(self, file: Path, gpu: int, blank: Array) -> Graph:
        """It takes batches of any of `GPU_BATCH_SIZES` or fewer rows like `blank`. Raises `NoCudaError`."""


def runtime() -> Runtime:
    # Imported late: reading a bundle needs no runtime, and a missing one is named where it is first used.
    from unskew.runtime import onnx_runtime

    return onnx_runtime


def cpu_runtime(name: "RuntimeName") -> CpuRuntime:
    if name != "openvino":
        return runtime()
    from unskew.runtime import openvino_runtime

    return openvino_runtime


def padded_batch(batch: Array) -> Array:
    """With blank rows up to the next of the fixed batch sizes."""
    missing = next(size for size in GPU_BATCH_SIZES if size >= len(batch)) - len(batch)
    return np.concatenate([batch, np.zeros((missing, *batch.shape[1:]), batch.dtype)]) if missing else batch
