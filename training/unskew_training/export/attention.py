"""Giving the Attention operator its projections as they lie, not split into heads and transposed."""

import numpy as np
import onnx

from unskew_training.export.graphs import Nodes, options_of, set_nodes

_SWAP_HEADS_AND_TOKENS = [0, 2, 1, 3]


def fuse_attention(graph: onnx.GraphProto) -> None:
    """The transposes added here undo the model's own, and the runtime drops both when it loads the graph."""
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
