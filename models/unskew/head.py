"""The one head that every method returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import softmax

from unskew.support.arrays import Array, dots, unit


@dataclass(frozen=True, eq=False)
class Head:
    """logit_c = (logsumexp_j(scale * <normalise(A x), b_cj>) - log |bank_c|) / temperature + offset_c

    `bank` is (vectors, d): the classes' vectors one after another, `sizes[c]` of them for class c.
    `image_matrix` is A and `text_matrix` is B, each (d, d) or None for the identity. The bank already has B applied;
    B is kept for labels that come later. A fine-tuned network's head has `normalise` off.
    """

    labels: tuple[str, ...]
    bank: Array
    sizes: Array
    offsets: Array
    scale: float
    temperature: float = 1.0
    image_matrix: Array | None = None
    text_matrix: Array | None = None
    normalise: bool = True

    @classmethod
    def from_banks(cls, labels: Sequence[str], banks: Sequence[Array] | Array, scale: float) -> Self:
        """`banks[c]` is one vector, or a matrix of them, for class c."""
        matrices = [np.atleast_2d(bank) for bank in banks]
        sizes = np.array([len(matrix) for matrix in matrices], dtype=np.int64)
        bank = np.concatenate(matrices).astype(np.float32)
        return cls(tuple(labels), bank, sizes, np.zeros(len(labels), np.float32), scale)

    def projected(self, image_matrix: Array | None, text_matrix: Array | None) -> Self:
        """Put a projection on a head of plain text vectors."""
        a, b = (None if matrix is None else matrix.astype(np.float32) for matrix in (image_matrix, text_matrix))
        return replace(self, bank=self.bank if b is None else unit(self.bank @ b.T), image_matrix=a, text_matrix=b)

    def plus(self, weight: Array, offsets: Array | float = 0.0) -> Self:
        """Add `weight @ project(x) + offsets` to the logits, by adding one vector to all of each class's bank."""
        bank = self.bank + np.repeat(weight * self.temperature / self.scale, self.sizes, axis=0)
        return replace(self, bank=bank.astype(np.float32), offsets=(self.offsets + offsets).astype(np.float32))

    def restricted(self, labels: Sequence[str]) -> Self:
        """To some of its classes, in this order."""
        kept, banks = [self.labels.index(label) for label in labels], self.banks
        bank = np.concatenate([banks[index] for index in kept])
        return replace(self, labels=tuple(labels), bank=bank, sizes=self.sizes[kept], offsets=self.offsets[kept])

    @cached_property
    def starts(self) -> Array:
        return np.cumsum(self.sizes) - self.sizes

    @property
    def banks(self) -> list[Array]:
        """Each class's vectors, as `from_banks` takes them."""
        return np.split(self.bank, self.starts[1:])

    def project(self, embeddings: Array) -> Array:
        """normalise(A x) for raw embeddings of shape (n, d)."""
        moved = embeddings if self.image_matrix is None else dots(embeddings, self.image_matrix)
        return unit(moved) if self.normalise else moved

    def logits(self, embeddings: Array) -> Array:
        """(n, d) raw embeddings -> (n, classes)."""
        similarities = self.scale * dots(self.project(embeddings), self.bank).astype(np.float64)
        if len(self.bank) == len(self.labels):
            return similarities / self.temperature + self.offsets
        peaks = np.maximum.reduceat(similarities, self.starts, axis=1)
        sums = np.add.reduceat(np.exp(similarities - np.repeat(peaks, self.sizes, axis=1)), self.starts, axis=1)
        return (peaks + np.log(sums / self.sizes)) / self.temperature + self.offsets

    def probabilities(self, embeddings: Array) -> Array:
        return softmax(self.logits(embeddings), axis=1)

    def predict(self, embeddings: Array) -> Array:
        """The index of each embedding's class."""
        return self.logits(embeddings).argmax(axis=1)

    def answers(self, embeddings: Array) -> list[str]:
        return [self.labels[index] for index in self.predict(embeddings)]

    def margin_gradient(self, embedding: Array, target: int) -> Array:
        """The gradient, by one raw embedding, of the target's logit minus that of its strongest rival."""
        logits = self.logits(embedding[None])[0]
        logits[target] = -np.inf
        projected = self.project(embedding[None])[0]
        gradient = self._bank_pull(projected, target) - self._bank_pull(projected, int(logits.argmax()))
        matrix = self.image_matrix
        if self.normalise:
            length = np.linalg.norm(embedding if matrix is None else np.vecdot(matrix, embedding))
            gradient = (gradient - projected * (projected @ gradient)) / length
        # Not `@`, for the reason that `dots` gives.
        return (gradient if matrix is None else np.einsum("i,ij", gradient, matrix)).astype(np.float32)

    def clearance(self, embedding: Array) -> float:
        """About how far, in radians, one raw embedding must turn for the answer to change."""
        logits = self.logits(embedding[None])[0]
        rival, best = np.sort(logits)[-2:]
        slope = np.linalg.norm(self.margin_gradient(embedding, int(logits.argmax()))) * np.linalg.norm(embedding)
        return float((best - rival) / max(slope, 1e-12))

    def _bank_pull(self, projected: Array, index: int) -> Array:
        vectors = self.bank[self.starts[index] : self.starts[index] + self.sizes[index]]
        return self.scale / self.temperature * softmax(self.scale * vectors @ projected) @ vectors
