"""The seam between what is computed and the runtime that computes it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from unskew.support.arrays import Array


class Graph(Protocol):
    """A graph that is loaded on a device. Threads may share it."""

    def run(self, outputs: Sequence[str], inputs: Mapping[str, Array]) -> list[Array]: ...


class Runtime(Protocol):
    """Each runtime is a module of this package."""

    def cuda_is_installed(self) -> bool: ...

    def cpu_graph(self, file: Path, threads: int, *, fold_constants: bool = True) -> Graph: ...

    def cuda_graph(self, file: Path, gpu: int, shapes: Sequence[tuple[int, ...]]) -> Graph:
        """`shapes` lists what the input `pixels` will be, smallest first. Raises `NoCudaError`."""


def runtime() -> Runtime:
    # Imported late: reading a bundle needs no runtime, and a missing one is named where it is first used.
    from unskew.runtime import onnx_runtime

    return onnx_runtime
