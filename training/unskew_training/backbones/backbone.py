"""A torch model, whichever library it came from: what export needs to know of it, its input and its device."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from unskew.data.sources import ImageRef
from unskew.errors import ImageError, UnskewError
from unskew.runtime.preprocessing import Preprocessing
from unskew.runtime.tokenizer import TokenizerSettings
from unskew.support.arrays import Array
from unskew.support.notices import progress
from unskew.support.parallel import cpu_count, ordered_map

Visit = Callable[[Tensor], Tensor | None]
# As transformers, open_clip with torchvision, and timm name it.
_FIRST_NORMS = ("layer_norm1", "ln_1", "norm1")


class Tower(nn.Module):
    """One side of a two-tower model, as a module from one tensor to its embedding."""

    def __init__(self, model: nn.Module, encode: Callable[[Any, Tensor], Tensor]) -> None:
        super().__init__()
        self.model, self._encode = model, encode
        self.eval()

    def forward(self, inputs: Tensor) -> Tensor:
        return self._encode(self.model, inputs)


@dataclass(frozen=True)
class TargetLayer:
    """Where heatmaps are read: the input of the module at `path` inside the image tower's model.

    It must be the last place where the image still has a position and a gradient. For tokens, `prefix` counts the
    class and register tokens ahead of the patches; None means maps of shape (batch, channels, rows, columns).
    """

    path: str
    prefix: int | None


@dataclass(frozen=True)
class TextSide:
    """`added_lower_casing` is True where `tokenizer` lowers the case and the library's own does not."""

    tower: Tower
    tokenizer: Tokenizer
    tokenizing: TokenizerSettings
    reference_tokens: Callable[[list[str]], Tensor]
    added_lower_casing: bool = False


@dataclass(frozen=True)
class Backbone:
    """`reference_pixels` and `text.reference_tokens` are the source library's own, for export to check ours against.

    `preview` makes the image tower that fast mode tries first. It takes the same input, and shrinks it.
    """

    image: Tower
    preprocessing: Preprocessing
    reference_pixels: Callable[[Image.Image], Tensor]
    logit_scale: float
    target_layer: TargetLayer | None
    text: TextSide | None = None
    preview: Callable[[], Tower] | None = None


def preview_side(side: int, patch: int) -> int:
    """About half the patches: 160 pixels for 224. At a quarter, models break down."""
    return max(round(side * 5 / 7 / patch), 1) * patch


def shrunk(pixels: Tensor, side: int) -> Tensor:
    return nn.functional.interpolate(pixels, (side, side), mode="bicubic", antialias=True)


class PixelEncoder(nn.Module):
    """uint8 pixels (batch, height, width, 3) -> the raw embedding, and the features at any target layer."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.tower, self.target_layer = backbone.image, backbone.target_layer
        self._aspect = backbone.preprocessing.height / backbone.preprocessing.width
        self.register_buffer("mean", torch.tensor(backbone.preprocessing.mean)[:, None, None] * 255)
        self.register_buffer("std", torch.tensor(backbone.preprocessing.std)[:, None, None] * 255)
        self.eval()

    def normalised(self, pixels: Tensor) -> Tensor:
        # Channels first at once: broadcasting over a last axis of 3 is several times slower.
        return (pixels.permute(0, 3, 1, 2).float() - self.mean) / self.std

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        if self.target_layer is None:
            return (self.tower(self.normalised(pixels)),)
        seen: list[Tensor] = []
        with self.at_features(seen.append):
            embedding = self.tower(self.normalised(pixels))
        return embedding, seen[0]

    def as_maps(self, features: Tensor) -> Tensor:
        """Features at the target layer, or their gradient, as (batch, channels, rows, columns)."""
        if self.target_layer is None or self.target_layer.prefix is None:
            return features
        patches = features[:, self.target_layer.prefix :].transpose(1, 2)
        return patches.unflatten(2, (round((patches.shape[2] * self._aspect) ** 0.5), -1))

    def maps_and_gradients(self, pixels: Tensor, direction: Tensor) -> tuple[Tensor, Tensor]:
        """The activations at the target layer, and the gradient of <embedding, direction> by them, each as maps."""
        leaves: list[Tensor] = []

        def as_leaf(activations: Tensor) -> Tensor:
            leaves.append(activations.detach().requires_grad_())
            return leaves[0]

        with self.at_activations(as_leaf), torch.enable_grad():
            (gradients,) = torch.autograd.grad(self.tower(self.normalised(pixels)), leaves, direction)
        return self.as_maps(leaves[0].detach()), self.as_maps(gradients)

    def at_features(self, visit: Visit) -> RemovableHandle:
        """Show `visit` the target layer's input on each pass. What it returns, if anything, takes its place."""

        def hook(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
            replacement = visit(inputs[0])
            return None if replacement is None else (replacement, *inputs[1:])

        return self._target_module().register_forward_pre_hook(hook)

    def at_activations(self, visit: Visit) -> RemovableHandle:
        """The same for the activations that heatmaps weigh: the features, after a transformer block's first norm.

        A norm ignores each token's length, so ahead of it a token times its gradient sums to zero for every class.
        """
        for name, child in self._target_module().named_children():
            if name in _FIRST_NORMS:
                return child.register_forward_hook(lambda _module, _inputs, output: visit(output))
        return self.at_features(visit)

    def _target_module(self) -> nn.Module:
        assert self.target_layer is not None
        return self.tower.model.get_submodule(self.target_layer.path)


def load_each(preprocessing: Preprocessing, images: Sequence[ImageRef], what: str) -> Iterable[Array | ImageError]:
    """Each image's pixels, or the error that names it. Threads decode ahead, and progress is shown as `what`."""

    def load(image: ImageRef) -> Array | ImageError:
        try:
            return preprocessing.load(image)
        except ImageError as error:
            return type(error)(f"{image}: {error}")

    return progress(ordered_map(load, images, cpu_count()), what, len(images))


def torch_device(asked: str) -> str:
    if asked == "cuda" and not torch.cuda.is_available():
        raise UnskewError("CUDA is not available: torch sees no GPU; check the driver, or pass --device cpu")
    return "cuda" if asked != "cpu" and torch.cuda.is_available() else "cpu"
