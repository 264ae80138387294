"""How many GPUs there are to spread workers over, found without starting CUDA."""

import os
from importlib import metadata

from bentoml._internal.resource import NvidiaGpuResource


def gpu_count(device: str) -> int:
    if device == "cpu" or not any(metadata.distributions(name="onnxruntime-gpu")):
        return 0
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return sum(name.strip() not in ("", "-1") for name in visible.split(","))
    return len(NvidiaGpuResource.from_system())


def gpu_of_worker(worker_index: int, gpus: int) -> int:
    """BentoML counts workers from 1, and gives a replacement the number of the one that died."""
    return (worker_index - 1) % max(gpus, 1)
