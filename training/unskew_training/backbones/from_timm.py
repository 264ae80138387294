"""Networks from timm."""

from typing import Any

from torch import nn

from unskew_training.backbones.backbone import Tap


def timm_tap(network: Any, prefix: str = "") -> Tap | None:
    """The tap of a timm ViT or convolutional network; None for one that keeps its maps in another layout."""
    if hasattr(network, "num_prefix_tokens") and hasattr(network, "blocks"):
        pooled = getattr(network, "attn_pool", None) is not None
        path = "attn_pool" if pooled else f"blocks.{len(network.blocks) - 1}"
        return Tap(prefix + path, network.num_prefix_tokens)
    if getattr(network, "output_fmt", "NCHW") != "NCHW":
        return None
    paths = [path for path in ("global_pool", "head") if isinstance(getattr(network, path, None), nn.Module)]
    return Tap(prefix + paths[0], None) if paths else None
