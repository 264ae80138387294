"""The most arithmetic that ONNX Runtime gets out of this CPU."""

import timeit

import numpy as np
from onnx import helper, numpy_helper

from unskew.runtime.onnx_runtime import cpu_graph
from unskew.support.parallel import cpu_count

_SIDE = 2048


def peak(precision):
    """Operations a second, in the best of several large matrix products."""
    operator, left, right = ("MatMulInteger", np.uint8, np.int8) if precision == "int8" else ("MatMul", "f4", "f4")
    inputs = np.ones((_SIDE, _SIDE), left)
    graph = helper.make_graph(
        [helper.make_node(operator, ["x", "w"], ["y"])],
        "peak",
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(inputs.dtype), inputs.shape)],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(np.ones((_SIDE, _SIDE), right), "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    session = cpu_graph(model.SerializeToString(), cpu_count())
    return 2 * _SIDE**3 / min(timeit.repeat(lambda: session.run(["y"], {"x": inputs}), number=1, repeat=20))
