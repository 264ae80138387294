"""The two kinds of language model, a transformers model here or an OpenAI-compatible server, behind one Protocol."""

from collections.abc import Sequence
from typing import Protocol

from unskew_training.drafting.questions import Question


class LanguageModel(Protocol):
    name: str

    def answer(self, questions: Sequence[Question], hint: str) -> list[str]:
        """The text of each answer, which should be JSON in the question's schema."""


def open_language_model(location: str, server_model: str | None, device: str) -> LanguageModel | None:
    if location.lower() == "none":
        return None
    if "://" in location:
        from unskew_training.drafting.served_model import ServedModel

        return ServedModel(location, server_model)
    from unskew_training.drafting.local_model import LocalModel

    return LocalModel(location, device)
