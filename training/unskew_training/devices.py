"""Where torch runs."""

import torch

from unskew.errors import UnskewError


def torch_device(asked: str) -> str:
    if asked == "cuda" and not torch.cuda.is_available():
        raise UnskewError("CUDA is not available: torch sees no GPU; check the driver, or pass --device cpu")
    return "cuda" if asked != "cpu" and torch.cuda.is_available() else "cpu"
