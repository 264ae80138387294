"""How other libraries' code is called: it prints nothing, and it never offers to run a repository's own code."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

from unskew.errors import first_line

_CHATTY = ("huggingface_hub", "transformers", "open_clip", "timm", "torch.onnx", "onnxscript", "onnx_ir")


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back their logs, warnings and progress bars, and give the program its own settings back afterwards.

    Import transformers before entering: its import resets its log level.
    """
    with ExitStack() as undo, warnings.catch_warnings(action="ignore"):
        for logger in map(logging.getLogger, _CHATTY):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        undo.callback(disable_progress_bars if are_progress_bars_disabled() else enable_progress_bars)
        disable_progress_bars()
        if (transformers := sys.modules.get("transformers")) and transformers.logging.is_progress_bar_enabled():
            undo.callback(transformers.logging.enable_progress_bar)
            transformers.logging.disable_progress_bar()
        yield


@contextmanager
def refusing_remote_code() -> Iterator[None]:
    """For open_clip, which calls transformers and passes no `trust_remote_code` on."""
    from transformers import dynamic_module_utils

    # The seconds that its prompt waits. With none, it raises in place of asking.
    seconds, dynamic_module_utils.TIME_OUT_REMOTE_CODE = dynamic_module_utils.TIME_OUT_REMOTE_CODE, 0
    try:
        yield
    finally:
        dynamic_module_utils.TIME_OUT_REMOTE_CODE = seconds


def why_not_loaded(error: Exception) -> str:
    # transformers' own advice is to let the code run.
    return "it needs code of its own, which is never run" if "trust_remote_code" in str(error) else first_line(error)
