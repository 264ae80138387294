"""The two kinds of language model: a transformers model here, or an OpenAI-compatible server."""

import os
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

from unskew.errors import UnskewError, first_line
from unskew.support.notices import notice, progress
from unskew.support.parallel import chunks, ordered_map
from unskew_training.backbones.source import resolve
from unskew_training.defaults import LANGUAGE_MODEL

Chat = list[dict[str, str]]

_MAX_TOKENS = 80
# Decoding is bound by memory traffic, so a batch costs little more than one answer, even on a CPU.
_BATCH_SIZE = 12
_SERVER_SECONDS = 300


class LanguageModel(Protocol):
    name: str

    def answer(self, chats: Sequence[Chat]) -> list[str]: ...


def open_language_model(location: str, server_model: str | None, device: str) -> LanguageModel:
    if "://" in location:
        return Server(location, server_model)
    return Local(location, device)


class Local:
    def __init__(self, location: str, device: str) -> None:
        source = resolve(f"hf:{location.removeprefix('hf:')}")
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer

        from unskew_training.backbones.from_transformers import quieten
        from unskew_training.devices import torch_device

        quieten()
        self.name, device = source.name.removeprefix("hf:"), torch_device(device)
        has_bfloat = torch.cuda.is_bf16_supported() if device == "cuda" else torch.cpu._is_avx512_bf16_supported()
        notice(f"Running {self.name} on {device} at {'bf16' if has_bfloat else 'fp32'}.")
        pinned: dict[str, Any] = {} if Path(source.location).is_dir() else {"revision": source.revision}
        try:
            self._tokenizer: Any = AutoTokenizer.from_pretrained(source.location, padding_side="left", **pinned)
            dtype = torch.bfloat16 if has_bfloat else torch.float32
            self._model: Any = AutoModelForCausalLM.from_pretrained(source.location, dtype=dtype, **pinned)
        except Exception as error:  # A missing, partial or foreign checkpoint surfaces as almost any type.
            raise UnskewError(f"{location}: cannot load it as a language model: {first_line(error)}") from error
        if not self._tokenizer.chat_template:
            raise UnskewError(f"{location}: it has no chat template; choose an instruction-tuned model")
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        self._model.to(device)

    def answer(self, chats: Sequence[Chat]) -> list[str]:
        answers = chain.from_iterable(map(self._generate, chunks(chats, _BATCH_SIZE)))
        return list(progress(answers, "Asking", len(chats), "question"))

    def _generate(self, chats: list[Chat]) -> list[str]:
        inputs = self._tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
        ).to(self._model.device)
        tokens = self._model.generate(**inputs, max_new_tokens=_MAX_TOKENS, do_sample=False)
        return self._tokenizer.batch_decode(tokens[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)


class Server:
    def __init__(self, url: str, model: str | None) -> None:
        import openai

        try:
            parts = urlsplit(url)
            self._place = f"{parts.hostname}:{parts.port}" if parts.port else parts.hostname
        except ValueError as error:
            raise UnskewError(f"--llm: not a valid URL: {error}") from error
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise UnskewError("--llm: a server's address looks like http://HOST:PORT/v1")
        base = parts._replace(path=parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1").geturl()
        # Not OPENAI_API_KEY, which would then go to whatever server is named.
        key = os.environ.get("UNSKEW_LLM_API_KEY") or "none"
        self._client = openai.OpenAI(base_url=base, api_key=key, timeout=_SERVER_SECONDS, max_retries=1)
        self.name = model or self._offered_model()
        notice(f"Asking {self.name} at {self._place}.")

    def answer(self, chats: Sequence[Chat]) -> list[str]:
        return list(progress(ordered_map(self._complete, chats, 2), "Asking", len(chats), "question"))

    def _offered_model(self) -> str:
        try:
            names = [model.id for model in self._client.models.list()]
        except Exception:  # Some servers list nothing and ignore the name. One that is down fails again below.
            names = []
        return LANGUAGE_MODEL if LANGUAGE_MODEL in names or not names else names[0]

    def _complete(self, chat: Any) -> str:
        import openai

        try:
            reply = self._client.chat.completions.create(
                model=self.name, messages=chat, max_tokens=_MAX_TOKENS, temperature=0
            )
            return str(reply.choices[0].message.content or "")
        except openai.APIStatusError as error:
            said = " ".join(error.response.text.split())[:300]
            raise UnskewError(f"the language model at {self._place} answered {error.status_code}: {said}") from error
        except openai.OpenAIError as error:
            raise UnskewError(f"the language model at {self._place} failed: {first_line(error)[:300]}") from error
        except (AttributeError, TypeError, IndexError, ValueError) as error:
            raise UnskewError(f"the server at {self._place} does not answer in OpenAI's chat format") from error
