"""Any architecture and tag that open_clip knows, or a checkpoint of one."""

from dataclasses import asdict
from difflib import get_close_matches
from pickle import UnpicklingError
from typing import Any

import open_clip
from open_clip.modified_resnet import ModifiedResNet
from open_clip.timm_model import TimmModel
from open_clip.transform import PreprocessCfg
from open_clip.transformer import VisionTransformer

from unskew.errors import UnskewError, listed
from unskew.runtime.preprocessing import Preprocessing
from unskew.runtime.tokenizing import Tokenizing
from unskew.support.notices import warn
from unskew_training.backbones.backbone import Backbone, Tap, TextSide, Tower, preview_side, shrunk
from unskew_training.backbones.from_timm import timm_tap
from unskew_training.backbones.source import Source
from unskew_training.backbones.tokenizer_conversion import from_open_clip

_PIXEL_SETTINGS = ("mean", "std", "interpolation", "resize_mode")


def load(source: Source) -> Backbone:
    model, transform = _create(source)
    tokenizer = open_clip.get_tokenizer(source.location)
    return Backbone(
        image=Tower(model, lambda model, pixels: model.encode_image(pixels)),
        preprocessing=_preprocessing(source, model.visual.preprocess_cfg),
        reference_pixels=transform,
        logit_scale=float(model.logit_scale.detach().exp()),
        tap=_tap(model.visual),
        text=TextSide(
            Tower(model, lambda model, tokens: model.encode_text(tokens)),
            from_open_clip(tokenizer),
            Tokenizing(length=tokenizer.context_length, pad_id=tokenizer.pad_token_id or 0, repair_text=True),
            tokenizer,
        ),
        preview=(lambda: _preview(source, model.visual)) if isinstance(model.visual, VisionTransformer) else None,
    )


def checkpoint_preprocessing(source: Source, size: tuple[int, int]) -> Preprocessing:
    return _preprocessing(source, _checkpoint_settings(source) | {"size": size})


def _checkpoint_settings(source: Source, *, announce: bool = True) -> dict[str, Any]:
    """How a checkpoint's pixels are prepared. Its file does not say: open_clip keeps that on the published tags."""
    usual = {name: asdict(PreprocessCfg())[name] for name in _PIXEL_SETTINGS}
    of_tag = {
        tag: {name: open_clip.get_pretrained_cfg(source.location, tag).get(name, usual[name]) for name in usual}
        for tag in open_clip.list_pretrained_tags_by_model(source.location)
    }
    if source.like:
        if source.like not in of_tag:
            raise UnskewError(f"{source.name}: {source.like!r} is not a tag; the tags are {listed(of_tag) or 'none'}")
        return of_tag[source.like]
    published = list(of_tag.values())
    if published and all(each == published[0] for each in published):
        return published[0]
    advice = f"name the tag that it was trained like, as in {source.name}@TAG"
    if published and usual not in published:
        raise UnskewError(f"{source.name}: the tags {listed(of_tag)} prepare images in different ways; {advice}")
    if announce:
        others = listed(tag for tag, settings in of_tag.items() if settings != usual)
        cause = f"{others} differ, so if need be {advice}" if others else "for others, write open_clip:FOLDER"
        warn(f"{source.name}: taking OpenAI's mean, deviation and resizing; {cause}.")
    return usual


def _preview(source: Source, visual: VisionTransformer) -> Tower:
    side = preview_side(visual.image_size[0], visual.patch_size[0])
    return Tower(_create(source, side)[0], lambda model, pixels: model.encode_image(shrunk(pixels, side)))


def _create(source: Source, side: int | None = None) -> tuple[Any, Any]:
    if source.weights and source.location not in open_clip.list_models():
        near = get_close_matches(source.location, open_clip.list_models(), n=1)
        advice = f"did you mean {near[0]!r}?" if near else "see open_clip.list_models()"
        raise UnskewError(f"{source.name}: open_clip has no architecture {source.location!r}; {advice}")
    settings = _checkpoint_settings(source, announce=side is None) if source.is_checkpoint else {}
    try:
        return open_clip.create_model_from_pretrained(
            source.location,
            source.weights,
            force_quick_gelu=_trained_with_quick_gelu(source),
            force_image_size=side,
            **{f"image_{name}": value for name, value in settings.items()},
        )
    except (UnpicklingError, RuntimeError) as error:
        # torch's own advice is to let the file run its code.
        if "weights_only" in str(error):
            raise UnskewError(f"{source.name}: it holds code as well as weights; save its state_dict alone") from error
        if "loading state_dict" in str(error):
            raise UnskewError(f"{source.name}: not a checkpoint of this architecture") from error
        raise


def _trained_with_quick_gelu(source: Source) -> bool:
    """OpenAI's weights need QuickGELU. Under the bare architecture's name open_clip only warns, and uses GELU."""
    if source.weights is None or source.is_checkpoint:
        return False
    settings = open_clip.get_pretrained_cfg(source.location, source.weights)
    if not settings:
        tags = listed(open_clip.list_pretrained_tags_by_model(source.location)) or "none"
        raise UnskewError(f"{source.name}: {source.weights!r} is neither a file nor a tag; the tags are {tags}")
    return bool(settings.get("quick_gelu"))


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


def _tap(visual: Any) -> Tap | None:
    if isinstance(visual, ModifiedResNet):
        return Tap("visual.attnpool", None)
    if isinstance(visual, TimmModel):
        return timm_tap(visual.trunk, "visual.trunk.")
    return Tap(f"visual.transformer.resblocks.{len(visual.transformer.resblocks) - 1}", 1)
