"""A bundle as the subject of an audit."""

from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from unskew.bundle import Bundle
from unskew.classifier import Classifier, Model, predictor_of
from unskew.data.datasets import load_dataset
from unskew.errors import UnskewError, listed
from unskew.head import Head
from unskew.heatmaps import Explainer
from unskew.predictor import Predictor
from unskew.runtime.embedding import Run
from unskew.support.arrays import Array
from unskew_training.audit.maps import Mapper, map_scope
from unskew_training.audit.request import AuditRequest
from unskew_training.audit.subjects.subject import Subject
from unskew_training.backbones.source import is_commit, resolve


def bundle_subject(request: AuditRequest) -> Subject:
    predictor = predictor_of(cast(Model, request.model), request.device)
    bundle, embedder = predictor.bundle, predictor.embedder
    head = bundle.head("plain" if request.plain else "main")
    dataset = load_dataset(request.data, bundle.task, split=request.split, usual_split="val", columns=request.columns)
    graphs = bundle.encoder.info.graphs
    mapper, run = None, None
    if request.cam not in (None, "served"):
        mapper = _library_mapper(bundle, head, request)
    elif request.cam or "heatmap" in graphs:
        mapper, run = _served_mapper(predictor, head)
    dataset, embeddings = embedder.dataset(dataset, run)
    name = f"{bundle.task.name} ({'plain' if request.plain else bundle.manifest.method}, {bundle.id})"
    own = embedder if "text" in graphs else None
    return Subject(name, bundle.task, dataset, head.probabilities(embeddings), mapper, own)


def load_amplified(model: Model, subject: Subject, device: str) -> tuple[str, Array]:
    """Another bundle's name, and the probabilities that it gives for the subject's images and classes."""
    predictor = predictor_of(model, device)
    name = model.model if isinstance(model, Classifier) else Path(model).name
    if sorted(predictor.labels) != sorted(subject.task.labels):
        raise UnskewError(f"{name}: its classes are {listed(predictor.labels)}, not {listed(subject.task.labels)}")
    embeddings = predictor.embedder.images(subject.dataset.images, len(subject.dataset.images))
    probabilities = predictor.bundle.head("main").probabilities(embeddings)
    return name, probabilities[:, np.array([predictor.labels.index(label) for label in subject.task.labels])]


def _served_mapper(predictor: Predictor, head: Head) -> tuple[Mapper, Run | None]:
    """The mapper, and a pass that embeds images and hands it the heatmap of each one's answer."""
    explainer, encoder = Explainer(predictor), predictor.image_encoder
    mapper = Mapper(
        "served",
        predictor.preprocessing,
        lambda pixels, target: explainer.explain(pixels, head, head.labels[target]).heatmap,
        predictor.embedder.image_cache(*map_scope("served", head), encoder.encoder.info.graphs["heatmap"].digest),
        encoder.cores,
    )

    def embed_and_map(batch: list[Array]) -> Array:
        attributions = [explainer.explain(pixels, head) for pixels in batch]
        for pixels, each in zip(batch, attributions, strict=True):
            mapper.remember(pixels, head.labels.index(each.target), each.heatmap)
        return np.stack([each.answer.embedding for each in attributions])

    # On a CPU, a heatmap is nearly free in the pass that embeds an image, and costs a whole pass later.
    return mapper, embed_and_map if encoder.device == "cpu" else None


def _library_mapper(bundle: Bundle, head: Head, request: AuditRequest) -> Mapper:
    from unskew_training.audit.library_cams import library_mapper
    from unskew_training.backbones.loading import load_backbone

    info = bundle.encoder.info
    need = f"--cam {request.cam} needs the torch weights that the bundle was made from"
    if "text" not in info.graphs:
        raise UnskewError(f"{need}, and a fine-tuned bundle keeps none; use --cam served")
    own = f"{info.name}@{info.revision}" if info.name.startswith("hf:") and is_commit(info.revision) else info.name
    try:
        source = resolve(request.encoder or own)
    except UnskewError as error:
        raise UnskewError(f"{need}; name them with --encoder ({error})") from error
    if source.revision != info.revision:
        raise UnskewError(f"{need}, {info.name} at {info.revision[:12]}; name them with --encoder")
    # The maps are of what the bundle sees, whatever its library would do with the pixels today.
    backbone = replace(load_backbone(source), preprocessing=info.preprocessing)
    return library_mapper(backbone, source.revision, head, request.cam, request.device)
