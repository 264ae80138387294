"""ONNX Runtime, with graphs that really run where they were asked to."""

import os
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path

import numpy as np

from unskew.errors import NoCudaError, UnskewError, first_line
from unskew.support.arrays import Array
from unskew.support.cache import cache_folder
from unskew.support.files import sha256_of

# Read when the runtime is imported; without it, some builds report usage to their vendor.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime as ort

CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
CPU = "CPUExecutionProvider"


class _Graph:
    def __init__(self, session: ort.InferenceSession, device: str = "cpu", index: int = 0) -> None:
        self._session, self._place = session, (device, index)

    def run(self, outputs: Sequence[str], inputs: Mapping[str, Array]) -> list[Array]:
        """Upload each input once, in its own type, and bring back only `outputs`. Each call has its own binding."""
        binding = self._session.io_binding()
        # Held until the run ends: on a CPU the runtime reads them in place.
        arrays = {name: np.ascontiguousarray(array) for name, array in inputs.items()}
        for name, array in arrays.items():
            binding.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(array, *self._place))
        for name in outputs:
            binding.bind_output(name, *self._place)
        self._session.run_with_iobinding(binding)
        return list(binding.copy_outputs_to_cpu())


def cuda_is_installed() -> bool:
    return CUDA in ort.get_available_providers()


def refuse_mixed_runtimes() -> None:
    installed = [name for name in ("onnxruntime", "onnxruntime-gpu") if any(metadata.distributions(name=name))]
    if len(installed) > 1:
        raise UnskewError(
            "onnxruntime and onnxruntime-gpu overwrite each other: "
            "run `pip uninstall onnxruntime onnxruntime-gpu`, then install unskew with [cpu] or with [gpu]"
        )


def cpu_graph(file: Path, threads: int, *, fold_constants: bool = True) -> _Graph:
    disabled = [] if fold_constants else ["ConstantFolding"]
    return _Graph(_create(file, _options(threads), [CPU], disabled))


def cuda_graph(file: Path, gpu: int, shapes: Sequence[tuple[int, ...]]) -> _Graph:
    """UNSKEW_TENSORRT=1 puts TensorRT ahead of CUDA."""
    if not cuda_is_installed():
        raise NoCudaError("CUDA is not available: this is the CPU runtime; install unskew with [gpu] in place of [cpu]")
    ort.preload_dlls()
    # TF32 would round an fp32 graph's products to 10 bits.
    settings = {"device_id": gpu, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
    wants_tensorrt = os.environ.get("UNSKEW_TENSORRT", "").lower() in ("1", "true", "yes", "on")
    first = [(TENSORRT, tensorrt_settings(file, gpu, shapes))] if wants_tensorrt else []
    try:
        session = _create(file, _options(threads=1), [*first, (CUDA, settings), CPU], [])
    except UnskewError as error:
        raise NoCudaError(f"CUDA is not available: {error}") from error
    # The runtime falls back to the CPU with only a log line, and goes on listing CUDA as available.
    if CUDA not in session.get_providers():
        raise NoCudaError("CUDA is not available: the session did not get it; check the driver, CUDA 13 and cuDNN 9")
    if wants_tensorrt and TENSORRT not in session.get_providers():
        raise UnskewError("TensorRT is not available: install its libraries, or unset UNSKEW_TENSORRT")
    session.disable_fallback()
    return _Graph(session, "cuda", gpu)


def tensorrt_settings(graph: Path, gpu: int, shapes: Sequence[tuple[int, ...]]) -> dict[str, object]:
    smallest, largest = ("pixels:" + "x".join(map(str, shape)) for shape in (shapes[0], shapes[-1]))
    return {
        "device_id": gpu,
        "trt_fp16_enable": graph.parent.name.endswith("fp16"),
        "trt_layer_norm_fp32_fallback": True,
        # One profile for all batch sizes, or each new size would stop the service to build an engine.
        "trt_profile_min_shapes": smallest,
        "trt_profile_opt_shapes": largest,
        "trt_profile_max_shapes": largest,
        # By the graph's content: TensorRT's own cache key leaves the weights out, so bundles would share an engine.
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": str(cache_folder() / f"tensorrt-{_digest(graph.parent)}"),
    }


def _digest(folder: Path) -> str:
    return "".join(sha256_of(file)[:8] for file in sorted(folder.iterdir()))


def _options(threads: int) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Idle threads that spin on after a run take the cores that decoding and other requests need.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def _create(
    graph: Path, options: ort.SessionOptions, providers: list[object], disabled: list[str]
) -> ort.InferenceSession:
    refuse_mixed_runtimes()
    try:
        return ort.InferenceSession(graph, options, providers, disabled_optimizers=disabled, enable_fallback=False)
    except Exception as error:  # The runtime's exception types share no base class.
        raise UnskewError(f"{graph}: ONNX Runtime {ort.__version__} cannot load it: {first_line(error)}") from error
