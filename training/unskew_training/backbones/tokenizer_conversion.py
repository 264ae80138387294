"""Each library's tokenizer as one `tokenizer.json`, so that serving needs neither library."""

import re
import string
from typing import Any

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

_DROP_PUNCTUATION = normalizers.Replace(Regex(f"[{re.escape(string.punctuation)}]"), "")
_TIDY_SPACES = [normalizers.Replace(Regex(r"\s+"), " "), normalizers.Strip()]
_SPLIT_SNAKE_CASE = normalizers.Replace("_", " ")
_OPEN_CLIP_CLEANING: dict[str, list[normalizers.Normalizer]] = {
    "_clean_lower": [normalizers.Lowercase()],
    "_clean_whitespace": [],
    "_clean_whitespace_underscore": [_SPLIT_SNAKE_CASE],
    "_clean_canonicalize": [_SPLIT_SNAKE_CASE, _DROP_PUNCTUATION, normalizers.Lowercase()],
}


def from_transformers(tokenizer: Any) -> Tokenizer:
    if hasattr(tokenizer, "backend_tokenizer"):
        return Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    return _from_siglip_sentencepiece(tokenizer)


def from_open_clip(tokenizer: Any) -> Tokenizer:
    match kind := type(tokenizer).__name__:
        case "SimpleTokenizer":
            converted = _from_bpe(tokenizer)
        case "HFTokenizer":
            converted = from_transformers(tokenizer.tokenizer)
            if tokenizer.strip_sep_token:
                start = ("start", tokenizer.sot_token_id)
                converted.post_processor = processors.TemplateProcessing(single="start $A", special_tokens=[start])
        case _:
            raise ValueError(f"its {kind} is unsupported")
    own = [converted.normalizer] if converted.normalizer else []
    cleaning = _OPEN_CLIP_CLEANING[tokenizer.clean_fn.__name__]
    converted.normalizer = normalizers.Sequence([*cleaning, *_TIDY_SPACES, *own])
    return converted


def tells_case(tokenizer: Tokenizer) -> bool:
    return tokenizer.encode("A Fire ENGINE").ids != tokenizer.encode("a fire engine").ids


def add_lower_casing(tokenizer: Tokenizer) -> None:
    own = [tokenizer.normalizer] if tokenizer.normalizer else []
    tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])


def _from_siglip_sentencepiece(tokenizer: Any) -> Tokenizer:
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    spec = ModelProto.FromString(tokenizer.sp_model.serialized_model_proto())
    pieces = [(piece.piece, piece.score) for piece in spec.pieces]
    converted = Tokenizer(models.Unigram(pieces, spec.trainer_spec.unk_id, spec.trainer_spec.byte_fallback))
    lowering = [normalizers.Lowercase()] if tokenizer.do_lower_case else []
    table = spec.normalizer_spec.precompiled_charsmap
    mapping = [normalizers.Precompiled(table)] if table else []
    converted.normalizer = normalizers.Sequence([*lowering, _DROP_PUNCTUATION, *mapping, *_TIDY_SPACES])
    converted.pre_tokenizer = pre_tokenizers.Metaspace()
    converted.post_processor = processors.TemplateProcessing(
        single="$A end", special_tokens=[("end", tokenizer.eos_token_id)]
    )
    return converted


def _from_bpe(tokenizer: Any) -> Tokenizer:
    merges = sorted(tokenizer.bpe_ranks, key=tokenizer.bpe_ranks.get)
    converted = Tokenizer(models.BPE(tokenizer.encoder, merges, end_of_word_suffix="</w>"))
    words = pre_tokenizers.Split(Regex(f"(?i){tokenizer.pat.pattern}"), behavior="removed", invert=True)
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    converted.pre_tokenizer = pre_tokenizers.Sequence([words, as_bytes])
    converted.post_processor = processors.TemplateProcessing(
        single="start $A end", special_tokens=[("start", tokenizer.sot_token_id), ("end", tokenizer.eot_token_id)]
    )
    return converted
