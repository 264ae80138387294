"""The steps that only choose and combine prompts, with no projection."""

from dataclasses import dataclass, replace

import numpy as np

from unskew.errors import UnskewError
from unskew.head import Head
from unskew.support.arrays import unit
from unskew_training.methods.scenes import TaskText
from unskew_training.methods.steps import Evidence


@dataclass(frozen=True)
class Plain:
    """One prompt a class, as it comes."""

    def fit(self, head: Head, evidence: Evidence) -> Head:
        return head


@dataclass(frozen=True)
class TemplateMixture:
    """The class names alone, in every built-in template, or as a yes/no question. `unskew.prompts` words them."""

    def fit(self, head: Head, evidence: Evidence) -> Head:
        text = evidence.text
        banks = (prompts := text.prompts(evidence.images)).banks()
        vectors = text.embed([sentence for bank in banks for sentence in bank])
        return prompts.head(head.labels, np.split(vectors, np.cumsum(list(map(len, banks)))[:-1]), text.scale)


@dataclass(frozen=True)
class SceneMixture:
    """Every scene is a vector in its class's bank, so an image meets each class in its own context.

    Where the class names are good guides themselves, they keep most of the weight, so that a few wrong subtypes do
    little harm. It is close kin to CHiLS (Novack et al., 2023) and PerceptionCLIP (An et al., 2024).
    """

    # The weight that the class names get at most.
    name_weight: float = 0.7
    # They get it by degrees, as the share of the scenes that they classify rightly goes from the first to the second.
    agreements: tuple[float, float] = (0.8, 0.88)
    # Whether each name also counts without its template, which can be wrong too.
    bare_names: bool = True

    def fit(self, head: Head, evidence: Evidence) -> Head:
        text = evidence.text
        if not (text.task.attributes or text.task.has_subtypes):
            raise UnskewError("scenes needs attributes or subtypes")
        banks = [vectors.reshape(-1, vectors.shape[-1]) for vectors in text.scenes.vectors]
        agreement = np.mean([np.mean(head.predict(bank) == index) for index, bank in enumerate(banks)])
        weight, names = float(np.interp(agreement, self.agreements, (0, self.name_weight))), head.bank
        # A `name` may be written to complete the template, and then means little alone.
        if self.bare_names and not any(spec.name for spec in text.task.classes.values()):
            names = unit(names + text.embed(list(map(text.task.wording, text.task.labels))))
        mixture = Head.from_banks(head.labels, banks, head.scale)
        return replace(mixture, temperature=1 / (1 - weight)).plus(weight * head.scale * names)


@dataclass(frozen=True)
class SceneMean:
    """One vector a class: the mean of its scenes."""

    def fit(self, head: Head, evidence: Evidence) -> Head:
        means = [unit(vectors.mean(axis=(0, 1))) for vectors in evidence.text.scenes.vectors]
        return Head.from_banks(head.labels, means, head.scale)


def attribute_mixture(text: TaskText, kind: str) -> Head | None:
    """The same scenes, banked by attribute value in place of class. None if there are no two values to tell apart."""
    scenes = text.scenes
    values = scenes.values(kind)
    every = np.concatenate(scenes.vectors)
    banks = [every[:, scenes.columns(kind, value)].reshape(-1, every.shape[-1]) for value in values]
    return Head.from_banks(values, banks, text.scale) if len(values) > 1 else None
