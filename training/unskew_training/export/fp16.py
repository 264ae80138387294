"""Half precision: for the image graph's arithmetic on a GPU, and for storing the text graph's weights."""

import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnxruntime.transformers.float16 import DEFAULT_OP_BLOCK_LIST, convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from unskew.support.arrays import Array
from unskew_training.export.graphs import Nodes, consumers, floats, fuse_attention, observe, options_of, set_nodes

_KEPT_IN_FP32 = ["LayerNormalization", "Softmax", "ReduceMean", "ReduceSum", "ReduceL2", "Pow", "Sqrt"]
_MIN_NARROWED_SIZE = 4096
# A sixteenth of fp16's largest number.
_ROOMY_PEAK = 4096


def to_fp16(fp32_graph: Path) -> onnx.ModelProto:
    """Products run in fp16. Norms and the residual stream, where a ViT's values grow huge, stay in fp32."""
    model = onnx.load(fp32_graph)
    return _converted(model, _KEPT_IN_FP32, [node.name for node in _residual_sums(model.graph)])


def to_fused_fp16(fp32_graph: Path, calibration: Array) -> onnx.ModelProto:
    """For a GPU: attention takes its projections as they lie, and where the residual stream leaves ample room, it and
    the norms are fp16 too. No cast then keeps the runtime from fusing each sum into its norm, which works in fp32.
    """
    model = onnx.load(fp32_graph)
    _cast_pixels_first(model.graph)
    fuse_attention(model.graph)
    sums = _residual_sums(model.graph)
    seen = observe(fp32_graph, [node.output[0] for node in sums], calibration).values()
    if any(max(each.high.max(), -each.low.min()) > _ROOMY_PEAK for each in seen):
        return _converted(model, _KEPT_IN_FP32, [node.name for node in sums])
    return _converted(model, [each for each in _KEPT_IN_FP32 if each not in ("LayerNormalization", "Softmax")], [])


def _cast_pixels_first(graph: onnx.GraphProto) -> None:
    """TensorRT takes uint8 only as the input of a cast."""
    users = consumers(graph)
    for transpose in (node for node in users["pixels"] if node.op_type == "Transpose"):
        cast, *others = users[transpose.output[0]]
        if cast.op_type == "Cast" and not others:
            built = Nodes(graph, "pixels/")
            floated = built.add("Cast", "pixels", **options_of(cast))
            built.add("Transpose", floated, output=cast.output[0], **options_of(transpose))
            set_nodes(graph, [*built.nodes, *(node for node in graph.node if node not in (transpose, cast))])
            return


def _residual_sums(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    constants = {tensor.name for tensor in graph.initializer}
    return [node for node in graph.node if node.op_type == "Add" and constants.isdisjoint(node.input)]


def _converted(model: onnx.ModelProto, fp32_operators: list[str], fp32_nodes: list[str]) -> onnx.ModelProto:
    with warnings.catch_warnings(action="ignore"):
        converted = convert_float_to_float16(
            model,
            keep_io_types=True,
            disable_shape_infer=True,
            op_block_list=DEFAULT_OP_BLOCK_LIST + fp32_operators,
            node_block_list=fp32_nodes,
        )
    editor = OnnxModel(converted)
    # Between two fp32 nodes the converter casts down and up again, which is the very overflow to avoid.
    editor.remove_cascaded_cast_nodes()
    editor.topological_sort(is_deterministic=True)
    return editor.model


def store_weights_in_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    """Halve the file and go on computing in fp32. Rows of a look-up table are widened after the look-up."""
    graph = model.graph
    large = {
        tensor.name: tensor
        for tensor in graph.initializer
        if tensor.data_type == TensorProto.FLOAT and np.prod(tensor.dims) >= _MIN_NARROWED_SIZE
    }
    users = consumers(graph)
    built = Nodes(graph, "fp16/")
    widened: dict[str, str] = {}
    for node in graph.node:
        if node.op_type == "Gather" and node.input[0] in large and len(users[node.input[0]]) == 1:
            rows = built.add("Gather", _narrow(large[node.input[0]]), node.input[1], **options_of(node))
            built.add("Cast", rows, output=node.output[0], to=TensorProto.FLOAT)
            continue
        for index, name in enumerate(node.input):
            if name in large:
                if name not in widened:
                    widened[name] = built.add("Cast", _narrow(large[name]), to=TensorProto.FLOAT)
                node.input[index] = widened[name]
        built.nodes.append(node)
    set_nodes(graph, built.nodes)
    return model


def widen_weights(graph: onnx.GraphProto) -> None:
    """Undo `store_weights_in_fp16`, but for the look-up tables."""
    narrow = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT16}
    casts = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Cast" and node.input[0] in narrow}
    for wide, name in casts.items():
        graph.initializer.append(numpy_helper.from_array(floats(numpy_helper.to_array(narrow[name])), wide))
    if casts:
        set_nodes(graph, [node for node in graph.node if node.output[0] not in casts])


def _narrow(tensor: TensorProto) -> Array:
    return numpy_helper.to_array(tensor).astype(np.float16)
