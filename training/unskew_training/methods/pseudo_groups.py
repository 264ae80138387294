"""Pseudo-groups: ways in which images divide in two that need not be their classes, such as indoors and outdoors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.sparse.linalg import svds

from unskew.offsets import separation
from unskew.support.arrays import Array, unit
from unskew_training import knowledge
from unskew_training.methods.scenes import Embed, TaskText, show_people

Source = Literal["task", "built-in", "images"]


@dataclass(frozen=True, eq=False)
class Division:
    """Unit embeddings beyond `threshold` along `direction` are in the pseudo-group called `name`.

    `source` says who named it. The images' own main division has no name, and may well be the classes themselves.
    """

    name: str
    source: Source
    direction: Array
    threshold: float
    separation: float

    def sides(self, embeddings: Array) -> Array:
        return unit(embeddings) @ self.direction > self.threshold


@dataclass(frozen=True)
class PseudoGroups:
    """Finds divisions along the task's attribute values, the built-in nuisances, and the first principal component."""

    # Whether to try the last two, which nobody named for this task.
    built_in: bool = True
    principal: bool = True
    # Those count only if their sides lie so many deviations apart. One normal cluster cut in two gives 2.65.
    least_separation: float = 4.0
    # The share of the images that the smaller side must have.
    least_share: float = 0.05
    # With fewer images, any division is chance.
    least_images: int = 8

    def find(self, text: TaskText, images: Array) -> list[Division]:
        if len(images) < self.least_images:
            return []
        images = unit(images)
        own = [
            _divide(f"{kind}: {value}", "task", direction, images)
            for kind in text.task.attributes
            for value, direction in _contrasts(_scene_means(text, kind)).items()
        ]
        nuisances = knowledge.nuisances(of_people=show_people(text.embed, images)) if self.built_in else {}
        unnamed = [
            _divide(f"{kind}: {value}", "built-in", direction, images)
            for kind, values in nuisances.items()
            for value, direction in _contrasts(value_vectors(values, text.embed)).items()
        ]
        if self.principal and np.ptp(images, axis=0).any():
            unnamed.append(_divide("", "images", principal_components(images, 1)[0][0], images))
        kept: list[Division] = []
        for division in [*own, *(each for each in unnamed if each.separation >= self.least_separation)]:
            sides = division.sides(images)
            is_known = (same_division(sides, other.sides(images)) for other in kept)
            if self.least_share <= sides.mean() <= 1 - self.least_share and not any(is_known):
                kept.append(division)
        return kept


def principal_components(rows: Array, count: int) -> tuple[Array, Array]:
    """Their directions, of shape (count, d), and the variance along each."""
    _, sizes, directions = svds(rows - rows.mean(axis=0), k=count, v0=np.linspace(1, 2, min(rows.shape)))
    return directions, sizes**2 / len(rows)


def same_division(sides: Array, others: Array, correlation: float = 0.8) -> bool:
    """Whether two divisions of the same images are nearly one, either way round."""
    return bool(sides.std() and others.std() and abs(np.corrcoef(sides, others)[0, 1]) >= correlation)


def clearest(divisions: Sequence[Division]) -> Division | None:
    """It is one with a name if there is any."""
    return max(divisions, key=lambda each: (each.source != "images", each.separation), default=None)


def pseudo_groups_of(divisions: Sequence[Division], images: Array) -> Array:
    """Number each image's side of the clearest division."""
    division = clearest(divisions)
    return division.sides(images).astype(np.int64) if division else np.zeros(len(images), np.int64)


def value_vectors(values: dict[str, list[str]], embed: Embed) -> dict[str, Array]:
    """A text vector for each value of an attribute, with no class in it."""
    return {value: unit(embed(knowledge.captions(phrases)).mean(axis=0)) for value, phrases in values.items()}


def clearest_separation(values: dict[str, list[str]], embed: Embed, images: Array) -> float:
    """How much an attribute really varies in the images."""
    contrasts = _contrasts(value_vectors(values, embed)).values()
    return max((_divide("", "task", direction, unit(images)).separation for direction in contrasts), default=0)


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


def _divide(name: str, source: Source, direction: Array, images: Array) -> Division:
    """Two-means along one direction."""
    values = images @ direction
    threshold = values.mean()
    for _ in range(10):
        if 0 < (sides := values > threshold).sum() < len(values):
            threshold = (values[sides].mean() + values[~sides].mean()) / 2
    return Division(name, source, direction, float(threshold), separation(values, values > threshold))
