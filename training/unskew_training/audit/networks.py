"""A torch network under audit: a timm or torchvision checkpoint, and any network's heatmaps by Grad-CAM or its kin."""

import io
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_grad_cam as library
import timm
import torch
from torch import Tensor, nn
from torchvision import models

from unskew.data.datasets import Dataset
from unskew.errors import ImageError, UnskewError, first_line
from unskew.head import Head
from unskew.heatmaps import enlarge, rescale
from unskew.runtime.preprocessing import Preprocessing
from unskew.support.arrays import Array
from unskew.support.cache import Cache
from unskew.support.notices import notice
from unskew.support.parallel import chunks
from unskew_training.audit.vig import HeatmapSource, cache_names
from unskew_training.backbones.backbone import Backbone, PixelEncoder, TargetLayer, Tower, load_each, torch_device
from unskew_training.backbones.from_timm import timm_backbone

# A larger batch is no quicker on a CPU, and takes more memory.
_BATCH_SIZE = 16

_CAMS = {
    "gradcam": library.GradCAM,
    "gradcam++": library.GradCAMPlusPlus,
    "hirescam": library.HiResCAM,
    "scorecam": library.ScoreCAM,
    "fullgrad": library.FullGrad,
}
# The library enlarges its maps to the input's size, which would only fill the cache.
_MAP_SIZE = (56, 56)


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
    target_layer = None
    if isinstance(network, models.VisionTransformer):
        target_layer = TargetLayer(f"encoder.layers.encoder_layer_{len(network.encoder.layers) - 1}", 1)
    elif hasattr(network, "avgpool"):
        target_layer = TargetLayer("avgpool", None)
    elif hasattr(network, "features"):
        # DenseNet and MobileNetV2 pool with a function, which takes no hook.
        network.features = nn.Sequential(network.features, nn.Identity())
        target_layer = TargetLayer("features.1", None)
    return Backbone(Tower(network, lambda model, pixels: model(pixels)), preprocessing, transform, 1.0, target_layer)


@torch.no_grad()
def checkpoint_logits(backbone: Backbone, dataset: Dataset, device: str) -> tuple[Dataset, Array]:
    """The data without its unreadable images, and the logits of the rest."""
    network, errors = PixelEncoder(backbone).to(device), {}

    def readable() -> Iterator[Array]:
        for row, pixels in enumerate(load_each(backbone.preprocessing, dataset.images, "Classifying")):
            if isinstance(pixels, ImageError):
                errors[row] = pixels
            else:
                yield pixels

    batches = (torch.from_numpy(np.stack(batch)).to(device) for batch in chunks(readable(), _BATCH_SIZE))
    logits = [network(batch)[0].cpu().numpy() for batch in batches]
    return dataset.without(errors), np.concatenate(logits)


class _Hooked(nn.Module):
    """The library reads a module's output, and we read the target layer's input. So that goes through `passage`."""

    def __init__(self, encoder: PixelEncoder) -> None:
        super().__init__()
        self.encoder, self.passage = encoder, nn.Identity()

    def forward(self, normalised: Tensor) -> Tensor:
        # The weights are frozen, so the backward pass ends here. The copy is for layers that work in place.
        with self.encoder.at_activations(lambda features: self.passage(features.requires_grad_()).clone()):
            return self.encoder.tower(normalised)


def grad_cam_heatmaps(backbone: Backbone, weights: str, head: Head, cam: str | None, device: str) -> HeatmapSource:
    """`weights` identifies the network for the cache. The maps are of a class's margin, as the served ones are."""
    if backbone.target_layer is None:
        raise UnskewError("this architecture has no layer that heatmaps can be read at; leave --cam out")
    is_convolutional = backbone.target_layer.prefix is None
    # On a ViT, Grad-CAM's averaged gradients do no better than chance.
    cam = cam or ("gradcam" if is_convolutional else "hirescam")
    if cam == "fullgrad" and not is_convolutional:
        raise UnskewError("--cam fullgrad needs a convolutional network, and this is a transformer; try hirescam")
    if cam == "scorecam":
        notice("ScoreCAM runs the network once for each of an image's channels: hundreds of times the other methods.")
    device = torch_device(device)
    encoder = PixelEncoder(backbone).requires_grad_(False).to(device)
    network, layers = _Hooked(encoder), []
    if cam != "fullgrad":
        layers.append(network.passage)

    def compute(pixels: Array, target: int) -> Array:
        normalised = encoder.normalised(torch.tensor(pixels[None], device=device)).contiguous()
        # ScoreCAM draws a progress bar for each image.
        with _CAMS[cam](network, layers, reshape_transform=encoder.as_maps) as method, redirect_stderr(io.StringIO()):
            heatmap = method(normalised, [_margin(head, target)])[0]
        return rescale(enlarge(np.nan_to_num(heatmap), _MAP_SIZE))

    names = [*cache_names(cam, head), weights, backbone.preprocessing.model_dump_json()]
    return HeatmapSource(cam, backbone.preprocessing, compute, Cache(*names))


def _margin(head: Head, target: int) -> Callable[[Tensor], Tensor]:
    """The head's margin as a function of a torch embedding: the head's own value, with the head's own gradient."""

    def margin(embedding: Tensor) -> Tensor:
        point = embedding.detach().cpu().numpy()
        logits = head.logits(point[None])[0]
        gradient = torch.from_numpy(head.margin_gradient(point, target)).to(embedding.device)
        return (embedding - embedding.detach()) @ gradient + float(logits[target] - np.delete(logits, target).max())

    return margin
