"""ONNX Runtime sessions that really run where they were asked to."""

import os
from importlib import metadata
from pathlib import Path

import joblib

from unskew.errors import UnskewError, first_line

# Read when the runtime is imported; without it, some builds report usage to their vendor.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime as ort

Session = ort.InferenceSession
CUDA = "CUDAExecutionProvider"
CPU = "CPUExecutionProvider"


class NoCudaError(UnskewError):
    """CUDA was asked for and the session did not get it."""


def cpu_count() -> int:
    """The cores that this process may use, within its affinity and its container's CPU quota."""
    return int(joblib.cpu_count(only_physical_cores=False))


def cuda_is_installed() -> bool:
    return CUDA in ort.get_available_providers()


def refuse_mixed_runtimes() -> None:
    installed = [name for name in ("onnxruntime", "onnxruntime-gpu") if any(metadata.distributions(name=name))]
    if len(installed) > 1:
        raise UnskewError(
            "onnxruntime and onnxruntime-gpu overwrite each other: "
            "run `pip uninstall onnxruntime onnxruntime-gpu`, then install unskew with [cpu] or with [gpu]"
        )


def cpu_session(graph: Path, threads: int, *, fold_constants: bool = True) -> Session:
    disabled = [] if fold_constants else ["ConstantFolding"]
    return _create(graph, _options(threads), [CPU], disabled)


def cuda_session(graph: Path, gpu: int = 0) -> Session:
    if not cuda_is_installed():
        raise NoCudaError("CUDA is not available: this is the CPU runtime; install unskew with [gpu] in place of [cpu]")
    ort.preload_dlls()
    # TF32 would round an fp32 graph's products to 10 bits.
    settings = {"device_id": gpu, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
    try:
        session = _create(graph, _options(threads=1), [(CUDA, settings), CPU], [])
    except UnskewError as error:
        raise NoCudaError(f"CUDA is not available: {error}") from error
    # The runtime falls back to the CPU with only a log line, and goes on listing CUDA as available.
    if CUDA not in session.get_providers():
        raise NoCudaError("CUDA is not available: the session did not get it; check the driver, CUDA 13 and cuDNN 9")
    session.disable_fallback()
    return session


def _options(threads: int) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Idle threads that spin on after a run take the cores that decoding and other requests need.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def _create(graph: Path, options: ort.SessionOptions, providers: list[object], disabled: list[str]) -> Session:
    refuse_mixed_runtimes()
    try:
        return ort.InferenceSession(graph, options, providers, disabled_optimizers=disabled, enable_fallback=False)
    except Exception as error:  # The runtime's exception types share no base class.
        raise UnskewError(f"{graph}: ONNX Runtime {ort.__version__} cannot load it: {first_line(error)}") from error
