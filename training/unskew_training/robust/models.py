"""What the loop trains: a residual head on frozen embeddings, or a whole network with its feed of images."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from unskew.data.datasets import Dataset
from unskew.data.sources import ImageRef
from unskew.errors import ImageError, UnskewError, first_line
from unskew.head import Head
from unskew.runtime.encoders import Encoder
from unskew.runtime.preprocessing import Preprocessing
from unskew.support.arrays import Array
from unskew.support.notices import notice, progress
from unskew.support.parallel import cpu_count, ordered_map
from unskew_training.backbones.backbone import Backbone, PixelEncoder, load_each
from unskew_training.export.cache import with_precisions
from unskew_training.export.from_torch import export_backbone
from unskew_training.methods.residual import MAX_LOG_SCALE, Residual
from unskew_training.robust.loop import Feed, Trainable, in_order
from unskew_training.robust.search import Hyperparameters


class ResidualLayer(nn.Module):
    """A `Residual` as a module: it starts at another head, and decays back towards it.

    Only W decays, so the strongest decay leaves the starting head with a fitted temperature and class offsets.
    """

    def __init__(self, start: Head, embeddings: Array) -> None:
        super().__init__()
        self._residual = Residual(start, embeddings)
        self.weight = nn.Parameter(torch.zeros(len(start.labels), embeddings.shape[1]))
        self.offsets = nn.Parameter(torch.zeros(len(start.labels)))
        self.log_scale = nn.Parameter(torch.zeros(()))

    def trainable(self, settings: Hyperparameters) -> Trainable:
        free = frozenset({"offsets", "log_scale"})
        return Trainable(self, settings.optimizer, settings.learning_rate, settings.batch_size, free=free)

    def feed(self, embeddings: Array) -> Feed:
        """Each input is the start's logits, then z."""
        inputs = np.hstack(self._residual.inputs(embeddings), dtype=np.float32)
        return lambda batches: (torch.from_numpy(inputs[rows]) for rows in batches)

    def forward(self, inputs: Tensor) -> Tensor:
        classes = len(self.offsets)
        return self._logit_scale() * inputs[:, :classes] + inputs[:, classes:] @ self.weight.T + self.offsets

    @torch.no_grad()
    def head(self) -> Head:
        return self._residual.head(float(self._logit_scale()), self.weight.numpy(), self.offsets.numpy())

    def _logit_scale(self) -> Tensor:
        return self.log_scale.clamp(-MAX_LOG_SCALE, MAX_LOG_SCALE).exp()


class Network(nn.Module):
    """uint8 pixels -> logits, through a backbone and a new linear layer."""

    def __init__(self, backbone: Backbone, name: str, labels: tuple[str, ...]) -> None:
        super().__init__()
        self.backbone, self.name, self._labels = backbone, name, labels
        self.encoder = PixelEncoder(replace(backbone, target_layer=None))
        height, width = backbone.preprocessing.height, backbone.preprocessing.width
        try:
            with torch.no_grad():
                (embedding,) = self.encoder(torch.zeros(1, height, width, 3, dtype=torch.uint8))
        except (RuntimeError, AssertionError) as error:
            raise UnskewError(f"{name}: it cannot take images of {width} pixels: {first_line(error)}") from error
        self.classifier = nn.Linear(embedding.shape[1], len(labels))
        # From zero, so that the first steps send no noise into the pretrained layers.
        nn.init.zeros_(self.classifier.weight)
        nn.init.zeros_(self.classifier.bias)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.classifier(self.encoder(pixels)[0])

    def head(self) -> Head:
        weight, bias = (each.detach().cpu().numpy() for each in self.classifier.parameters())
        return replace(Head.from_banks(self._labels, weight, scale=1.0), offsets=bias, normalise=False)

    @torch.no_grad()
    def embed(self, images: Sequence[ImageRef], batch_size: int, device: str) -> Array:
        batches = image_feed(self.backbone.preprocessing, images)(in_order(len(images), batch_size))
        self.to(device)
        return np.concatenate([self.encoder(pixels.to(device))[0].cpu().numpy() for pixels in batches])

    def export(self, folder: Path) -> Encoder:
        """fp32 for CPUs and fp16 for CUDA. The int8 recipe is a ViT's: it would leave every convolution in fp32."""
        self.cpu()
        info = export_backbone(self.backbone, self.name, self.digest(), folder)
        try:
            return with_precisions(folder, info, ["fp32", "fp16"])
        except UnskewError as error:
            notice(f"The bundle will run in fp32 on CUDA too: {str(error).partition(';')[0]}.")
            return with_precisions(folder, info, ["fp32"])

    def digest(self) -> str:
        digest = hashlib.sha256()
        for tensor in self.state_dict().values():
            digest.update(tensor.numpy().tobytes())
        return digest.hexdigest()


def load_network(spec: str, side: int | None, labels: tuple[str, ...]) -> Network:
    # timm takes seconds to import, and training a head does without it.
    from unskew_training.backbones.from_timm import load_timm

    return Network(*load_timm(spec, side), labels)


def image_feed(preprocessing: Preprocessing, images: Sequence[ImageRef]) -> Feed:
    """Decodes ahead of the loop on threads, with the very preprocessing that the bundle will serve with."""

    def load(rows: Array) -> Tensor:
        return torch.from_numpy(np.stack([_pixels(preprocessing, images[row]) for row in rows]))

    return lambda batches: progress(ordered_map(load, batches, cpu_count()), "Images", len(batches), "batch")


class ImageCheck:
    """Decodes every image ahead of the first epoch. `digests` holds one of each data set's pixels, in turn."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        self._preprocessing = preprocessing
        self.digests: list[bytes] = []

    def readable(self, dataset: Dataset) -> Dataset:
        digest, errors = hashlib.sha256(), {}
        for row, pixels in enumerate(load_each(self._preprocessing, dataset.images, "Checking")):
            if isinstance(pixels, ImageError):
                errors[row] = pixels
            else:
                digest.update(pixels.tobytes())
        self.digests.append(digest.digest())
        return dataset.without(errors)


def _pixels(preprocessing: Preprocessing, image: ImageRef) -> Array:
    try:
        return preprocessing.load(image)
    except ImageError as error:
        raise ImageError(f"{image}: {error}") from error
