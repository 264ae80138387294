"""A bundle as the subject of an audit."""

from pathlib import Path

import numpy as np

from unskew.bundle import Bundle
from unskew.classifier import predictor_of
from unskew.data.datasets import Dataset, load_dataset
from unskew.data.sources import read_image_bytes
from unskew.errors import ImageError, UnskewError, listed
from unskew.head import Head
from unskew.heatmaps import Explainer
from unskew.predictor import Predictor
from unskew.support.arrays import Array
from unskew.support.notices import progress
from unskew.support.parallel import ordered_map
from unskew_training.audit.maps import Mapper, map_scope
from unskew_training.audit.settings import Settings
from unskew_training.audit.subjects.subject import Subject
from unskew_training.backbones.source import resolve


def bundle_subject(folder: Path, data: Path, split: str | None, settings: Settings) -> Subject:
    predictor = predictor_of(folder, settings.device)
    bundle, encoder = predictor.bundle, predictor.image_encoder
    head = bundle.head("plain" if settings.plain else "main")
    dataset = load_dataset(data, bundle.task, split=split, usual_split="val")
    graphs = bundle.encoder.info.graphs
    mapper = None
    if settings.cam not in (None, "served"):
        mapper = _library_mapper(bundle, head, settings)
    elif settings.cam or "heatmap" in graphs:
        mapper = _served_mapper(predictor, head, dataset, settings)
    probabilities = head.probabilities(predictor.embedder.images(dataset.images, len(dataset.images)))
    name = f"{bundle.task.name} ({'plain' if settings.plain else bundle.manifest.method}, {bundle.id})"
    return Subject(name, bundle.task, dataset, probabilities, mapper, encoder if "text" in graphs else None)


def load_amplified(folder: Path, subject: Subject, device: str) -> Array:
    """The probabilities that another bundle gives for the subject's images and classes."""
    predictor = predictor_of(folder, device)
    if sorted(predictor.labels) != sorted(subject.task.labels):
        raise UnskewError(f"{folder}: its classes are {listed(predictor.labels)}, not {listed(subject.task.labels)}")
    embeddings = predictor.embedder.images(subject.dataset.images, len(subject.dataset.images))
    probabilities = predictor.bundle.head("main").probabilities(embeddings)
    return probabilities[:, np.array([predictor.labels.index(label) for label in subject.task.labels])]


def _served_mapper(predictor: Predictor, head: Head, dataset: Dataset, settings: Settings) -> Mapper:
    explainer, encoder = Explainer(predictor), predictor.image_encoder
    mapper = Mapper(
        "served",
        predictor.preprocessing,
        lambda pixels, target: explainer.explain(pixels, head, head.labels[target]).heatmap,
        predictor.embedder.image_cache(*map_scope("served", head), encoder.encoder.info.graphs["heatmap"].digest),
        encoder.cores,
    )
    embeddings = predictor.embedder.image_cache("embedding")

    def embed_and_map(row: int) -> None:
        example = dataset.examples[row]
        try:
            content = read_image_bytes(example.image)
            if embeddings.get(key := embeddings.key(content)) is None:
                target = example.label if settings.cam_class == "true" else None
                explanation = explainer.explain(predictor.preprocessing.load(content), head, target)
                mapper.remember(content, head.labels.index(explanation.target), explanation.heatmap)
                embeddings.put(key, explanation.answer.embedding.astype(np.float32).tobytes())
        except ImageError as error:
            raise ImageError(f"{example.image}: {error}") from error

    # On a CPU, a heatmap is nearly free in the pass that embeds an image, and costs a whole pass later.
    if encoder.device == "cpu":
        rows = range(len(dataset.examples))
        for _ in progress(ordered_map(embed_and_map, rows, encoder.cores), "Classifying", len(rows)):
            pass
    return mapper


def _library_mapper(bundle: Bundle, head: Head, settings: Settings) -> Mapper:
    from unskew_training.audit.library_cams import library_mapper
    from unskew_training.backbones.loading import load_backbone

    info = bundle.encoder.info
    need = f"--cam {settings.cam} needs the torch weights that the bundle was made from"
    if "text" not in info.graphs:
        raise UnskewError(f"{need}, and a fine-tuned bundle keeps none; use --cam served")
    try:
        source = resolve(settings.encoder or info.name)
    except UnskewError as error:
        raise UnskewError(f"{need}; name them with --encoder ({error})") from error
    if source.revision != info.revision:
        raise UnskewError(f"{need}, {info.name} at {info.revision[:12]}; name them with --encoder")
    return library_mapper(load_backbone(source), source.revision, head, settings.cam, settings.device)
