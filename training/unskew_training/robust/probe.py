"""A head on frozen embeddings that starts at another head and decays back towards it."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from unskew.arrays import Array
from unskew.head import Head
from unskew_training.robust.loop import Feed, Learner
from unskew_training.robust.settings import Settings

# A start that is no help is turned down this far at most, to keep the head's numbers within float32.
_MAX_LOG_TRUST = 5.0


class Probe(nn.Module):
    """logits = trust * start(x) + W z + offsets, where z is the start's projected embedding, centred and scaled.

    Only W decays, so the strongest decay leaves the starting head with a fitted temperature and class offsets.
    """

    def __init__(self, start: Head, embeddings: Array) -> None:
        super().__init__()
        projected = start.project(embeddings)
        self._start, self._centre = start, projected.mean(axis=0)
        # A mean squared length of 1, so that one learning rate and one range of decays suit every encoder.
        self._spread = float(np.sqrt(projected.var(axis=0).sum())) or 1.0
        self.weight = nn.Parameter(torch.zeros(len(start.labels), embeddings.shape[1]))
        self.offsets = nn.Parameter(torch.zeros(len(start.labels)))
        self.log_trust = nn.Parameter(torch.zeros(()))

    def learner(self, settings: Settings) -> Learner:
        free = frozenset({"offsets", "log_trust"})
        return Learner(self, settings.optimizer, settings.learning_rate, settings.batch_size, free=free)

    def feed(self, embeddings: Array) -> Feed:
        """Each input is the start's logits, then z."""
        logits = self._start.logits(embeddings)
        features = (self._start.project(embeddings) - self._centre) / self._spread
        inputs = np.hstack([logits - logits.mean(axis=1, keepdims=True), features], dtype=np.float32)
        return lambda batches: (torch.from_numpy(inputs[rows]) for rows in batches)

    def forward(self, inputs: Tensor) -> Tensor:
        classes = len(self.offsets)
        return self._trust() * inputs[:, :classes] + inputs[:, classes:] @ self.weight.T + self.offsets

    @torch.no_grad()
    def head(self) -> Head:
        """The same function as a head: adding one vector to all of a class's bank adds a linear term to its logit."""
        start, trust, weight = self._start, float(self._trust()), self.weight.numpy() / self._spread
        temperature = start.temperature / trust
        shifts = np.repeat(weight * temperature / start.scale, start.sizes, axis=0)
        offsets = trust * start.offsets + self.offsets.numpy() - weight @ self._centre
        return replace(start, bank=start.bank + shifts, offsets=offsets, temperature=temperature)

    def _trust(self) -> Tensor:
        return self.log_trust.clamp(-_MAX_LOG_TRUST, _MAX_LOG_TRUST).exp()
