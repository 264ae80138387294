"""How many GPUs there are to spread workers over, found without starting CUDA."""

import os
from importlib import metadata

from bentoml._internal.resource import NvidiaGpuResource

from unskew.support.parallel import cpu_count, feeders_for


def gpu_count(device: str) -> int:
    if device == "cpu" or not any(metadata.distributions(name="onnxruntime-gpu")):
        return 0
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return sum(name.strip() not in ("", "-1") for name in visible.split(","))
    return len(NvidiaGpuResource.from_system())


def default_workers(gpus: int) -> int:
    """On a CPU, one uses all cores. A GPU takes more images than one process can receive and decode."""
    return gpus * feeders_for(cpu_count() // gpus) if gpus else 1


def gpu_of_worker(worker_index: int, gpus: int) -> int:
    """BentoML counts workers from 1, and gives a replacement the number of the one that died."""
    return (worker_index - 1) % max(gpus, 1)
