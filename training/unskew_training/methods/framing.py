"""What kind of picture the user's images are, by the built-in captions."""

from collections.abc import Sequence

import numpy as np

from unskew.support.arrays import Array, unit
from unskew_training import knowledge
from unskew_training.methods.scenes import Embed

_MOST_TEMPLATES = 3


def resemblance(captions: Sequence[str], embed: Embed, images: Array) -> Array:
    """The mean cosine between each caption and the images."""
    return embed(captions) @ unit(images).mean(axis=0)


def fitting_templates(embed: Embed, images: Array) -> list[str]:
    """The templates for the kinds of picture that these images are most like, best first."""
    templates = knowledge.templates()
    order = np.argsort(-resemblance(list(templates), embed, images))
    return [list(templates.values())[index] for index in order[:_MOST_TEMPLATES]]


def show_people(embed: Embed, images: Array) -> bool:
    return any(
        template in knowledge.templates(of_people=True).values() for template in fitting_templates(embed, images)[:2]
    )
