"""A language model that runs in this process. Its answers are cached, since it always gives the same ones."""

import json
from collections.abc import Sequence

from unskew.support.cache import Cache
from unskew_training.backbones.source import resolve
from unskew_training.drafting.questions import Question


class LocalModel:
    def __init__(self, location: str, device: str) -> None:
        self._source, self._device = resolve(f"hf:{location.removeprefix('hf:')}"), device
        self.name = self._source.name.removeprefix("hf:")

    def answer(self, questions: Sequence[Question], hint: str) -> list[str]:
        cache = Cache("answer", self.name, self._source.revision)
        keys = [cache.key(json.dumps([question.chat(hint), question.schema]).encode()) for question in questions]
        if missing := {key: each for key, each in zip(keys, questions, strict=True) if cache.get(key) is None}:
            from unskew_training.drafting.generation import generate_answers

            answers = generate_answers(self._source, self._device, list(missing.values()), hint)
            for key, answer in zip(missing, answers, strict=True):
                cache.put(key, answer.encode())
        return [(cache.get(key) or b"").decode() for key in keys]
