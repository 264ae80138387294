"""A timm or torchvision classifier as the subject of an audit."""

from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from torch import nn
from torchvision import models

from unskew.data.datasets import load_dataset
from unskew.errors import ImageError, UnskewError, first_line
from unskew.head import Head
from unskew.runtime.preprocessing import Preprocessing
from unskew.support.arrays import Array
from unskew.support.files import sha256_of
from unskew.support.notices import notice, progress
from unskew.support.parallel import chunks, cpu_count, ordered_map
from unskew.task_sources import task_of
from unskew_training.audit.library_cams import library_mapper
from unskew_training.audit.settings import Settings
from unskew_training.audit.subjects.subject import Subject
from unskew_training.backbones.backbone import Backbone, PixelEncoder, Tap, Tower
from unskew_training.backbones.from_timm import timm_backbone
from unskew_training.devices import torch_device

_BATCH_SIZE = 16


def checkpoint_subject(spec: str, data: Path, split: str | None, settings: Settings) -> Subject:
    library, _, rest = spec.partition(":")
    architecture, _, location = rest.partition("/")
    file = Path(location).expanduser()
    if not architecture or not file.is_file():
        raise UnskewError(f"{spec}: give an architecture and a file of its weights, as in {library}:resnet50/model.pt")
    if settings.cam == "served":
        raise UnskewError("only a bundle has a served heatmap; choose another --cam")
    if settings.classes:
        task = task_of([name.strip() for name in settings.classes.split(",")], "--classes")
        dataset = load_dataset(data, task, split=split, usual_split="val")
    else:
        dataset = load_dataset(data, None, split=split, usual_split="val")
        task = task_of(sorted(set(dataset.labels)), data)
        notice(f"Taking the checkpoint's outputs as {', '.join(task.labels)}; --classes gives another order.")

    count, device = len(task.labels), torch_device(settings.device)
    backbone = load_checkpoint(library, architecture, file, count)
    notice(f"Running {architecture} on {device} at fp32.")
    # The network's "embedding" is its logits, so its head does nothing.
    head = Head(
        task.labels, np.eye(count, dtype=np.float32), np.ones(count, int), np.zeros(count), 1.0, normalise=False
    )
    mapper = None
    if settings.cam or backbone.tap:
        mapper = library_mapper(backbone, f"{library} {architecture} {sha256_of(file)}", head, settings.cam, device)
    logits = _logits(backbone, dataset.images, device)
    if not np.isfinite(logits).all():
        raise UnskewError(f"{file}: the network gives NaN or infinity")
    return Subject(f"{library}:{architecture}/{file.name}", task, dataset, head.probabilities(logits), mapper)


def load_checkpoint(library: str, architecture: str, file: Path, classes: int) -> Backbone:
    try:
        if library == "timm":
            network: Any = timm.create_model(architecture, num_classes=classes)
        else:
            network = models.get_model(architecture, num_classes=classes)
    except (RuntimeError, ValueError) as error:
        raise UnskewError(f"{library} has no architecture {architecture!r}") from error
    try:
        # timm's reader takes safetensors, unwraps trainers' checkpoints, and runs no pickled code.
        weights = timm.models.load_state_dict(str(file), weights_only=True)
    except Exception as error:  # torch reports a foreign file with many types.
        raise UnskewError(f"{file}: not a file of weights; save model.state_dict() ({first_line(error)})") from error
    try:
        network.load_state_dict(weights)
    except (RuntimeError, TypeError) as error:
        cause = str(error).splitlines()[-1].strip()[:200]
        raise UnskewError(f"{file}: not the weights of a {architecture} with {classes} classes: {cause}") from error
    return timm_backbone(network) if library == "timm" else _torchvision_backbone(network, architecture)


def _torchvision_backbone(network: Any, architecture: str) -> Backbone:
    transform = next(iter(models.get_model_weights(architecture))).transforms()
    preprocessing = Preprocessing(
        width=transform.crop_size[0],
        height=transform.crop_size[0],
        mode="crop",
        short_side=transform.resize_size[0],
        crop_rounding="even",
        resample=transform.interpolation.value,
        mean=transform.mean,
        std=transform.std,
    )
    tap = None
    if isinstance(network, models.VisionTransformer):
        tap = Tap(f"encoder.layers.encoder_layer_{len(network.encoder.layers) - 1}", 1)
    elif hasattr(network, "avgpool"):
        tap = Tap("avgpool", None)
    elif hasattr(network, "features"):
        # DenseNet and MobileNetV2 pool with a function, which takes no hook.
        network.features = nn.Sequential(network.features, nn.Identity())
        tap = Tap("features.1", None)
    return Backbone(Tower(network, lambda model, pixels: model(pixels)), preprocessing, transform, 1.0, tap)


def _logits(backbone: Backbone, paths: list[Path], device: str) -> Array:
    network = PixelEncoder(backbone).to(device)

    def load(path: Path) -> Array:
        try:
            return backbone.preprocessing.load(path)
        except ImageError as error:
            raise ImageError(f"{path}: {error}") from error

    @torch.no_grad()
    def run(batch: list[Array]) -> Array:
        return network(torch.from_numpy(np.stack(batch)).to(device))[0].cpu().numpy()

    batches = map(run, chunks(ordered_map(load, paths, cpu_count()), _BATCH_SIZE))
    return np.stack(list(progress(chain.from_iterable(batches), "Classifying", len(paths))))
