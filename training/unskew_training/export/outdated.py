"""Telling the cached exports that the first release got wrong from those that may be kept."""

from pathlib import Path

from tokenizers import Tokenizer

from unskew.runtime.encoders import TOKENIZER_FILE, EncoderInfo
from unskew_training.backbones.source import Source, reads_lower_case
from unskew_training.backbones.tokenizer_conversion import tells_case


def is_outdated(source: Source, info: EncoderInfo, folder: Path) -> bool:
    """It kept the capitals that its model cannot read, or gave a checkpoint another model's preprocessing."""
    if source.library == "hf":
        return reads_lower_case(source) and tells_case(Tokenizer.from_file(str(folder / TOKENIZER_FILE)))
    if not source.is_checkpoint:
        return False
    from unskew_training.backbones.from_open_clip import checkpoint_preprocessing

    settings = info.preprocessing
    return checkpoint_preprocessing(source, (settings.height, settings.width)) != settings
