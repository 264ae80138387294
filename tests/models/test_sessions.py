import os
import subprocess
import sys

import pytest

from unskew.bundle import Bundle
from unskew.errors import NoCudaError
from unskew.runtime import onnx_runtime


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_threads_follow_the_cores_that_the_process_may_use(tiny_bundle):
    script = (
        "import os, sys; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "from pathlib import Path; from unskew.bundle import Bundle; from unskew.runtime.encoders import ImageEncoder;"
        "print(ImageEncoder(Bundle.open(Path(sys.argv[1])).encoder, 'cpu').cores)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tiny_bundle], text=True) == "1\n"


@pytest.mark.skipif(onnx_runtime.cuda_is_installed(), reason="needs the CPU runtime")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_session_that_falls_back_to_the_cpu_is_refused(tiny_bundle, monkeypatch):
    # As on a machine that has the GPU runtime and no driver.
    monkeypatch.setattr(onnx_runtime, "cuda_is_installed", lambda: True)
    with pytest.raises(NoCudaError, match="did not get it"):
        onnx_runtime.cuda_graph(Bundle.open(tiny_bundle).encoder.graph("image.fp16"), 0, [(1, 64, 64, 3)])


def test_tensorrt_gets_one_profile_and_an_engine_for_each_set_of_weights(tiny_bundle, fit_tiny):
    one, other = (
        onnx_runtime.tensorrt_settings(
            Bundle.open(bundle).encoder.graph("image.fp16"), 0, [(1, 8, 8, 3), (64, 8, 8, 3)]
        )
        for bundle in (tiny_bundle, fit_tiny("--method", "prism"))
    )
    assert (one["trt_profile_min_shapes"], one["trt_profile_max_shapes"]) == ("pixels:1x8x8x3", "pixels:64x8x8x3")
    assert one["trt_fp16_enable"]
    assert one["trt_engine_cache_path"] != other["trt_engine_cache_path"]
