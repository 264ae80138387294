"""Exporting a backbone's fp32 graphs, each checked against the source library from the raw image or sentence on."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file, save_file

from unskew.errors import UnskewError, first_line
from unskew.runtime.encoders import GRAPH_FILE, TOKENIZER_FILE, EncoderInfo
from unskew.runtime.tokenizing import SentenceTokenizer
from unskew.support.notices import notice, progress, warn
from unskew_training.backbones.backbone import Backbone, PixelEncoder, TextSide
from unskew_training.export.checks import MIN_COSINE, REFERENCE_FILE, save_checked
from unskew_training.export.fp16 import store_weights_in_fp16
from unskew_training.export.graphs import save_graph
from unskew_training.export.int8 import quantise
from unskew_training.export.pooling import simplify_pooling
from unskew_training.export.samples import CAPITALISED, SENTENCES, probe_image, sample_photos
from unskew_training.export.tracing import trace, trace_heatmap


def export_backbone(backbone: Backbone, name: str, revision: str, folder: Path) -> EncoderInfo:
    """Write `graphs/`, the tokenizer, and the samples that the other precisions are made and checked with."""
    folder.mkdir(parents=True, exist_ok=True)
    images = [probe_image(), *sample_photos(5, seed=1)]
    pixels = np.stack([backbone.preprocessing.load(image) for image in images])
    calibration = np.stack([backbone.preprocessing.load(image) for image in sample_photos(8, seed=0)])
    with torch.no_grad():
        expected = backbone.image(torch.stack([backbone.reference_pixels(image) for image in images])).numpy()
    save_file({"pixels": pixels, "embeddings": expected, "calibration": calibration}, folder / REFERENCE_FILE)
    simplify_pooling(backbone.image)
    encoder = PixelEncoder(backbone)

    def export_image() -> None:
        outputs = ["embedding", "features"] if backbone.tap else ["embedding"]
        model = trace(encoder, {"pixels": torch.from_numpy(pixels[:2])}, outputs)
        save_checked(model, folder / "graphs/image.fp32", {"pixels": pixels}, "embedding", expected)

    steps = [export_image]
    if text := backbone.text:
        steps.append(lambda: _export_text(text, name, folder))
    if backbone.tap:
        steps.append(lambda: _export_heatmap(encoder, name, torch.from_numpy(pixels), folder))
    else:
        notice(f"{name} has no layer that heatmaps can be read from, so its bundles cannot explain.")
    try:
        for step in progress(steps, "Exporting", len(steps), "graph"):
            step()
    except torch.onnx.OnnxExporterError as error:
        raise UnskewError(f"{name}: torch cannot export it: {first_line(error.__cause__ or error)}") from error
    return EncoderInfo(
        name=name,
        revision=revision,
        dimension=expected.shape[1],
        logit_scale=backbone.logit_scale,
        preprocessing=backbone.preprocessing,
        tokenizing=backbone.text and backbone.text.tokenizing,
    )


def export_preview(backbone: Backbone, name: str, reference_file: Path, folder: Path) -> None:
    """Write fast mode's first pass, in int8, checked against the torch model at the same reduced size."""
    if backbone.preview is None:
        raise UnskewError(f"{name}: --fast needs a ViT that takes smaller images, and this encoder is not one")
    encoder = PixelEncoder(replace(backbone, image=backbone.preview(), tap=None))
    reference = load_file(reference_file)
    pixels = torch.from_numpy(reference["pixels"])
    with torch.no_grad():
        (expected,) = encoder(pixels)
    simplify_pooling(encoder)
    with tempfile.TemporaryDirectory() as fp32:
        save_graph(trace(encoder, {"pixels": pixels[:2]}, ["embedding"]), Path(fp32))
        model = quantise(Path(fp32) / GRAPH_FILE, reference["calibration"])
    save_checked(model, folder, {"pixels": reference["pixels"]}, "embedding", expected.numpy())


def _export_text(text: TextSide, name: str, folder: Path) -> None:
    text.tokenizer.save(str(folder / TOKENIZER_FILE), pretty=False)
    tokenizer = SentenceTokenizer(folder / TOKENIZER_FILE, text.tokenizing)
    sentences = [sentence for sentence in SENTENCES if tokenizer.fits(sentence)] * 2
    tokens, reference = tokenizer(sentences), text.reference_tokens(sentences)
    if not np.array_equal(tokens, reference.numpy()):
        raise UnskewError("this encoder's tokenizer is unsupported: its converted form gives other token ids")
    with torch.no_grad():
        expected = text.tower(reference).numpy()
    model = store_weights_in_fp16(trace(text.tower, {"tokens": reference[:2]}, ["embedding"]))
    if text.added_lower_casing:
        # Sentences are cached under the graph's digest, which must then differ from that of an export without it.
        model.metadata_props.add(key="text", value="lower case")
    save_checked(model, folder / "graphs/text", {"tokens": tokens}, "embedding", expected)
    _check_capitals(text, tokenizer, name)


@torch.no_grad()
def _check_capitals(text: TextSide, tokenizer: SentenceTokenizer, name: str) -> None:
    """Ask the model itself, since a fault that the library's tokenizer shares passes every comparison with it."""
    typed, lowered = (
        text.tower(torch.from_numpy(tokenizer(each))) for each in (CAPITALISED, [each.lower() for each in CAPITALISED])
    )
    if (cosine := float(torch.cosine_similarity(typed, lowered).mean())) < MIN_COSINE:
        warn(
            f"{name}: capitals change what it reads (a cosine of {cosine:.2f} to the same words without them). "
            "If it was trained on lower case, write the task and labels so."
        )


def _export_heatmap(encoder: PixelEncoder, name: str, pixels: torch.Tensor, folder: Path) -> None:
    """Traced with one image and checked with another, which shows if the first was left in the graph."""
    graph = folder / "graphs/heatmap"
    with torch.no_grad():
        embedding, features = encoder(pixels[1:2])
    direction = torch.randn(embedding.shape, generator=torch.Generator().manual_seed(0))
    feeds = {"features": features.numpy(), "direction": direction.numpy()}
    try:
        _, gradients = encoder.maps_and_gradients(pixels[1:2], direction)
        save_checked(trace_heatmap(encoder, pixels[:1]), graph, feeds, "gradients", gradients.numpy())
    except (UnskewError, RuntimeError) as error:
        # An unusual last block should not cost the user the classifier too.
        shutil.rmtree(graph, ignore_errors=True)
        notice(f"{name}: its bundles cannot explain: {first_line(error.__cause__ or error)}")
