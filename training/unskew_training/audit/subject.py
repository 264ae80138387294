"""The model under audit: a bundle, a timm or torchvision checkpoint, or a table of some model's predictions."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Literal, Self, cast

import numpy as np

from unskew.bundle import Bundle
from unskew.classifier import Classifier, Model, bundle_of, is_predictions, predictor_of
from unskew.data.datasets import Data, Dataset
from unskew.data.predictions import read_predictions
from unskew.errors import UnskewError, listed
from unskew.evaluation.card import how_made
from unskew.head import Head
from unskew.heatmaps import Explainer
from unskew.output import PLAIN, Output
from unskew.runtime.embedding import Embedder
from unskew.support.arrays import Array
from unskew.support.files import sha256_of
from unskew.support.notices import notice, warn
from unskew.task import Task
from unskew.task_sources import task_of
from unskew_training.audit.vig import HeatmapSource, embed_and_map, served_heatmaps
from unskew_training.backbones.source import is_commit, resolve
from unskew_training.defaults import ENCODER

_WEIGHT_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".safetensors")

# Reads DATA, with its labels spelled as in the task if there is one.
DataReader = Callable[[Task | None], Dataset]


@dataclass(frozen=True)
class Subject:
    """`probabilities` is (images of `dataset`, classes of `task`).

    `heatmap_source` is None for a model without heatmaps. `embedder` is the model's own, if it has a text side to
    match. `heatmap_source_of` gives the heatmaps of another head on that embedder.
    """

    name: str
    task: Task
    dataset: Dataset
    probabilities: Array
    heatmap_source: HeatmapSource | None = None
    embedder: Embedder | None = None
    heatmap_source_of: Callable[[Head], HeatmapSource] | None = None

    def narrowed_to(self, readable: Dataset) -> Self:
        """For what `Dataset.without` left of the subject's data."""
        kept = set(map(id, readable.examples))
        rows = [row for row, example in enumerate(self.dataset.examples) if id(example) in kept]
        return replace(self, dataset=readable, probabilities=self.probabilities[rows])

    @cached_property
    def image_names(self) -> list[str]:
        """As findings list them: a file by its whole path, and any other image by its place in the data."""
        return [str(image.absolute() if isinstance(image, Path) else image) for image in self.dataset.images]


@dataclass(frozen=True)
class AmplifiedModel:
    """FACTS's model with amplified shortcuts. `heatmap_source` knows the subject's class c by the index `order[c]`."""

    name: str | None
    probabilities: Array
    heatmap_source: HeatmapSource | None
    order: Array


def load_subject(
    model: Model | Data,
    read: DataReader,
    *,
    plain: bool,
    classes: list[str] | None,
    cam: str | None,
    vig: bool,
    encoder: str | None,
    columns: Mapping[str, str] | None,
    device: str,
) -> Subject:
    """Run the model on the data, or look its answers up. The keywords are `unskew.audit`'s."""
    name, kind = _identified(model)
    if plain and kind != "bundle":
        raise UnskewError(f"{name}: only a bundle has a plain head; leave --plain out")
    if classes and kind != "checkpoint":
        raise UnskewError(f"{name}: it names its own classes; leave --classes out")
    if kind == "checkpoint":
        return checkpoint_subject(name, read, classes, cam, device)
    if kind == "bundle":
        return _bundle_subject(cast(Model, model), read, plain, cam, vig, encoder, device)
    if cam:
        raise UnskewError(f"{name}: a table of predictions has no heatmaps; leave --cam out")
    return table_subject(cast(Data, model), read(None), columns)


def _identified(model: object) -> tuple[str, Literal["bundle", "checkpoint", "table"]]:
    """Its name for messages, and what it is."""
    if isinstance(model, Classifier):
        return "the classifier", "bundle"
    if not isinstance(model, str | os.PathLike):
        return "the model", "table"
    name, path = str(model), Path(model)
    if name.startswith(("timm:", "torchvision:")):
        return name, "checkpoint"
    if path.suffix.lower() in _WEIGHT_SUFFIXES:
        raise UnskewError(f"{name}: name its architecture too: timm:ARCH/{name} or torchvision:ARCH/{name}")
    if not path.exists():
        raise UnskewError(f"{name}: no such bundle or table; a checkpoint is timm:ARCH/FILE or torchvision:ARCH/FILE")
    return name, "table" if is_predictions(path) else "bundle"


def _bundle_subject(
    model: Model, read: DataReader, plain: bool, cam: str | None, vig: bool, encoder: str | None, device: str
) -> Subject:
    bundle = bundle_of(model)
    output, dataset = bundle.output(PLAIN) if plain else bundle.main, read(bundle.task)
    predictor = predictor_of(model, device, bundle)
    embedder, graphs = predictor.embedder, bundle.encoder.info.graphs
    heatmap_source_of: Callable[[Head], HeatmapSource] | None = None
    if cam not in (None, "served"):
        heatmap_source_of = _grad_cam_of(bundle, cam, encoder, device)
    elif cam or "heatmap" in graphs:
        heatmap_source_of = partial(served_heatmaps, predictor)
    heatmap_source, run = heatmap_source_of(output.head) if heatmap_source_of else None, None
    # On a CPU, a heatmap costs far less in the pass that embeds an image than in a pass of its own. That pays only if
    # many images need one: the report shows a few hundred at most.
    needs_many = vig or any(example.mask for example in dataset.examples)
    if needs_many and heatmap_source and heatmap_source.cam == "served" and predictor.image_encoder.device == "cpu":
        run = partial(embed_and_map, Explainer(predictor), output.head, heatmap_source)
    dataset, embeddings = embedder.dataset(dataset, run)
    name = f"{bundle.task.name} ({PLAIN if plain else how_made(bundle.manifest)}, {bundle.id})"
    own = embedder if "text" in graphs else None
    return Subject(
        name, bundle.task, dataset, output.score(embeddings).probabilities, heatmap_source, own, heatmap_source_of
    )


def _grad_cam_of(bundle: Bundle, cam: str | None, encoder: str | None, device: str) -> Callable[[Head], HeatmapSource]:
    """Loads the torch weights that the bundle was made from, once for all the heads that are mapped."""
    from unskew_training.audit.networks import grad_cam_heatmaps
    from unskew_training.backbones.loader import load_backbone

    info = bundle.encoder.info
    need = f"--cam {cam} needs the torch weights that the bundle was made from"
    if "text" not in info.graphs:
        raise UnskewError(f"{need}, and a fine-tuned bundle keeps none; use --cam served")
    own = f"{info.name}@{info.revision}" if info.name.startswith("hf:") and is_commit(info.revision) else info.name
    try:
        source = resolve(encoder or own)
    except UnskewError as error:
        raise UnskewError(f"{need}; name them with --encoder ({error})") from error
    if source.revision != info.revision:
        raise UnskewError(f"{need}, {info.name} at {info.revision[:12]}; name them with --encoder")
    # The maps are of what the bundle sees, whatever its library would do with the pixels today.
    backbone = replace(load_backbone(source), preprocessing=info.preprocessing)
    return partial(grad_cam_heatmaps, backbone, source.revision, cam=cam, device=device)


def checkpoint_subject(spec: str, read: DataReader, classes: list[str] | None, cam: str | None, device: str) -> Subject:
    library, _, rest = spec.partition(":")
    architecture, _, location = rest.partition("/")
    file = Path(location).expanduser()
    if not architecture or not file.is_file():
        raise UnskewError(f"{spec}: give an architecture and a file of its weights, as in {library}:resnet50/model.pt")
    if cam == "served":
        raise UnskewError("only a bundle has a served heatmap; choose another --cam")
    task = task_of(classes, "--classes") if classes else None
    dataset = read(task)
    if task is None:
        task = task_of(sorted(set(dataset.labels)), dataset.name)
        notice(f"Taking the checkpoint's outputs as {', '.join(task.labels)}; --classes gives another order.")

    from unskew_training.audit.networks import checkpoint_logits, grad_cam_heatmaps, load_checkpoint
    from unskew_training.backbones.backbone import torch_device

    count, device = len(task.labels), torch_device(device)
    backbone = load_checkpoint(library, architecture, file, count)
    notice(f"Running {architecture} on {device} at fp32.")
    if library == "torchvision" or "." not in architecture:
        # A file of weights does not say how its images were prepared.
        pixels, other = backbone.preprocessing, "; timm:ARCH.TAG/FILE takes that tag's" if library == "timm" else ""
        warn(
            f"Preparing images as {library} does for {architecture}: {pixels.width} pixels, "
            f"mean {pixels.mean}, deviation {pixels.std}{other}."
        )
    # The network's "embedding" is its logits, so its head does nothing.
    head = Head(
        task.labels, np.eye(count, dtype=np.float32), np.ones(count, int), np.zeros(count), 1.0, normalise=False
    )
    heatmap_source = None
    if cam or backbone.target_layer:
        heatmap_source = grad_cam_heatmaps(backbone, f"{library} {architecture} {sha256_of(file)}", head, cam, device)
    dataset, logits = checkpoint_logits(backbone, dataset, device)
    if not np.isfinite(logits).all():
        raise UnskewError(f"{file}: the network gives NaN or infinity")
    probabilities = Output(head).score(logits).probabilities
    return Subject(f"{library}:{architecture}/{file.name}", task, dataset, probabilities, heatmap_source)


def table_subject(table: Data, dataset: Dataset, columns: Mapping[str, str] | None = None) -> Subject:
    """`table` has `path` and `prediction`, in a file or in memory, or is the folder that `unskew score` wrote."""
    name = Path(table).name if isinstance(table, str | os.PathLike) else "the table of predictions"
    dataset, predictions = read_predictions(table, dataset, columns)
    classes, predicted = sorted(set(dataset.labels)), dict.fromkeys(each.label for each in predictions)
    if predicted.keys().isdisjoint(classes):
        raise UnskewError(f"{name}: it predicts {listed(predicted)}; DATA has {listed(classes)}")
    if others := [label for label in predicted if label not in classes]:
        notice(f"{name}: no image is labelled {listed(others)}, so those predictions count as errors.")
    if predictions[0].score is None:
        notice(f"{name}: it has no scores, so every prediction counts as certain; --column score=NAME names them.")
    task = task_of([*classes, *others], dataset.name)

    index = {label: position for position, label in enumerate([*classes, *others])}
    chosen = np.eye(len(index))[[index[each.label] for each in predictions]]
    # However low its score, the prediction stays the likeliest class.
    scores = np.maximum([[1.0 if each.score is None else each.score] for each in predictions], 1.01 / len(index))
    return Subject(name, task, dataset, np.where(chosen, scores, (1 - scores) / (len(index) - 1)))


def load_amplified(model: Model, subject: Subject, device: str) -> AmplifiedModel:
    predictor = predictor_of(model, device)
    name = model.model if isinstance(model, Classifier) else Path(model).name
    if sorted(predictor.labels) != sorted(subject.task.labels):
        raise UnskewError(f"{name}: its classes are {listed(predictor.labels)}, not {listed(subject.task.labels)}")
    embeddings = predictor.embedder.images(subject.dataset.images, len(subject.dataset.images))
    head, probabilities = predictor.bundle.main.head, predictor.bundle.main.score(embeddings).probabilities
    heatmap_source = served_heatmaps(predictor, head) if "heatmap" in predictor.bundle.encoder.info.graphs else None
    order = np.array([predictor.labels.index(label) for label in subject.task.labels])
    return AmplifiedModel(name, probabilities[:, order], heatmap_source, order)


def matching_embedder(subject: Subject, name: str | None, device: str) -> Embedder:
    """What matches images to words: the encoder of that name, else the subject's own, else the default."""
    if subject.embedder and not name:
        return subject.embedder
    from unskew_training.export.cache import exported_encoder

    encoder = exported_encoder(name or ENCODER)
    notice(f"Matching images to words with {encoder.info.name}.")
    return Embedder(encoder, device)
