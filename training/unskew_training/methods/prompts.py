"""The steps that only choose and combine prompts, with no projection."""

from dataclasses import dataclass, replace

import numpy as np

from unskew.errors import UnskewError
from unskew.head import Head
from unskew.support.arrays import Array, unit
from unskew.task import DEFAULT_TEMPLATE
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

    Where the class names are good guides themselves, their own sentences make up half of each bank, so that an image
    which no subtype suits still finds its class. It is close kin to CHiLS (Novack et al., 2023) and PerceptionCLIP (An
    et al., 2024).
    """

    # The share of the scenes that the names must sort rightly to join. Below it, they have the bias that scenes remove.
    least_agreement: float = 0.75

    def fit(self, head: Head, evidence: Evidence) -> Head:
        text = evidence.text
        if not (text.task.attributes or text.task.has_subtypes):
            raise UnskewError("scenes needs attributes or subtypes")
        banks = [vectors.reshape(-1, vectors.shape[-1]) for vectors in text.scenes.vectors]
        # A `name` may be written to complete the task's template, and then reads badly in any other.
        if not any(spec.name for spec in text.task.classes.values()):
            text = replace(text, task=text.task.model_copy(update={"template": DEFAULT_TEMPLATE}))
        names = TemplateMixture().fit(head, replace(evidence, text=text))
        if np.mean([np.mean(names.predict(bank) == index) for index, bank in enumerate(banks)]) >= self.least_agreement:
            banks = list(map(_half_and_half, banks, names.banks))
        return Head.from_banks(head.labels, banks, head.scale)


def _half_and_half(one: Array, other: Array) -> Array:
    """A bank weighs its vectors equally, so the smaller part is repeated."""
    smaller, larger = sorted((one, other), key=len)
    return np.concatenate([np.tile(smaller, (round(len(larger) / len(smaller)), 1)), larger])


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
