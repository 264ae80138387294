"""Quantising an image graph's linear layers to int8, with activation scales found per image at run time.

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

from unskew.runtime.onnx_runtime import CPU, ort
from unskew.support.arrays import Array
from unskew.support.parallel import cpu_count
from unskew_training.export.attention import fuse_attention
from unskew_training.export.graphs import RUNTIME_DOMAIN, Nodes, consumers, floats, options_of, set_nodes

# A layer that sees only the pooled vector costs next to nothing, and has no other tokens to average its error out.
_MIN_TOKENS = 4
# Scaling a faint token up any further would spend the 8 bits on GELU's negative lobe.
_MIN_TOKEN_PEAK = 2.0


@dataclass(frozen=True)
class _Linear:
    """output = source @ weight + bias, as computed by `nodes`."""

    nodes: list[onnx.NodeProto]
    source: str
    output: str
    weight: Array
    bias: Array


@dataclass(frozen=True)
class _Activity:
    """Per-channel statistics of a value over the calibration images."""

    mean: Array
    low: Array
    high: Array
    tokens: int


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
    fuse_attention(graph)
    constants = {tensor.name: tensor for tensor in graph.initializer}
    users = consumers(graph)
    by_source = defaultdict(list)
    for node in graph.node:
        if linear := _as_linear(node, constants, users):
            by_source[linear.source].append(linear)
    activity = _observe(fp32_graph, list(by_source), calibration)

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


def quantise_weights(weight: Array) -> tuple[Array, Array]:
    """Return int8 weights of shape (inputs, outputs) and a scale for each output.

    AVX2 multiplies two neighbouring inputs of up to 255 by their weights and adds them in 16 bits. That is safe
    while the two weights sum to at most 128, which costs about half a bit; the usual remedy of 7-bit weights costs one.
    """
    pairs = np.abs(weight[:-1:2] + weight[1::2]).max(axis=0, initial=0)
    scale = np.maximum(np.maximum(np.abs(weight).max(axis=0), pairs), 1e-12) / 127
    return np.round(weight / scale).astype(np.int8), floats(scale)


def _as_linear(
    node: onnx.NodeProto, constants: dict[str, onnx.TensorProto], users: dict[str, list[onnx.NodeProto]]
) -> _Linear | None:
    if node.op_type not in ("MatMul", "Gemm") or node.input[1] not in constants or node.input[0] in constants:
        return None
    weight = numpy_helper.to_array(constants[node.input[1]])
    options = options_of(node)
    if weight.ndim != 2 or options.get("transA") or options.get("alpha", 1) != 1 or options.get("beta", 1) != 1:
        return None
    weight = weight.T if options.get("transB") else weight
    nodes, bias = [node], node.input[2] if len(node.input) > 2 else None
    followers = users[node.output[0]]
    if bias is None and len(followers) == 1 and followers[0].op_type == "Add":
        addend = followers[0].input[1]
        if addend in constants and list(constants[addend].dims) == [weight.shape[1]]:
            nodes, bias = [node, followers[0]], addend
    if bias is not None and bias not in constants:
        return None
    values = numpy_helper.to_array(constants[bias]) if bias else np.zeros(weight.shape[1], np.float32)
    return _Linear(nodes, node.input[0], nodes[-1].output[0], weight, values)


def _observe(fp32_graph: Path, names: list[str], calibration: Array) -> dict[str, _Activity]:
    if not names:
        return {}
    model = onnx.load(fp32_graph, load_external_data=False)
    exposed = {output.name for output in model.graph.output}
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names if name not in exposed)
    options = ort.SessionOptions()
    options.intra_op_num_threads = cpu_count()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(fp32_graph.parent))
    session = ort.InferenceSession(model.SerializeToString(), options, [CPU])
    seen = defaultdict(list)
    for pixels in calibration:
        for name, value in zip(names, session.run(names, {"pixels": pixels[None]}), strict=True):
            tokens = value.reshape(-1, value.shape[-1])
            seen[name].append(_Activity(tokens.mean(0), tokens.min(0), tokens.max(0), len(tokens)))
    return {
        name: _Activity(
            np.mean([each.mean for each in images], axis=0),
            np.min([each.low for each in images], axis=0),
            np.max([each.high for each in images], axis=0),
            images[0].tokens,
        )
        for name, images in seen.items()
    }


def _smooth_norm(
    built: Nodes, norm: onnx.NodeProto, constants: dict[str, onnx.TensorProto], layers: list[_Linear], seen: _Activity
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


def _level_tokens(built: Nodes, source: str, seen: _Activity) -> _Feed:
    is_rectified = seen.high.max() > -4 * seen.low.min()
    if not is_rectified:
        return _Feed(source)
    peaks = built.add("Max", built.add("ReduceMax", source, np.array([-1])), floats(_MIN_TOKEN_PEAK))
    return _Feed(built.add("Mul", source, built.add("Reciprocal", peaks)), token_peaks=peaks)


def _add_quantised(built: Nodes, layer: _Linear, feed: _Feed, seen: _Activity) -> None:
    weight, scale = quantise_weights(layer.weight * np.reshape(feed.spread, (-1, 1)))
    # The bias takes up the shift, and what rounding the weights does to the mean input.
    rounded_mean = ((seen.mean - feed.shift) / feed.spread) @ (weight * scale)
    bias = floats(layer.bias + seen.mean @ layer.weight - rounded_mean)
    multiply = partial(built.add, "DynamicQuantizeMatMul", feed.name, weight, scale, domain=RUNTIME_DOMAIN)
    if feed.token_peaks is None:
        multiply("", bias, output=layer.output)
    else:
        built.add("Add", built.add("Mul", multiply(), feed.token_peaks), bias, output=layer.output)
