"""Ways in which images fall into two camps that need not be their classes: indoors or not, men or women."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse.linalg import svds

from unskew.support.arrays import Array, unit
from unskew_training import knowledge
from unskew_training.methods.framing import show_people
from unskew_training.methods.offsets import separation
from unskew_training.methods.scenes import Embed, TaskText

# One normal cluster cut in two gives 2.65. A camp that nobody named must stand further apart to be believed.
CLEAR_SEPARATION = 4.0
_LEAST_SHARE = 0.05
_SAME_CAMPS = 0.8
_LEAST_IMAGES = 8


@dataclass(frozen=True, eq=False)
class Split:
    """Unit embeddings beyond `threshold` along `direction` are in the camp called `name`.

    `source` says who named it. The images' own main division has no name, and may well be the classes themselves.
    """

    name: str
    source: str
    direction: Array
    threshold: float
    separation: float

    def sides(self, embeddings: Array) -> Array:
        return unit(embeddings) @ self.direction > self.threshold


def find_splits(text: TaskText, images: Array) -> list[Split]:
    """The task's attribute values, the built-in nuisances that clearly divide the images, and their main division."""
    if len(images) < _LEAST_IMAGES:
        return []
    images = unit(images)
    own = [
        _split(f"{kind}: {value}", "task", direction, images)
        for kind in text.task.attributes
        for value, direction in _contrasts(_scene_means(text, kind)).items()
    ]
    unnamed = [
        _split(f"{kind}: {value}", "built-in", direction, images)
        for kind, values in knowledge.nuisances(of_people=show_people(text.embed, images)).items()
        for value, direction in _contrasts(value_vectors(values, text.embed)).items()
    ]
    if np.ptp(images, axis=0).any():
        main = svds(images - images.mean(axis=0), k=1, v0=np.linspace(1, 2, min(images.shape)))[2][0]
        unnamed.append(_split("", "images", main, images))
    kept: list[Split] = []
    for split in [*own, *(each for each in unnamed if each.separation >= CLEAR_SEPARATION)]:
        sides = split.sides(images)
        is_known = (same_camps(sides, other.sides(images)) for other in kept)
        if _LEAST_SHARE <= sides.mean() <= 1 - _LEAST_SHARE and not any(is_known):
            kept.append(split)
    return kept


def same_camps(sides: Array, others: Array) -> bool:
    """Whether two divisions of the same images are nearly one, either way round."""
    return bool(sides.std() and others.std() and abs(np.corrcoef(sides, others)[0, 1]) >= _SAME_CAMPS)


def clearest_split(splits: Sequence[Split]) -> Split | None:
    """It is one with a name if there is any."""
    return max(splits, key=lambda each: (each.source != "images", each.separation), default=None)


def camps_of(splits: Sequence[Split], images: Array) -> Array:
    """Number each image's side of the clearest split."""
    clearest = clearest_split(splits)
    return clearest.sides(images).astype(np.int64) if clearest else np.zeros(len(images), np.int64)


def value_vectors(values: dict[str, list[str]], embed: Embed) -> dict[str, Array]:
    """A text vector for each value of an attribute, with no class in it."""
    return {value: unit(embed(knowledge.captions(phrases)).mean(axis=0)) for value, phrases in values.items()}


def clearest_separation(values: dict[str, list[str]], embed: Embed, images: Array) -> float:
    """How much an attribute really varies in the images."""
    contrasts = _contrasts(value_vectors(values, embed)).values()
    return max((_split("", "", direction, unit(images)).separation for direction in contrasts), default=0)


def _scene_means(text: TaskText, kind: str) -> dict[str, Array]:
    every = np.concatenate(text.scenes.vectors)
    return {
        value: unit(every[:, text.scenes.columns(kind, value)].mean(axis=(0, 1))) for value in text.scenes.values(kind)
    }


def _contrasts(vectors: dict[str, Array]) -> dict[str, Array]:
    """Each value against the rest. Of two values, the second would say the same as the first."""
    centre = np.mean(list(vectors.values()), axis=0)
    named = list(vectors)[: len(vectors) - (len(vectors) <= 2)]
    return {value: unit(vectors[value] - centre) for value in named}


def _split(name: str, source: str, direction: Array, images: Array) -> Split:
    """Two-means along one direction."""
    values = images @ direction
    threshold = values.mean()
    for _ in range(10):
        if 0 < (sides := values > threshold).sum() < len(values):
            threshold = (values[sides].mean() + values[~sides].mean()) / 2
    return Split(name, source, direction, float(threshold), separation(values, values > threshold))
