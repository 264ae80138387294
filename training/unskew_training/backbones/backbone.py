"""What export needs to know of a model, whichever library it came from."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from tokenizers import Tokenizer
from torch import Tensor, nn

from unskew.preprocessing import Preprocessing
from unskew.tokenizing import Tokenizing


class Tower(nn.Module):
    """One side of a two-tower model, as a module from one tensor to its embedding."""

    def __init__(self, model: nn.Module, encode: Callable[[Any, Tensor], Tensor]) -> None:
        super().__init__()
        self.model, self._encode = model, encode
        self.eval()

    def forward(self, inputs: Tensor) -> Tensor:
        return self._encode(self.model, inputs)


@dataclass(frozen=True)
class Tap:
    """Where heatmaps are read: the input of the module at `path` inside the image tower's model.

    It must be the last place where the image still has a position and a gradient. For tokens, `prefix` counts the
    class and register tokens ahead of the patches; None means maps of shape (batch, channels, rows, columns).
    """

    path: str
    prefix: int | None


@dataclass(frozen=True)
class TextSide:
    tower: Tower
    tokenizer: Tokenizer
    tokenizing: Tokenizing
    reference_tokens: Callable[[list[str]], Tensor]


@dataclass(frozen=True)
class Backbone:
    """`reference_pixels` and `text.reference_tokens` are the source library's own, for export to check ours against."""

    image: Tower
    preprocessing: Preprocessing
    reference_pixels: Callable[[Image.Image], Tensor]
    logit_scale: float
    tap: Tap | None
    text: TextSide | None = None


class PixelEncoder(nn.Module):
    """uint8 pixels (batch, height, width, 3) -> the raw embedding and, where there is a tap, the features at it."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.tower, self.tap = backbone.image, backbone.tap
        self._aspect = backbone.preprocessing.height / backbone.preprocessing.width
        self.register_buffer("mean", torch.tensor(backbone.preprocessing.mean) * 255)
        self.register_buffer("std", torch.tensor(backbone.preprocessing.std) * 255)
        self.eval()

    def normalised(self, pixels: Tensor) -> Tensor:
        return ((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        if self.tap is None:
            return (self.tower(self.normalised(pixels)),)
        seen: list[Tensor] = []
        with self.at_tap(seen.append):
            embedding = self.tower(self.normalised(pixels))
        return embedding, seen[0]

    def as_maps(self, features: Tensor) -> Tensor:
        """Features at the tap, or their gradient, as (batch, channels, rows, columns)."""
        if self.tap is None or self.tap.prefix is None:
            return features
        patches = features[:, self.tap.prefix :].transpose(1, 2)
        return patches.unflatten(2, (round((patches.shape[2] * self._aspect) ** 0.5), -1))

    @contextmanager
    def at_tap(self, visit: Callable[[Tensor], Tensor | None]) -> Iterator[None]:
        """Show `visit` the features on each forward pass. What it returns, if anything, takes their place."""
        assert self.tap is not None

        def hook(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
            replacement = visit(inputs[0])
            return None if replacement is None else (replacement, *inputs[1:])

        with self.tower.model.get_submodule(self.tap.path).register_forward_pre_hook(hook):
            yield
