"""Networks from timm."""

from pathlib import Path
from typing import Any

import timm
from torch import nn

from unskew.errors import UnskewError, first_line
from unskew.runtime.preprocessing import Preprocessing
from unskew_training.backbones.backbone import Backbone, TargetLayer, Tower
from unskew_training.backbones.source import quietly


def load_timm(spec: str, side: int | None = None) -> tuple[Backbone, str]:
    """The pretrained network `timm:NAME` or `timm:FOLDER` without its classifier, and its name for a manifest.

    `side` replaces the input size that it was trained at.
    """
    library, _, location = spec.partition(":")
    if library != "timm" or not location:
        raise UnskewError(f"unknown backbone {spec!r}; write timm:NAME, as in timm:resnet50.a1_in1k, or timm:FOLDER")
    name, folder = spec, Path(location.removeprefix("local-dir:")).expanduser()
    if (folder / "config.json").is_file():
        name, location = f"timm:{folder.resolve().name}", f"local-dir:{folder}"
    try:
        with quietly():
            network: Any = timm.create_model(location, pretrained=True, num_classes=0)
            if side and network.pretrained_cfg.get("fixed_input_size"):
                network = timm.create_model(location, pretrained=True, num_classes=0, img_size=side)
    except Exception as error:  # An unknown name, a failed download and a foreign checkpoint share no type.
        raise UnskewError(f"{spec}: cannot load it: {first_line(error)}") from error
    return timm_backbone(network, side), name


def timm_backbone(network: Any, side: int | None = None) -> Backbone:
    """For a network made with `num_classes=0`, which outputs its embedding. Images are always centre-cropped."""
    config = timm.data.resolve_model_data_config(network) | {"crop_mode": "center"}
    side = side or config["input_size"][-1]
    config |= {"input_size": (3, side, side), "crop_pct": min(config["crop_pct"], 1)}
    preprocessing = Preprocessing(
        width=side,
        height=side,
        mode="crop",
        short_side=int(side / config["crop_pct"]),
        crop_rounding="even",
        resample=config["interpolation"],
        mean=config["mean"],
        std=config["std"],
    )
    tower = Tower(network, lambda model, pixels: model(pixels))
    return Backbone(tower, preprocessing, timm.data.create_transform(**config), 1.0, timm_target_layer(network))


def timm_target_layer(network: Any, prefix: str = "") -> TargetLayer | None:
    """The target layer of a timm ViT or convolutional network; None for one that keeps its maps in another layout."""
    if hasattr(network, "num_prefix_tokens") and hasattr(network, "blocks"):
        pooled = getattr(network, "attn_pool", None) is not None
        path = "attn_pool" if pooled else f"blocks.{len(network.blocks) - 1}"
        return TargetLayer(prefix + path, network.num_prefix_tokens)
    if getattr(network, "output_fmt", "NCHW") != "NCHW":
        return None
    paths = [path for path in ("global_pool", "head") if isinstance(getattr(network, path, None), nn.Module)]
    return TargetLayer(prefix + paths[0], None) if paths else None
