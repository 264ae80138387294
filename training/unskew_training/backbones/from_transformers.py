"""CLIP and SigLIP models from transformers."""

from typing import Any

import torch
from PIL import Image
from transformers import AutoConfig, AutoImageProcessor, AutoModel, AutoTokenizer

from unskew.errors import UnskewError
from unskew.runtime.preprocessing import Preprocessing
from unskew.runtime.tokenizer import TokenizerSettings
from unskew_training.backbones.backbone import Backbone, TargetLayer, TextSide, Tower, preview_side, shrunk
from unskew_training.backbones.source import Source, reads_lower_case
from unskew_training.backbones.tokenizer_conversion import add_lower_casing, from_transformers, tells_case


def load(source: Source) -> Backbone:
    config = AutoConfig.from_pretrained(source.location, **source.loading)
    if config.model_type not in ("clip", "siglip"):
        raise UnskewError(f"{source.name}: a {config.model_type!r} model; the encoder must be a CLIP or a SigLIP")
    model, report = AutoModel.from_pretrained(
        source.location, dtype=torch.float32, output_loading_info=True, **source.loading
    )
    if report["missing_keys"]:
        raise UnskewError(f"{source.name}: the checkpoint lacks weights, such as {min(report['missing_keys'])}")
    processor = AutoImageProcessor.from_pretrained(source.location, **source.loading)
    last_block = f"vision_model.encoder.layers.{config.vision_config.num_hidden_layers - 1}"
    side = preview_side(config.vision_config.image_size, config.vision_config.patch_size)

    def preview(model: Any, pixels: torch.Tensor) -> torch.Tensor:
        return model.get_image_features(pixel_values=shrunk(pixels, side), interpolate_pos_encoding=True).pooler_output

    return Backbone(
        image=Tower(model, lambda model, pixels: model.get_image_features(pixel_values=pixels).pooler_output),
        preprocessing=_preprocessing(processor),
        reference_pixels=lambda image: processor(image, return_tensors="pt")["pixel_values"][0],
        logit_scale=float(model.logit_scale.detach().exp()),
        target_layer=TargetLayer("vision_model.head", 0)
        if config.model_type == "siglip"
        else TargetLayer(last_block, 1),
        text=_text_side(source, model),
        preview=lambda: Tower(model, preview),
    )


def _text_side(source: Source, model: Any) -> TextSide:
    tokenizer = AutoTokenizer.from_pretrained(source.location, **source.loading)
    length, lower_case = model.config.text_config.max_position_embeddings, reads_lower_case(source)
    converted = from_transformers(tokenizer)
    if added_lower_casing := lower_case and tells_case(converted):
        add_lower_casing(converted)

    def reference_tokens(texts: list[str]) -> torch.Tensor:
        # Lowered here and not by the tokenizer, so that the export's check sees one that keeps capitals.
        texts = [text.lower() for text in texts] if lower_case else texts
        return tokenizer(texts, padding="max_length", max_length=length, return_tensors="pt")["input_ids"]

    tower = Tower(model, lambda model, tokens: model.get_text_features(input_ids=tokens).pooler_output)
    tokenizing = TokenizerSettings(length=length, pad_id=tokenizer.pad_token_id)
    return TextSide(tower, converted, tokenizing, reference_tokens, added_lower_casing)


def _preprocessing(processor: Any) -> Preprocessing:
    short_side = processor.size.get("shortest_edge")
    size = processor.crop_size if short_side else processor.size
    return Preprocessing.model_validate(
        {
            "width": size["width"],
            "height": size["height"],
            "mode": "crop" if short_side else "squash",
            "short_side": short_side,
            "resample": Image.Resampling(processor.resample).name.lower(),
            "mean": processor.image_mean,
            "std": processor.image_std,
        }
    )
