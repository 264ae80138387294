"""All that the three methods are given. Each costly part is computed when a method first asks for it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from unskew.evaluation.groups import assign_groups
from unskew.runtime.embedding import Embedder
from unskew.support.arrays import Array, unit
from unskew_training.audit.captions import Captioner, caption_keywords
from unskew_training.audit.concepts import ConceptScores, Lexicon, Subtypes, find_subtypes, suspects
from unskew_training.audit.findings import Slice
from unskew_training.audit.graded_answers import GradedAnswers, choose_sample
from unskew_training.audit.mixtures import Cluster
from unskew_training.audit.settings import AuditSettings
from unskew_training.audit.subject import AmplifiedModel, Subject
from unskew_training.audit.vig import HeatmapSource, Masking, view
from unskew_training.methods.scenes import show_people

# The masked pass costs as much an image as the first, and right answers are plentiful and alike.
_LEAST_SAMPLE = 500
_SAMPLE_SHARE = 0.4


class AuditEvidence:
    """`embedder` matches images to words, and `embeddings` are its unit vectors of all images, unmasked.

    `grouping` is by class alone, since no method may see the true groups. ViG changes the views, and no method knows.
    """

    def __init__(
        self,
        subject: Subject,
        embedder: Embedder,
        embeddings: Array,
        settings: AuditSettings,
        captioner: Captioner | None = None,
        own_words: Sequence[str] = (),
    ) -> None:
        self.subject, self.settings = subject, settings
        self.embedder, self.captioner, self._own_words = embedder, captioner, own_words
        self.embeddings = unit(embeddings)
        self.images = subject.dataset.images
        self.grouping = assign_groups(subject.dataset.labels)
        self.graded = GradedAnswers(self.grouping.targets(subject.task.labels), subject.probabilities)
        self.masking = None
        if settings.vig and subject.heatmap_source:
            self.masking = Masking(settings.tau, settings.tau_kind == "quantile")
        self.blank_heatmaps: set[int] = set()
        self._heatmaps: dict[int, Array] = {}

    @cached_property
    def sample(self) -> Array:
        """A mask of the images whose appearance the methods take in."""
        size = self.settings.sample or max(_LEAST_SAMPLE, round(_SAMPLE_SHARE * len(self.images)))
        return choose_sample(self.graded, size, np.random.default_rng(self.settings.seed))

    @cached_property
    def sample_embeddings(self) -> Array:
        """Unit vectors of the sample's views."""
        rows = np.flatnonzero(self.sample)
        if self.masking is None:
            return self.embeddings[rows]
        return unit(self.embedder.images(self.views(rows), len(rows)))

    @cached_property
    def captions(self) -> dict[int, str]:
        """The captions of some errors of each class, by image."""
        if self.captioner is None:
            return {}
        graded, random = self.graded, np.random.default_rng(self.settings.seed)
        errors = (rows[graded.wrong[rows]] for rows in map(graded.rows, graded.audited))
        rows = [int(row) for each in errors for row in random.permutation(each)[: self.settings.max_captions]]
        return dict(zip(rows, self.captioner(self.views(np.array(rows, int)), len(rows)), strict=True))

    @cached_property
    def caption_keywords(self) -> dict[int, list[str]]:
        targets = self.graded.targets
        return {
            label: caption_keywords([caption for row, caption in self.captions.items() if targets[row] == label])
            for label in self.graded.audited
        }

    @cached_property
    def concepts(self) -> ConceptScores:
        task, embed = self.subject.task, self.embedder.sentences
        classes = {task.wording(label): [label.replace("_", " "), *task.subjects(label)] for label in task.labels}
        from_captions = [keyword for keywords in self.caption_keywords.values() for keyword in keywords]
        of_people = show_people(embed, self.embeddings)
        lexicon = Lexicon(embed, [*self._own_words, *from_captions], classes, of_people=of_people)
        return ConceptScores.narrowed(lexicon, self.embeddings, from_captions)

    @cached_property
    def subtypes(self) -> Subtypes:
        return find_subtypes(self.concepts, self.graded.targets)

    @cached_property
    def names_class(self) -> Array:
        """A mask of the concepts that say what a class is, and not what comes with it."""
        return self.concepts.lexicon.names_class[self.concepts.kept] | self.subtypes.is_subject

    @cached_property
    def suspects(self) -> dict[int, list[int]]:
        return {label: suspects(self.concepts, self.graded, label, self.names_class) for label in self.graded.audited}

    def error_scores(self, label: int) -> Array:
        """How well each of the concepts suits the class's errors. With ViG, the views have half of the say."""
        concepts, graded = self.concepts, self.graded
        scores = concepts.among(graded.rows(label)).scores(graded.wrong[graded.rows(label)])
        if self.masking is None:
            return scores
        own = graded.targets[self.sample] == label
        in_views = ConceptScores.of(concepts.lexicon, concepts.kept, self.sample_embeddings[own])
        return (scores + in_views.scores(graded.wrong[self.sample][own])) / 2

    def slice(self, method: str, description: str, cluster: Cluster, figures: dict[str, Any]) -> Slice:
        """A cluster in the names of the subject's classes and images."""
        label, paths = (
            self.subject.task.labels[cluster.label],
            [self.subject.image_names[row] for row in cluster.members],
        )
        return Slice(method=method, label=label, description=description, paths=paths, **figures)

    def heatmaps(self, rows: Array) -> list[Array]:
        assert self.subject.heatmap_source is not None
        targets = self._mapped_classes(self.graded)
        missing = sorted(set(rows.tolist()) - self._heatmaps.keys())
        drawn = self.subject.heatmap_source.heatmaps([self.images[row] for row in missing], targets[missing])
        self._heatmaps |= zip(missing, drawn, strict=True)
        return [self._heatmaps[row] for row in rows]

    def views(self, rows: Array) -> Iterator[Image.Image]:
        """The images as the captioner and the mixtures get them."""
        if self.masking is None or self.subject.heatmap_source is None:
            return (view(self.images[row], None) for row in rows)
        heatmaps = self.heatmaps(rows)
        self.blank_heatmaps |= {row for row, heatmap in zip(rows, heatmaps, strict=True) if not heatmap.any()}
        return self._masked(rows, heatmaps, self.masking, self.subject.heatmap_source)

    def amplified_embeddings(self, amplified: AmplifiedModel) -> Array:
        """As `sample_embeddings`, but masked by the amplified model's heatmaps, where it has any."""
        if self.masking is None or amplified.heatmap_source is None:
            return self.sample_embeddings
        rows = np.flatnonzero(self.sample)
        graded = replace(self.graded, probabilities=amplified.probabilities)
        targets = amplified.order[self._mapped_classes(graded)[rows]]
        heatmaps = amplified.heatmap_source.heatmaps([self.images[row] for row in rows], targets)
        views = self._masked(rows, heatmaps, self.masking, amplified.heatmap_source)
        return unit(self.embedder.images(views, len(rows)))

    def _mapped_classes(self, graded: GradedAnswers) -> Array:
        if self.settings.cam_class == "wrong":
            return graded.likeliest_wrong
        return graded.targets if self.settings.cam_class == "true" else graded.answers

    def _masked(
        self, rows: Array, heatmaps: list[Array], masking: Masking, source: HeatmapSource
    ) -> Iterator[Image.Image]:
        for row, heatmap in zip(rows, heatmaps, strict=True):
            yield masking.apply(view(self.images[row], source.preprocessing), heatmap, source.preprocessing.mean)
