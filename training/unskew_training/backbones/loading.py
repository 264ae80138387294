"""Choosing the library that loads a source."""

from unskew.errors import UnskewError
from unskew_training.backbones.backbone import Backbone
from unskew_training.backbones.foreign import quietly, refusing_remote_code, why_not_loaded
from unskew_training.backbones.source import Source


def load_backbone(source: Source) -> Backbone:
    # Each library takes seconds to import, so only the one in use is.
    if source.library == "hf":
        from unskew_training.backbones.from_transformers import load
    else:
        from unskew_training.backbones.from_open_clip import load
    try:
        with refusing_remote_code(), quietly():
            return load(source)
    except (UnskewError, ModuleNotFoundError):
        raise
    except Exception as error:  # A missing, partial or foreign checkpoint surfaces as almost any type.
        raise UnskewError(f"{source.name}: cannot load it: {why_not_loaded(error)}") from error
