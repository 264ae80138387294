"""Heads made of prompts alone, with no projection."""

from dataclasses import replace

import numpy as np

from unskew.errors import UnskewError
from unskew.head import Head
from unskew.support.arrays import unit
from unskew_training.methods.scenes import TaskText

# As plain zero-shot gets from the first to the second share of the scenes right, the class names become good guides.
_AGREEMENTS = (0.8, 0.88)
_MOST_SAY = 0.7


def plain(text: TaskText) -> Head:
    return Head.from_banks(text.task.labels, text.class_vectors, text.scale)


def scene_mixture(text: TaskText) -> Head:
    """Every scene is a vector in its class's bank, so an image meets each class in its own context.

    Where the class names themselves are good guides, they have most of the say, so that a few wrong subtypes do little
    harm. Each name then counts alone as well as in the template, since a template can be wrong too.
    """
    if not (text.task.attributes or text.task.has_subtypes):
        raise UnskewError("scenes needs attributes or subtypes")
    banks = [vectors.reshape(-1, vectors.shape[-1]) for vectors in text.scenes.vectors]
    mixture, by_name = Head.from_banks(text.task.labels, banks, text.scale), plain(text)
    agreement = np.mean([np.mean(by_name.predict(bank) == index) for index, bank in enumerate(banks)])
    share = float(np.interp(agreement, _AGREEMENTS, (0, _MOST_SAY)))
    names = text.class_vectors
    # A `name` may be written to complete the template, and then means little alone.
    if not any(spec.name for spec in text.task.classes.values()):
        names = unit(names + text.embed(list(map(text.task.wording, text.task.labels))))
    return replace(mixture, temperature=1 / (1 - share)).plus(share * text.scale * names)


def scene_mean(text: TaskText) -> Head:
    """One vector a class: the mean of its scenes."""
    means = [unit(vectors.mean(axis=(0, 1))) for vectors in text.scenes.vectors]
    return Head.from_banks(text.task.labels, means, text.scale)


def attribute_mixture(text: TaskText, kind: str) -> Head | None:
    """The same scenes, banked by attribute value in place of class. None if there are no two values to tell apart."""
    scenes = text.scenes
    values = scenes.values(kind)
    every = np.concatenate(scenes.vectors)
    banks = [every[:, scenes.columns(kind, value)].reshape(-1, every.shape[-1]) for value in values]
    return Head.from_banks(values, banks, text.scale) if len(values) > 1 else None
