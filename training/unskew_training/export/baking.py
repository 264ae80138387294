"""Baking a head onto an image graph, as a small tail that outputs `logits`."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from unskew.head import Head
from unskew_training.export.graphs import Nodes, floats, keep_only, set_nodes

_PREFIX = "head/"


def bake(graph: onnx.GraphProto, head: Head) -> None:
    """Add the head's formula in fp32, in place of any head that the graph has."""
    set_nodes(graph, [node for node in graph.node if not node.name.startswith(_PREFIX)])
    keep_only(graph.output, lambda output: output.name != "logits")
    tail = Nodes(graph, _PREFIX)
    moved = "embedding" if head.image_matrix is None else tail.add("MatMul", "embedding", floats(head.image_matrix.T))
    if head.normalise:
        moved = tail.add("Div", moved, tail.add("Max", tail.add("ReduceL2", moved, np.array([1])), floats(1e-12)))
    similarities = tail.add("MatMul", moved, floats(head.scale * head.bank.T))

    # Banks differ in size, so they are laid out as (classes, largest bank), with the spare places masked.
    places = np.arange(head.sizes.max())
    is_real = places < head.sizes[:, None]
    banks = tail.add("Gather", similarities, head.starts[:, None] + places * is_real, axis=1)
    masked = tail.add("Add", banks, floats(np.where(is_real, 0, -1e4)))
    # Spelled out, so that no provider exponentiates before subtracting the maximum: exp(89) overflows.
    bank_axis = np.array([2])
    peaks = tail.add("ReduceMax", masked, bank_axis)
    sums = tail.add("ReduceSum", tail.add("Exp", tail.add("Sub", masked, peaks)), bank_axis)
    pooled = tail.add("Squeeze", tail.add("Add", peaks, tail.add("Log", sums)), bank_axis)

    shift = floats(head.offsets - np.log(head.sizes) / head.temperature)
    tail.add("Add", tail.add("Div", pooled, floats(head.temperature)), shift, output="logits")
    graph.node.extend(tail.nodes)
    graph.output.append(helper.make_tensor_value_info("logits", TensorProto.FLOAT, [None, len(head.labels)]))
