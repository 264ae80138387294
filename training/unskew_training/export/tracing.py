"""Tracing torch modules into ONNX graphs."""

import onnx
import onnx_ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass, NameFixPass
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel

from unskew_training.backbones.backbone import PixelEncoder
from unskew_training.backbones.foreign import quietly

# The first with a fused Attention operator.
_OPSET = 23


def trace(module: nn.Module, inputs: dict[str, Tensor], outputs: list[str], *, batched: bool = True) -> onnx.ModelProto:
    shapes = tuple({0: torch.export.Dim.DYNAMIC} for _ in inputs) if batched else None
    with quietly():
        program = torch.onnx.export(
            module, tuple(inputs.values()), dynamic_shapes=shapes, opset_version=_OPSET, dynamo=True, verbose=False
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

    The whole tower is traced with its features swapped at the tap. All ahead of the tap is then dead code, so the
    graph holds just the layers after it, forwards and backwards, whatever the architecture.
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
