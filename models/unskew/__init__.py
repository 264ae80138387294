"""Debiased zero-shot image classification. The names in `__all__` are the public API; submodules are internal."""

from typing import TYPE_CHECKING, Any

from unskew.errors import ImageError, UnskewError

if TYPE_CHECKING:
    from unskew.classifier import Classifier, Prediction

__version__ = "0.1.0"
__all__ = ["Classifier", "ImageError", "Prediction", "UnskewError"]


def __getattr__(name: str) -> Any:
    # Deferred, so that `unskew --help` loads neither NumPy nor ONNX Runtime.
    if name in __all__:
        from unskew import classifier

        return getattr(classifier, name)
    raise AttributeError(f"module 'unskew' has no attribute {name!r}")
