"""Quantising a graph's linear layers to int8, with activation scales found for each input at run time.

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

from unskew.support.arrays import Array
from unskew_training.export.attention import fuse_attention
from unskew_training.export.fp16 import widen_weights
from unskew_training.export.graphs import RUNTIME_DOMAIN, Nodes, consumers, floats, options_of, set_nodes
from unskew_training.export.layers import Activity, Linear, as_linear, observe, rounded

# A layer that sees only the pooled vector costs next to nothing, and has no other tokens to average its error out.
_MIN_TOKENS = 4
# Scaling a faint token up any further would spend the 8 bits on GELU's negative lobe.
_MIN_TOKEN_PEAK = 2.0


@dataclass(frozen=True)
class _Feed:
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
    built: Nodes, norm: onnx.NodeProto, constants: dict[str, onnx.TensorProto], layers: list[Linear], seen: Activity
) -> _Feed:
    weights = np.abs(np.concatenate([layer.weight for layer in layers], axis=1))
    weight_reach = (weights / (weights.max(axis=0) + 1e-12)).max(axis=1)
    reach = np.maximum(seen.high - seen.mean, seen.mean - seen.low)
    spread = np.sqrt((reach + 1e-5) / (weight_reach + 1e-5))
    gain, bias = (numpy_helper.to_array(constants[name]) for name in norm.input[1:])
    options = options_of(norm)
    built.nodes.pop()
    name = built.add(norm.op_type, norm.input[0], floats(gain / spread), floats((bias - seen.mean) / spread), **options)
    return _Feed(name, seen.mean, spread)


def _level_tokens(built: Nodes, source: str, seen: Activity) -> _Feed:
    is_rectified = seen.high.max() > -4 * seen.low.min()
    if not is_rectified:
        return _Feed(source)
    peaks = built.add("Max", built.add("ReduceMax", source, np.array([-1])), floats(_MIN_TOKEN_PEAK))
    return _Feed(built.add("Mul", source, built.add("Reciprocal", peaks)), token_peaks=peaks)


def _add_quantised(built: Nodes, layer: Linear, feed: _Feed, seen: Activity) -> None:
    weight, scale, bias = rounded(layer, seen, feed.shift, feed.spread)
    multiply = partial(built.add, "DynamicQuantizeMatMul", feed.name, weight, scale, domain=RUNTIME_DOMAIN)
    if feed.token_peaks is None:
        multiply("", bias, output=layer.output)
    else:
        built.add("Add", built.add("Mul", multiply(), feed.token_peaks), bias, output=layer.output)
