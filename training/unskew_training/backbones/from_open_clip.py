"""Any architecture and tag that open_clip knows, or a checkpoint of one."""

from dataclasses import asdict
from difflib import get_close_matches
from pickle import UnpicklingError
from typing import Any

import open_clip
from open_clip.modified_resnet import ModifiedResNet
from open_clip.timm_model import TimmModel
from open_clip.transform import PreprocessCfg
from open_clip.transformer import QuickGELU, VisionTransformer

from unskew.errors import UnskewError, listed
from unskew.runtime.preprocessing import Preprocessing
from unskew.runtime.tokenizer import TokenizerSettings
from unskew.support.notices import warn
from unskew_training.backbones.backbone import Backbone, TargetLayer, TextSide, Tower, preview_side, shrunk
from unskew_training.backbones.from_timm import timm_target_layer
from unskew_training.backbones.source import Source
from unskew_training.backbones.tokenizer_conversion import from_open_clip

_PIXEL_SETTINGS = ("mean", "std", "interpolation", "resize_mode")


def load(source: Source) -> Backbone:
    model, transform = _create(source)
    if source.is_checkpoint and not open_clip.list_pretrained_tags_by_model(source.location):
        advice = "if it was trained with others, write open_clip:FOLDER"
        warn(f"{source.name}: taking open_clip's default mean, deviation and resizing; {advice}.")
    tokenizer = open_clip.get_tokenizer(source.location)
    return Backbone(
        image=Tower(model, lambda model, pixels: model.encode_image(pixels)),
        preprocessing=_preprocessing(source, model.visual.preprocess_cfg),
        reference_pixels=transform,
        logit_scale=float(model.logit_scale.detach().exp()),
        target_layer=_target_layer(model.visual),
        text=TextSide(
            Tower(model, lambda model, tokens: model.encode_text(tokens)),
            from_open_clip(tokenizer),
            TokenizerSettings(length=tokenizer.context_length, pad_id=tokenizer.pad_token_id or 0, repair_text=True),
            tokenizer,
        ),
        preview=(lambda: _preview(source, model.visual)) if isinstance(model.visual, VisionTransformer) else None,
    )


def _published(architecture: str, tag: str) -> dict[str, Any]:
    """What open_clip keeps on a tag, and neither in its weights nor in the architecture. With no tag, the defaults."""
    pixels = {f"image_{name}": asdict(PreprocessCfg())[name] for name in _PIXEL_SETTINGS}
    settings = open_clip.get_pretrained_cfg(architecture, tag) if tag else {}
    pixels |= {f"image_{name}": settings[name] for name in _PIXEL_SETTINGS if name in settings}
    # Under the bare architecture's name, open_clip only warns that OpenAI's weights need QuickGELU, and uses GELU.
    quick_gelu = settings.get("quick_gelu") or open_clip.get_model_config(architecture).get("quick_gelu")
    return pixels | {"force_quick_gelu": bool(quick_gelu)}


def _settings(source: Source) -> dict[str, Any]:
    """The keywords that make the model as it was trained. A folder and a repository bring their own."""
    if source.weights is None:
        return {}
    tags = open_clip.list_pretrained_tags_by_model(source.location)
    if tag := _tag(source):
        if not open_clip.get_pretrained_cfg(source.location, tag):
            cause = "is not a tag" if source.like else "is neither a file nor a tag"
            raise UnskewError(f"{source.name}: {tag!r} {cause}; the tags are {listed(tags) or 'none'}")
        return _published(source.location, tag)
    own = _published(source.location, "")
    first, *others = [_published(source.location, tag) for tag in tags] or [own]
    if any(other != first for other in others) or first["force_quick_gelu"] != own["force_quick_gelu"]:
        raise UnskewError(
            f"{source.name}: a checkpoint says neither its activation nor how its images are prepared, and models of "
            f"this architecture differ in that; name the tag that it was trained like, as in {source.name}@TAG, or "
            f"write open_clip:FOLDER with an open_clip_config.json. The tags are {listed(tags)}"
        )
    return first


def _tag(source: Source) -> str | None:
    return source.like if source.is_checkpoint else source.weights


def _check_activation(source: Source, model: Any) -> None:
    """Export compares its graphs with `model`, so a wrong activation would pass. This asks the layers and the tag."""
    tag = _tag(source)
    is_needed = tag and open_clip.get_pretrained_cfg(source.location, tag).get("quick_gelu")
    if is_needed and not any(isinstance(layer, QuickGELU) for layer in model.modules()):
        raise UnskewError(f"{source.name}: {tag!r} was trained with QuickGELU, but open_clip built it without")


def _preview(source: Source, visual: VisionTransformer) -> Tower:
    side = preview_side(visual.image_size[0], visual.patch_size[0])
    return Tower(_create(source, side)[0], lambda model, pixels: model.encode_image(shrunk(pixels, side)))


def _create(source: Source, side: int | None = None) -> tuple[Any, Any]:
    if source.weights and source.location not in open_clip.list_models():
        near = get_close_matches(source.location, open_clip.list_models(), n=1)
        advice = f"did you mean {near[0]!r}?" if near else "see open_clip.list_models()"
        raise UnskewError(f"{source.name}: open_clip has no architecture {source.location!r}; {advice}")
    settings = _settings(source)
    try:
        model, transform = open_clip.create_model_from_pretrained(
            source.location, source.weights, force_image_size=side, **settings
        )
    except (UnpicklingError, RuntimeError) as error:
        # torch's own advice is to let the file run its code.
        if "weights_only" in str(error):
            raise UnskewError(f"{source.name}: it holds code as well as weights; save its state_dict alone") from error
        if "loading state_dict" in str(error):
            raise UnskewError(f"{source.name}: not a checkpoint of this architecture") from error
        raise
    _check_activation(source, model)
    return model, transform


def _preprocessing(source: Source, settings: dict[str, Any]) -> Preprocessing:
    size = settings["size"]
    height, width = (size, size) if isinstance(size, int) else size
    mode = {"squash": "squash", "shortest": "crop"}.get(settings["resize_mode"])
    if mode is None or (mode == "crop" and width != height):
        raise UnskewError(f"{source.name}: resize mode {settings['resize_mode']!r} at {width}x{height} is unsupported")
    return Preprocessing.model_validate(
        {
            "width": width,
            "height": height,
            "mode": mode,
            "short_side": width if mode == "crop" else None,
            "crop_rounding": "even",
            "resample": "bilinear" if settings["interpolation"] == "bilinear" else "bicubic",
            "mean": settings["mean"],
            "std": settings["std"],
        }
    )


def _target_layer(visual: Any) -> TargetLayer | None:
    if isinstance(visual, ModifiedResNet):
        return TargetLayer("visual.attnpool", None)
    if isinstance(visual, TimmModel):
        return timm_target_layer(visual.trunk, "visual.trunk.")
    return TargetLayer(f"visual.transformer.resblocks.{len(visual.transformer.resblocks) - 1}", 1)
