import os
import subprocess
import sys

import numpy as np
import pytest

from unskew.bundle import Bundle
from unskew.errors import NoCudaError, UnskewError
from unskew.runtime import onnx_runtime
from unskew.runtime.encoders import ImageEncoder

BLANK = np.zeros((64, 64, 3), np.uint8)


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
        onnx_runtime.cuda_graph(Bundle.open(tiny_bundle).encoder.graph("image.fp16"), 0, BLANK)


def test_a_missing_tensorrt_is_no_reason_to_move_to_the_cpu(tiny_bundle, monkeypatch, capsys):
    def on_cuda(file, gpu, blank, ahead, more):
        if ahead:
            raise NoCudaError("the session did not get it")

    monkeypatch.setattr(onnx_runtime, "cuda_is_installed", lambda: True)
    monkeypatch.setattr(onnx_runtime.ort, "preload_dlls", lambda: print("a library is missing"))
    monkeypatch.setattr(onnx_runtime, "_on_cuda", on_cuda)
    monkeypatch.setenv("UNSKEW_TENSORRT", "1")
    with pytest.raises(UnskewError, match="TensorRT 10 is not available"):
        ImageEncoder(Bundle.open(tiny_bundle).encoder, "auto")
    assert capsys.readouterr().out == ""


def test_tensorrt_gets_one_profile_and_an_engine_for_each_set_of_weights(tiny_bundle, fit_tiny):
    one, other = (
        onnx_runtime.tensorrt_settings(Bundle.open(bundle).encoder.graph("image.fp16"), 0, BLANK)
        for bundle in (tiny_bundle, fit_tiny("--method", "prism"))
    )
    assert (one["trt_profile_min_shapes"], one["trt_profile_max_shapes"]) == ("pixels:1x64x64x3", "pixels:64x64x64x3")
    assert "trt_fp16_enable" not in one
    assert one["trt_engine_cache_path"] != other["trt_engine_cache_path"]
