"""From sentences to the text encoder's token ids."""

import html
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel
from tokenizers import Tokenizer

from unskew.errors import LabelError
from unskew.support.arrays import Array


class TokenizerSettings(BaseModel, frozen=True):
    """What `tokenizer.json` does not say. `repair_text` is open_clip's repair of mojibake and HTML entities."""

    length: int
    pad_id: int
    repair_text: bool = False


class SentenceTokenizer:
    def __init__(self, file: Path, settings: TokenizerSettings) -> None:
        self._settings = settings
        self._tokenizer = Tokenizer.from_file(str(file))
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()

    def __call__(self, sentences: Sequence[str]) -> Array:
        """Pad to the full length always: SigLIP reads its padding, so a shorter row embeds differently."""
        length = self._settings.length
        rows = np.full((len(sentences), length), self._settings.pad_id, dtype=np.int64)
        for row, sentence in zip(rows, sentences, strict=True):
            ids = self._ids(sentence)
            if len(ids) > length:
                # Cutting it short would make two long labels tie without a word of warning.
                shown = sentence if len(sentence) <= 120 else f"{sentence[:80]} ... {sentence[-35:]}"
                raise LabelError(f"{shown!r} takes {len(ids)} tokens and the encoder reads {length}; shorten it")
            row[: len(ids)] = ids
        return rows

    def fits(self, sentence: str) -> bool:
        return len(self._ids(sentence)) <= self._settings.length

    def too_long(self, name: str) -> LabelError:
        most = self._settings.length
        return LabelError(f"{name} is too long: the encoder reads {most} tokens, prompt included; shorten it")

    def _ids(self, sentence: str) -> list[int]:
        if self._settings.repair_text:
            import ftfy  # Slow to import, and only open_clip's encoders need it.

            sentence = html.unescape(html.unescape(ftfy.fix_text(sentence)))
        return self._tokenizer.encode(sentence).ids
