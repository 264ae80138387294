"""Quantising a graph's linear layers to int8, with activation scales that are found at run time or fixed at export.

Three things keep it close to fp32, where plain dynamic quantisation is not:
- after a layer norm, channels are centred and evened out, and the change is folded into the norm (SmoothQuant);
- after a GELU, each token is scaled by its own peak, so a few huge tokens do not flatten the rest;
- weights are scaled so that the 16-bit sums of processors without VNNI cannot saturate.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image

from unskew.support.arrays import Array
from unskew_training.export.fp16 import widen_weights
from unskew_training.export.graphs import (
    RUNTIME_DOMAIN,
    ActivationStats,
    Linear,
    Nodes,
    as_linear,
    consumers,
    floats,
    fuse_attention,
    keep_only,
    observe,
    options_of,
    rounded,
    set_nodes,
)

# A layer that sees only the pooled vector costs next to nothing, and has no other tokens to average its error out.
_MIN_TOKENS = 4
# Scaling a faint token up any further would spend the 8 bits on GELU's negative lobe.
_MIN_TOKEN_PEAK = 2.0
_DYNAMIC = "DynamicQuantizeMatMul"
_RESHAPES = ("Reshape", "Transpose")
# Room for images beyond the calibration's. Clipping costs far more than a coarser step.
_MARGIN = 1.15
# How far the channels that leave attention are evened out: 0 is not at all, and 1 to the same reach.
_EVENING = 0.7


@dataclass(frozen=True)
class _ScaledInput:
    """`name` holds (source - shift) / spread, further divided by `token_peaks` if there are any."""

    name: str
    shift: Array | float = 0.0
    spread: Array | float = 1.0
    token_peaks: str | None = None


def quantise(fp32_graph: Path, calibration: Array) -> onnx.ModelProto:
    model = onnx.load(fp32_graph)
    graph = model.graph
    widen_weights(graph)
    fuse_attention(graph)
    constants = {tensor.name: tensor for tensor in graph.initializer}
    users = consumers(graph)
    by_source = defaultdict(list)
    for node in graph.node:
        if linear := as_linear(node, constants, users):
            by_source[linear.source].append(linear)
    activity = observe(fp32_graph, list(by_source), calibration)

    outputs = {output.name for output in graph.output}
    built = Nodes(graph, "int8/")
    replaced: set[str] = set()
    for node in graph.node:
        if node.output[0] not in replaced:
            built.nodes.append(node)
        for source in node.output:
            if source not in activity or activity[source].tokens < _MIN_TOKENS:
                continue
            layers = by_source[source]
            private = len(users[source]) == len(layers) and source not in outputs
            if private and node.op_type == "LayerNormalization" and sum(name in constants for name in node.input) == 2:
                feed = _smooth_norm(built, node, constants, layers, activity[source])
            else:
                feed = _level_tokens(built, source, activity[source])
            for layer in layers:
                _add_quantised(built, layer, feed, activity[source])
                replaced.update(old.output[0] for old in layer.nodes)
    set_nodes(graph, built.nodes)
    model.opset_import.append(helper.make_opsetid(RUNTIME_DOMAIN, 1))
    return model


def _smooth_norm(
    built: Nodes,
    norm: onnx.NodeProto,
    constants: dict[str, onnx.TensorProto],
    layers: list[Linear],
    seen: ActivationStats,
) -> _ScaledInput:
    weights = np.abs(np.concatenate([layer.weight for layer in layers], axis=1))
    weight_reach = (weights / (weights.max(axis=0) + 1e-12)).max(axis=1)
    reach = np.maximum(seen.high - seen.mean, seen.mean - seen.low)
    spread = np.sqrt((reach + 1e-5) / (weight_reach + 1e-5))
    gain, bias = (numpy_helper.to_array(constants[name]) for name in norm.input[1:])
    options = options_of(norm)
    built.nodes.pop()
    name = built.add(norm.op_type, norm.input[0], floats(gain / spread), floats((bias - seen.mean) / spread), **options)
    return _ScaledInput(name, seen.mean, spread)


def _level_tokens(built: Nodes, source: str, seen: ActivationStats) -> _ScaledInput:
    is_rectified = seen.high.max() > -4 * seen.low.min()
    if not is_rectified:
        return _ScaledInput(source)
    peaks = built.add("Max", built.add("ReduceMax", source, np.array([-1])), floats(_MIN_TOKEN_PEAK))
    return _ScaledInput(built.add("Mul", source, built.add("Reciprocal", peaks)), token_peaks=peaks)


def _add_quantised(built: Nodes, layer: Linear, feed: _ScaledInput, seen: ActivationStats) -> None:
    weight, scale, bias = rounded(layer, seen, feed.shift, feed.spread)
    multiply = partial(built.add, _DYNAMIC, feed.name, weight, scale, domain=RUNTIME_DOMAIN)
    if feed.token_peaks is None:
        multiply("", bias, output=layer.output)
    else:
        built.add("Add", built.add("Mul", multiply(), feed.token_peaks), bias, output=layer.output)


def with_fixed_scales(int8_graph: Path, calibration: Array) -> onnx.ModelProto:
    """An int8 image graph with most of its activation scales fixed, in the standard form that OpenVINO fuses.

    Fixed scales save a pass over each activation, and let queries meet keys in int8. Those after a GELU stay per
    token: fixing them too gains 6% in speed, and makes the error several times as large.
    """
    model = onnx.load(int8_graph)
    graph = model.graph
    makers = {name: node for node in graph.node for name in node.output}
    layers = [node for node in graph.node if node.op_type == _DYNAMIC]
    attentions = [node for node in graph.node if node.op_type == "Attention"]
    matched = {_origin(name, makers).output[0] for node in attentions for name in node.input[:2]}
    matched &= {node.output[0] for node in layers}
    seen = observe(int8_graph, sorted({node.input[0] for node in layers} | matched), calibration)
    constants = {tensor.name: tensor for tensor in graph.initializer}

    built, feeds = Nodes(graph, "static/"), dict[str, str]()
    for node in graph.node:
        if node.op_type == "Resize" and options_of(node).get("antialias"):
            _shrink_by_products(built, node, graph)
            continue
        if node.op_type != _DYNAMIC:
            built.nodes.append(node)
            continue
        source, output = node.input[0], node.output[0]
        weights: list[str | Array] = [*node.input[1:3], *node.input[4:]]
        if _origin(source, makers).op_type == "Attention" and len(weights) == 3:
            feed, weights = _evened(built, source, seen[source], _as_floats(node, constants))
        else:
            # Tokens that were scaled by their own peak cannot go past it.
            margin = 1 if makers[source].op_type == "Mul" and seen[source].high.max() <= 1.001 else _MARGIN
            low, high = seen[source].low.min(), seen[source].high.max()
            feed = feeds[source] = feeds.get(source) or _unsigned(built, source, margin * low, margin * high)
        result = built.add("MatMul", feed, built.add("DequantizeLinear", *weights[:2], axis=1))
        if weights[2:]:
            result = built.add("Add", result, weights[2])
        if output in matched:
            reach = _MARGIN * max(-seen[output].low.min(), seen[output].high.max())
            result = _through_int8(built, result, reach / 127, np.int8(0))
        built.add("Identity", result, output=output)
    set_nodes(graph, built.nodes)
    keep_only(model.opset_import, lambda opset: opset.domain != RUNTIME_DOMAIN)
    return model


def _origin(name: str, makers: dict[str, onnx.NodeProto]) -> onnx.NodeProto:
    """The node that computed a value, before it was only rearranged."""
    while (node := makers[name]).op_type in _RESHAPES and node.input[0] in makers:
        name = node.input[0]
    return node


def _shrink_by_products(built: Nodes, resize: onnx.NodeProto, graph: onnx.GraphProto) -> None:
    """OpenVINO reads an antialiased bicubic resize as another filter. Pillow has the right one."""
    shapes = {value.name: [side.dim_value for side in value.type.tensor_type.shape.dim] for value in graph.value_info}
    down, across = (
        floats(Image.fromarray(np.eye(old, dtype=np.float32)).resize((old, new), Image.Resampling.BICUBIC))
        for old, new in zip(shapes[resize.input[0]][2:], shapes[resize.output[0]][2:], strict=True)
    )
    built.add("MatMul", down, built.add("MatMul", resize.input[0], across.T), output=resize.output[0])


def _as_floats(node: onnx.NodeProto, constants: dict[str, onnx.TensorProto]) -> Linear:
    weight, scale, bias = (numpy_helper.to_array(constants[node.input[index]]) for index in (1, 2, 4))
    return Linear([node], node.input[0], node.output[0], weight * scale, bias)


def _evened(built: Nodes, source: str, seen: ActivationStats, layer: Linear) -> tuple[str, list[str | Array]]:
    """A few of these channels are ten times the rest, which would leave a plain image few steps."""
    reach = np.maximum(-seen.low, seen.high)
    spread = np.maximum(reach, np.median(reach) + 1e-6) ** _EVENING
    low, high = _MARGIN * (seen.low / spread).min(), _MARGIN * (seen.high / spread).max()
    feed = _unsigned(built, built.add("Mul", source, floats(1 / spread)), low, high)
    return feed, list(rounded(layer, seen, 0.0, spread))


def _unsigned(built: Nodes, source: str, low: float, high: float) -> str:
    low, high = min(low, 0), max(high, 1e-6)
    step = (high - low) / 254
    return _through_int8(built, source, step, np.uint8(np.ceil(-low / step)))


def _through_int8(built: Nodes, source: str, step: float, zero: np.integer) -> str:
    scaling = floats(step), np.asarray(zero)
    return built.add("DequantizeLinear", built.add("QuantizeLinear", source, *scaling), *scaling)
