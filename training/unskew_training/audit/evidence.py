"""All that the three methods are given. Each costly part is computed when a method first asks for it."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from PIL import Image

from unskew.runtime.embedding import Embedder
from unskew.runtime.encoders import ImageEncoder
from unskew.support.arrays import Array, unit
from unskew_training.audit import b2t
from unskew_training.audit.captions import Captioner
from unskew_training.audit.lexicon import Lexicon
from unskew_training.audit.outcomes import Outcomes, choose_sample
from unskew_training.audit.settings import Settings
from unskew_training.audit.subjects.subject import Subject
from unskew_training.audit.vig import Masking, embed_images, view

# The masked pass costs as much an image as the first, and right answers are plentiful and alike.
_LEAST_SAMPLE = 500
_SAMPLE_SHARE = 0.4


class Evidence:
    """`image_encoder` matches images to words. ViG changes `views`, and nothing else knows of it."""

    def __init__(
        self,
        subject: Subject,
        image_encoder: ImageEncoder,
        captioner: Captioner | None,
        own_words: list[str],
        settings: Settings,
    ) -> None:
        self.subject, self.settings = subject, settings
        self._image_encoder, self._captioner, self._own_words = image_encoder, captioner, own_words
        self.paths = subject.dataset.images
        index = {label: position for position, label in enumerate(subject.task.labels)}
        self.outcomes = Outcomes(np.array([index[label] for label in subject.dataset.labels]), subject.probabilities)
        self.masking = (
            Masking(settings.tau, settings.tau_kind == "quantile") if settings.vig and subject.mapper else None
        )
        self.blank_heatmaps: set[int] = set()
        self._heatmaps: dict[int, Array] = {}

    @cached_property
    def embeddings(self) -> Array:
        """Unit vectors of all images, unmasked."""
        return unit(Embedder.around(self._image_encoder).images(self.paths, len(self.paths)))

    @cached_property
    def sample(self) -> Array:
        """A mask of the images whose appearance the methods take in."""
        size = self.settings.sample or max(_LEAST_SAMPLE, round(_SAMPLE_SHARE * len(self.paths)))
        return choose_sample(self.outcomes, size, np.random.default_rng(self.settings.seed))

    @cached_property
    def sample_embeddings(self) -> Array:
        """Unit vectors of the sample's views."""
        rows = np.flatnonzero(self.sample)
        if self.masking is None:
            return self.embeddings[rows]
        return unit(embed_images(self._image_encoder, self.views(rows), len(rows)))

    @cached_property
    def captions(self) -> dict[int, str]:
        """The captions of some errors of each class, by image."""
        if self._captioner is None:
            return {}
        outcomes, random = self.outcomes, np.random.default_rng(self.settings.seed)
        errors = (rows[outcomes.wrong[rows]] for rows in map(outcomes.rows, outcomes.audited))
        rows = [int(row) for each in errors for row in random.permutation(each)[: self.settings.max_captions]]
        return dict(zip(rows, self._captioner(self.views(np.array(rows, int)), len(rows)), strict=True))

    @cached_property
    def caption_keywords(self) -> dict[int, list[str]]:
        targets = self.outcomes.targets
        return {
            label: b2t.caption_keywords([caption for row, caption in self.captions.items() if targets[row] == label])
            for label in self.outcomes.audited
        }

    @cached_property
    def lexicon(self) -> Lexicon:
        task = self.subject.task
        classes = {task.wording(label): [label.replace("_", " "), *task.subjects(label)] for label in task.labels}
        from_captions = [keyword for keywords in self.caption_keywords.values() for keyword in keywords]
        return Lexicon(Embedder.around(self._image_encoder).sentences, [*self._own_words, *from_captions], classes)

    def heatmaps(self, rows: Array) -> list[Array]:
        assert self.subject.mapper is not None
        targets = self.outcomes.targets if self.settings.cam_class == "true" else self.outcomes.answers
        missing = sorted(set(rows.tolist()) - self._heatmaps.keys())
        drawn = self.subject.mapper.heatmaps([self.paths[row] for row in missing], targets[missing])
        self._heatmaps |= zip(missing, drawn, strict=True)
        return [self._heatmaps[row] for row in rows]

    def views(self, rows: Array) -> Iterator[Image.Image]:
        """The images as the captioner and the mixtures get them."""
        masking, mapper = self.masking, self.subject.mapper
        if masking is None or mapper is None:
            return (view(self.paths[row], None) for row in rows)
        heatmaps, preprocessing = self.heatmaps(rows), mapper.preprocessing
        self.blank_heatmaps |= {row for row, heatmap in zip(rows, heatmaps, strict=True) if not heatmap.any()}
        return (
            masking.apply(view(self.paths[row], preprocessing), heatmap, preprocessing.mean)
            for row, heatmap in zip(rows, heatmaps, strict=True)
        )
