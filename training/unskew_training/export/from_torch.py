"""Exporting a backbone's fp32 graphs, each checked against the source library from the raw image or sentence on."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass, NameFixPass
from safetensors.numpy import load_file, save_file
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel

from unskew.errors import UnskewError, first_line
from unskew.runtime.encoders import GRAPH_FILE, TOKENIZER_FILE, EncoderInfo
from unskew.runtime.tokenizer import SentenceTokenizer
from unskew.support.notices import notice, progress, warn
from unskew_training.backbones.backbone import Backbone, PixelEncoder, TextSide
from unskew_training.backbones.source import quietly
from unskew_training.export.checks import (
    CAPITALISED,
    MIN_COSINE,
    REFERENCE_FILE,
    SENTENCES,
    probe_image,
    sample_photos,
    save_checked,
)
from unskew_training.export.fp16 import store_weights_in_fp16
from unskew_training.export.graphs import OPSET, save_graph
from unskew_training.export.int8 import quantise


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
        outputs = ["embedding", "features"] if backbone.target_layer else ["embedding"]
        model = trace(encoder, {"pixels": torch.from_numpy(pixels[:2])}, outputs)
        save_checked(model, folder / "graphs/image.fp32", {"pixels": pixels}, "embedding", expected)

    steps = [export_image]
    if text := backbone.text:
        steps.append(lambda: _export_text(text, name, folder))
    if backbone.target_layer:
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
    encoder = PixelEncoder(replace(backbone, image=backbone.preview(), target_layer=None))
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


def trace(module: nn.Module, inputs: dict[str, Tensor], outputs: list[str], *, batched: bool = True) -> onnx.ModelProto:
    shapes = tuple({0: torch.export.Dim.DYNAMIC} for _ in inputs) if batched else None
    with quietly():
        program = torch.onnx.export(
            module, tuple(inputs.values()), dynamic_shapes=shapes, opset_version=OPSET, dynamo=True, verbose=False
        )
    assert program is not None
    graph = program.model.graph
    # Named here, not by the exporter, which lets an inner value keep a name that it gives to an output.
    for value, name in zip([*graph.inputs, *graph.outputs], [*inputs, *outputs], strict=True):
        value.name = name
    NameFixPass()(program.model)
    # The metadata holds stack traces, with this machine's paths.
    ClearMetadataAndDocStringPass()(program.model)
    return onnx_ir.to_proto(program.model)


def trace_heatmap(encoder: PixelEncoder, pixels: Tensor) -> onnx.ModelProto:
    """The graph (features, direction) -> `PixelEncoder.maps_and_gradients`.

    The whole tower is traced with its features swapped at the target layer. All ahead of it is then dead code, so
    the graph holds just the layers after it, forwards and backwards, whatever the architecture.
    """
    with torch.no_grad():
        embedding, features = encoder(pixels)
    # On channels-last maps, pooling's backward pass uses strides, which ONNX has no form for.
    features = features.contiguous()

    def maps(features: Tensor, direction: Tensor) -> tuple[Tensor, Tensor]:
        with encoder.at_features(lambda _: features):
            return encoder.maps_and_gradients(pixels, direction)

    encoder.requires_grad_(False)
    # The fused attention kernels' backward passes have no ONNX form.
    with sdpa_kernel(SDPBackend.MATH):
        traced = make_fx(maps, dict(torch._decomp.core_aten_decompositions()))(features, embedding)
    traced.graph.eliminate_dead_code()
    traced.recompile()
    return trace(traced, {"features": features, "direction": embedding}, ["activations", "gradients"], batched=False)


class _OneQueryAttention(nn.Module):
    """Attention pooling with one query, rearranged so that no token need be projected to a key or a value.

    It moves the query into the tokens' space and projects only their weighted mean: the same sum, a tenth the work.
    """

    def __init__(self, attention: nn.MultiheadAttention) -> None:
        super().__init__()
        self.attention = attention

    def forward(self, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Any:
        attention = self.attention
        if query.shape[1] != 1 or options:
            return attention(query, key, value, **options)
        heads = attention.num_heads
        query_weight, key_weight, value_weight = attention.in_proj_weight.unflatten(0, (3, heads, -1))
        query_bias, _, value_bias = attention.in_proj_bias.unflatten(0, (3, heads, 1, -1))
        # (batch, heads, 1, width). The keys' bias adds the same to every token's score, so the softmax drops it.
        probes = (query[:, None] @ query_weight.mT + query_bias) @ key_weight
        shares = torch.softmax(probes.squeeze(2) @ key.mT * attention.head_dim**-0.5, dim=-1)
        pooled = (shares @ value)[:, :, None] @ value_weight.mT + value_bias
        return attention.out_proj(pooled.flatten(1)[:, None]), None


def simplify_pooling(model: nn.Module) -> None:
    """Change the model in place, if it pools as SigLIP does."""
    for module in list(model.modules()):
        attention = getattr(module, "attention", None)
        if hasattr(module, "probe") and isinstance(attention, nn.MultiheadAttention) and attention.batch_first:
            module.attention = _OneQueryAttention(attention)
