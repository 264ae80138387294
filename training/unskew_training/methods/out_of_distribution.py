"""The out-of-distribution detector behind "none of these"."""

import math
from dataclasses import dataclass

import numpy as np

from unskew.head import Head
from unskew.labels import TEMPLATES_AN_IMAGE
from unskew.out_of_distribution import far_concepts, ood_head
from unskew.support.arrays import Array, unit
from unskew.task import DEFAULT_TEMPLATE, fill
from unskew_training import knowledge
from unskew_training.methods.conformal import labels_needed
from unskew_training.methods.scenes import Embed, best_templates
from unskew_training.methods.steps import Evidence


@dataclass(frozen=True)
class NegLabel:
    """Weighs the classes' sentences together against those of far-off concepts (Jiang et al., 2024).

    Text cannot say where the threshold lies: in a domain that the encoder does not know, the task's own images score as
    outsiders do. So the threshold comes from the user's images, and with too few of those the concepts are left out.
    """

    # The share of the user's images that may be turned away.
    false_rejections: float = 0.01
    # In logits. A pool misses the rare kinds of its own images, so the threshold stays this far beyond it.
    room: float = 2.0
    # A concept that beats the classes on this share of the user's images describes them, and is left out.
    describing_share: float = 0.05
    # With no classes, so many of the concepts that best describe each cluster of the images stand in for them.
    concepts_a_cluster: int = 5

    @property
    def least_images(self) -> int:
        return labels_needed(self.false_rejections)

    def has_enough(self, images: Array | None) -> bool:
        return images is not None and len(np.unique(images, axis=0)) >= self.least_images

    def detector(self, evidence: Evidence) -> Head | None:
        """Without enough images, it knows only the task's named outsiders, or is None."""
        text = evidence.text
        named = [_prompts(text.embed, text.task.outsiders)] if text.task.outsiders else []
        if evidence.images is None or not self.has_enough(evidence.images):
            return ood_head(_own_vectors(evidence), named[0], text.scale) if named else None
        own = _own_vectors(evidence)
        far = far_concepts(_prompts(text.embed, knowledge.concepts()), own)
        return self._set_on(evidence.images, own, far, named, text.scale)

    def open_detector(self, embed: Embed, scale: float, images: Array, centres: Array) -> Head:
        """For labels that come later. They only add to what is its own, so its threshold stays on the safe side."""
        concepts = _prompts(embed, knowledge.concepts())
        own = np.unique(np.argsort(centres @ concepts.T)[:, -self.concepts_a_cluster :])
        return self._set_on(images, concepts[own], np.delete(concepts, own, axis=0), [], scale)

    def unfamiliar_share(self, evidence: Evidence, images: Array) -> float:
        """The share of the images that far-off concepts describe better than the task's own sentences do."""
        own, text = _own_vectors(evidence), evidence.text
        far = far_concepts(_prompts(text.embed, knowledge.concepts()), own)
        return float(ood_head(own, far, text.scale).predict(images).mean())

    def _set_on(self, images: Array, own: Array, far: Array, named: list[Array], scale: float) -> Head:
        seen = unit(np.unique(images, axis=0))
        describes = (seen @ far.T > (seen @ own.T).max(axis=1, keepdims=True)).mean(axis=0) > self.describing_share
        others = np.concatenate([far if describes.all() else far[~describes], *named])
        leads = np.sort(np.diff(ood_head(own, others, scale).logits(seen))[:, 0])
        # An image that the classes describe better than the concepts do is never turned away.
        threshold = max(leads[-math.floor(self.false_rejections * (len(seen) + 1))] + self.room, 0)
        return ood_head(own, others, scale, threshold)


def _own_vectors(evidence: Evidence) -> Array:
    """A class is its mean over the templates that suit the images. All of them together would describe any picture."""
    text = evidence.text
    scenes = text.scenes.vectors if text.task.has_subtypes or text.task.attributes else []
    templates = [] if evidence.images is None else best_templates(text.embed, evidence.images)[:TEMPLATES_AN_IMAGE]
    names = list(map(text.task.wording, text.task.labels))
    prompts = [[fill(template, name) for name in names] for template in templates[: text.max_scenes // len(names)]]
    suited = [text.embed(each) for each in prompts if all(map(text.fits, each))]
    means = unit(np.sum([text.class_vectors, *suited], axis=0))
    return np.concatenate([means, *(each.reshape(-1, each.shape[-1]) for each in scenes)])


def _prompts(embed: Embed, concepts: list[str]) -> Array:
    return embed([fill(DEFAULT_TEMPLATE, concept) for concept in concepts])
