"""What `bentoml serve` and `bentoml build` load at the root of a checkout, where nothing need be installed."""

import sys
from pathlib import Path

import bentoml

sys.path[:0] = [str(Path(__file__).parent / root) for root in ("models", "service")]

from unskew_service.bento.app import BuildArguments, Unskew  # noqa: E402

# The two runtimes overwrite each other, so the image gets just one of those that bentofile.yaml names.
_runtime = "gpu_runtime" if bentoml.use_arguments(BuildArguments).gpus else "cpu_runtime"
if _requirement := getattr(bentoml.use_arguments(), _runtime, None):
    Unskew.image = bentoml.images.Image().python_packages(_requirement)
