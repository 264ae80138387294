"""Half precision: for the image graph's arithmetic on a GPU, and for storing the text graph's weights."""

import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnxruntime.transformers.float16 import DEFAULT_OP_BLOCK_LIST, convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from unskew.support.arrays import Array
from unskew_training.export.graphs import Nodes, consumers, options_of, set_nodes

_KEPT_IN_FP32 = ["LayerNormalization", "Softmax", "ReduceMean", "ReduceSum", "ReduceL2", "Pow", "Sqrt"]
_MIN_NARROWED_SIZE = 4096


def to_fp16(fp32_graph: Path) -> onnx.ModelProto:
    """Products run in fp16. Norms and the residual stream, where a ViT's values grow huge, stay in fp32."""
    model = onnx.load(fp32_graph)
    constants = {tensor.name for tensor in model.graph.initializer}
    residuals = [node.name for node in model.graph.node if node.op_type == "Add" and constants.isdisjoint(node.input)]
    with warnings.catch_warnings(action="ignore"):
        converted = convert_float_to_float16(
            model,
            keep_io_types=True,
            disable_shape_infer=True,
            op_block_list=DEFAULT_OP_BLOCK_LIST + _KEPT_IN_FP32,
            node_block_list=residuals,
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


def _narrow(tensor: TensorProto) -> Array:
    return numpy_helper.to_array(tensor).astype(np.float16)
