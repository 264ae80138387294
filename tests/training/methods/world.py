"""An embedding space with a planted bias: the word `circle` leans towards grass, and `square` towards sand."""

import re
import zlib

import numpy as np

from unskew.evaluation.samples import Sample
from unskew.support.arrays import unit
from unskew.task import Task
from unskew_training.methods.scenes import TaskText

WIDTH = 48
COMMON, SHAPE, PLACE, POINTS = np.eye(WIDTH)[:4]
MEANINGS = {
    "circle": 0.3 * SHAPE + 0.3 * PLACE,
    "square": -0.3 * SHAPE - 0.3 * PLACE,
    "star": POINTS,
    **dict.fromkeys(["disc", "ring"], 0.4 * SHAPE),
    **dict.fromkeys(["box", "tile"], -0.4 * SHAPE),
    **dict.fromkeys(["grass", "lawn"], 0.7 * PLACE),
    **dict.fromkeys(["sand", "dune"], -0.7 * PLACE),
}
TASK = {
    "classes": {"circle": {"subtypes": ["disc", "ring"]}, "square": {"subtypes": ["box", "tile"]}},
    "attributes": {"grass": ["on grass", "on a lawn"], "sand": ["on sand", "on a dune"]},
}


def embed(sentences):
    def word(text):
        return MEANINGS.get(text, 0) + 0.004 * np.random.default_rng(zlib.crc32(text.encode())).normal(size=WIDTH)

    return unit(np.array([COMMON + sum(map(word, re.findall(r"\w+", each))) for each in sentences], np.float32))


def text_of(task=TASK, **options):
    return TaskText(Task.model_validate(task), embed, 30.0, **options)


def images(sizes=(200, 200, 200, 200), seed=0, shift=0.0):
    """Groups in the order circle on grass, circle on sand, square on grass, square on sand."""
    random, rows, groups = np.random.default_rng(seed), [], []
    keys = [(label, place) for label in ("circle", "square") for place in ("grass", "sand")]
    for (label, place), size in zip(keys, sizes, strict=True):
        centre = COMMON + (shift + (0.3 if label == "circle" else -0.3)) * SHAPE
        centre = centre + (0.5 if place == "grass" else -0.5) * PLACE
        rows.append(centre + 0.1 * random.normal(size=(size, WIDTH)))
        groups += [(label, place)] * size
    return Sample(np.concatenate(rows).astype(np.float32), groups, "data")


def worst(head, **options):
    return images(seed=99, **options).report(head).worst_accuracy
