"""Editing and saving ONNX graphs, and their linear layers: finding them, watching their inputs, rounding them."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from unskew.runtime.encoders import GRAPH_FILE
from unskew.runtime.onnxruntime import CPU, ort
from unskew.support.arrays import Array
from unskew.support.files import sha256_of_folder
from unskew.support.parallel import cpu_count

# The first with a fused Attention operator.
OPSET = 23
WEIGHTS_FILE = "weights.bin"
RUNTIME_DOMAIN = "com.microsoft"
_SWAP_HEADS_AND_TOKENS = [0, 2, 1, 3]


class Nodes:
    """Collects new nodes and constants under a prefix, naming the values in between."""

    def __init__(self, graph: onnx.GraphProto, prefix: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._graph, self._prefix, self._count = graph, prefix, 0

    def add(self, operator: str, *inputs: str | Array, output: str | None = None, **attributes: Any) -> str:
        """Add a node and return its output's name. An array among the inputs becomes a constant."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        name = self._name()
        self.nodes.append(helper.make_node(operator, names, [output or name], name, **attributes))
        return output or name

    def _constant(self, value: Array) -> str:
        name = self._name()
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _name(self) -> str:
        self._count += 1
        return f"{self._prefix}{self._count}"


def floats(value: Any) -> Array:
    return np.asarray(value, dtype=np.float32)


def options_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def consumers(graph: onnx.GraphProto) -> dict[str, list[onnx.NodeProto]]:
    users = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            users[name].append(node)
    return users


def keep_only(entries: Any, wanted: Any) -> None:
    """Delete the entries of a protobuf list for which `wanted` is false, without copying the rest."""
    for index in reversed(range(len(entries))):
        if not wanted(entries[index]):
            del entries[index]


def set_nodes(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> None:
    """Give the graph these nodes, and drop the constants and shapes that they no longer use."""
    copies = [onnx.NodeProto.FromString(node.SerializeToString()) for node in nodes]
    del graph.node[:]
    graph.node.extend(copies)
    used = consumers(graph)
    keep_only(graph.initializer, lambda constant: constant.name in used)
    keep_only(graph.value_info, lambda value: value.name in used)


def save_variant(model: onnx.ModelProto, file: Path) -> None:
    """Write a variant beside its graph. The weights that both have are not stored twice."""
    base = onnx.load(file.with_name(GRAPH_FILE), load_external_data=False)
    stored = {tensor.name: tensor for tensor in base.graph.initializer}
    for tensor in model.graph.initializer:
        if tensor.name in stored and tensor.data_type == stored[tensor.name].data_type:
            tensor.CopyFrom(stored[tensor.name])
    file.write_bytes(model.SerializeToString())


def save_graph(model: onnx.ModelProto, folder: Path) -> str:
    """Write the graph with its weights beside it, so that baking a head never reads them. Returns a digest of both."""
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / GRAPH_FILE, save_as_external_data=True, location=WEIGHTS_FILE)
    return sha256_of_folder(folder)


def fuse_attention(graph: onnx.GraphProto) -> None:
    """Give the Attention operator its projections as they lie, not split into heads and transposed.

    The transposes added here undo the model's own, and the runtime drops both when it loads the graph.
    """
    shapes = {value.name: value.type.tensor_type.shape.dim for value in graph.value_info}
    built = Nodes(graph, "attention/")
    for node in graph.node:
        options = options_of(node)
        shape = shapes.get(node.input[0], []) if node.op_type == "Attention" else []
        if len(shape) != 4 or len(node.input) > 4 or options.get("is_causal") or not shape[1].dim_value:
            built.nodes.append(node)
            continue
        heads = shape[1].dim_value
        joined = [
            built.add("Reshape", built.add("Transpose", name, perm=_SWAP_HEADS_AND_TOKENS), np.array([0, 0, -1]))
            for name in node.input[:3]
        ]
        mixed = built.add(
            "Attention", *joined, *node.input[3:], **options | {"q_num_heads": heads, "kv_num_heads": heads}
        )
        split = built.add("Reshape", mixed, np.array([0, 0, heads, -1]))
        built.add("Transpose", split, output=node.output[0], perm=_SWAP_HEADS_AND_TOKENS)
    set_nodes(graph, built.nodes)


@dataclass(frozen=True)
class Linear:
    """output = source @ weight + bias, as computed by `nodes`."""

    nodes: list[onnx.NodeProto]
    source: str
    output: str
    weight: Array
    bias: Array


@dataclass(frozen=True)
class ActivationStats:
    """Per-channel statistics of a value over the calibration inputs."""

    mean: Array
    low: Array
    high: Array
    tokens: int


def quantise_weights(weight: Array) -> tuple[Array, Array]:
    """Return int8 weights of shape (inputs, outputs) and a scale for each output.

    AVX2 multiplies two neighbouring inputs of up to 255 by their weights and adds them in 16 bits. That is safe
    while the two weights sum to at most 128, which costs about half a bit; the usual remedy of 7-bit weights costs one.
    """
    pairs = np.abs(weight[:-1:2] + weight[1::2]).max(axis=0, initial=0)
    scale = np.maximum(np.maximum(np.abs(weight).max(axis=0), pairs), 1e-12) / 127
    return np.round(weight / scale).astype(np.int8), floats(scale)


def as_linear(
    node: onnx.NodeProto, constants: dict[str, onnx.TensorProto], users: dict[str, list[onnx.NodeProto]]
) -> Linear | None:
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
    return Linear(nodes, node.input[0], nodes[-1].output[0], weight, values)


def observe(graph: Path, names: list[str], calibration: Array) -> dict[str, ActivationStats]:
    """Run each row of `calibration` alone, as the graph's one input."""
    if not names:
        return {}
    model = onnx.load(graph, load_external_data=False)
    exposed = {output.name for output in model.graph.output}
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names if name not in exposed)
    options = ort.SessionOptions()
    options.intra_op_num_threads = cpu_count()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(graph.parent))
    session = ort.InferenceSession(model.SerializeToString(), options, [CPU])
    seen = defaultdict(list)
    for row in calibration:
        for name, value in zip(names, session.run(names, {model.graph.input[0].name: row[None]}), strict=True):
            tokens = value.reshape(-1, value.shape[-1])
            seen[name].append(ActivationStats(tokens.mean(0), tokens.min(0), tokens.max(0), len(tokens)))
    return {
        name: ActivationStats(
            np.mean([each.mean for each in images], axis=0),
            np.min([each.low for each in images], axis=0),
            np.max([each.high for each in images], axis=0),
            images[0].tokens,
        )
        for name, images in seen.items()
    }


def rounded(
    layer: Linear, seen: ActivationStats, shift: Array | float, spread: Array | float
) -> tuple[Array, Array, Array]:
    """The layer's int8 weights, their scales and its bias, for an input of (source - shift) / spread."""
    weight, scale = quantise_weights(layer.weight * np.reshape(spread, (-1, 1)))
    # The bias takes up the shift, and what rounding the weights does to the mean input.
    rounded_mean = ((seen.mean - shift) / spread) @ (weight * scale)
    return weight, scale, floats(layer.bias + seen.mean @ layer.weight - rounded_mean)
