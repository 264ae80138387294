"""CLIP and SigLIP models from transformers."""

from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from transformers import AutoConfig, AutoImageProcessor, AutoModel, AutoTokenizer

from unskew.errors import UnskewError
from unskew.runtime.preprocessing import Preprocessing
from unskew.runtime.tokenizing import Tokenizing
from unskew_training.backbones.backbone import Backbone, Tap, TextSide, Tower, preview_side, shrunk
from unskew_training.backbones.source import Source
from unskew_training.backbones.tokenizer_conversion import from_transformers


def quieten() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def load(source: Source) -> Backbone:
    quieten()
    pinned: dict[str, Any] = {} if Path(source.location).is_dir() else {"revision": source.revision}
    config = AutoConfig.from_pretrained(source.location, **pinned)
    if config.model_type not in ("clip", "siglip"):
        raise UnskewError(f"{source.name}: a {config.model_type!r} model; the encoder must be a CLIP or a SigLIP")
    model, report = AutoModel.from_pretrained(source.location, dtype=torch.float32, output_loading_info=True, **pinned)
    if report["missing_keys"]:
        raise UnskewError(f"{source.name}: the checkpoint lacks weights, such as {min(report['missing_keys'])}")
    processor = AutoImageProcessor.from_pretrained(source.location, **pinned)
    tokenizer = AutoTokenizer.from_pretrained(source.location, **pinned)
    length = config.text_config.max_position_embeddings
    last_block = f"vision_model.encoder.layers.{config.vision_config.num_hidden_layers - 1}"
    side = preview_side(config.vision_config.image_size, config.vision_config.patch_size)

    def preview(model: Any, pixels: torch.Tensor) -> torch.Tensor:
        return model.get_image_features(pixel_values=shrunk(pixels, side), interpolate_pos_encoding=True).pooler_output

    return Backbone(
        image=Tower(model, lambda model, pixels: model.get_image_features(pixel_values=pixels).pooler_output),
        preprocessing=_preprocessing(processor),
        reference_pixels=lambda image: processor(image, return_tensors="pt")["pixel_values"][0],
        logit_scale=float(model.logit_scale.detach().exp()),
        tap=Tap("vision_model.head", 0) if config.model_type == "siglip" else Tap(last_block, 1),
        text=TextSide(
            Tower(model, lambda model, tokens: model.get_text_features(input_ids=tokens).pooler_output),
            from_transformers(tokenizer),
            Tokenizing(length=length, pad_id=tokenizer.pad_token_id),
            lambda texts: tokenizer(texts, padding="max_length", max_length=length, return_tensors="pt")["input_ids"],
        ),
        preview=lambda: Tower(model, preview),
    )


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
