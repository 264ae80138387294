"""A linear probe on top of a head, so that regularisation shrinks towards that head and not towards nothing."""

from dataclasses import replace
from typing import Literal

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from unskew.head import Head
from unskew.support.arrays import Array

# A start that is no help is turned down this far at most, to keep the head's numbers within float32.
MAX_LOG_TRUST = 5.0
# The standard deviation, in logits, of the prior on offsets. It keeps a handful of labels from running away.
_OFFSET_PRIOR = 3.0
# A group smaller than this is not weighted up any further, or one mislabelled image would steer the fit.
_LEAST_GROUP = 5

# What may change besides the temperature: nothing, the class offsets, or those and a probe with this weight decay.
Freedom = Literal["temperature", "offsets"] | float


class Residual:
    """logits = trust * start(x) + W z + offsets, where z is the start's projected embedding, centred and scaled."""

    def __init__(self, start: Head, embeddings: Array) -> None:
        projected = start.project(embeddings)
        self._start, self._centre = start, projected.mean(axis=0)
        # A mean squared length of 1, so that one learning rate and one range of decays suit every encoder.
        self._spread = float(np.sqrt(projected.var(axis=0).sum())) or 1.0

    def inputs(self, embeddings: Array) -> tuple[Array, Array]:
        """The start's logits, and z."""
        logits = self._start.logits(embeddings)
        features = (self._start.project(embeddings) - self._centre) / self._spread
        return logits - logits.mean(axis=1, keepdims=True), features

    def head(self, trust: float, weight: Array, offsets: Array) -> Head:
        """The same function as a head: adding one vector to all of a class's bank adds a linear term to its logit."""
        start, weight = self._start, weight / self._spread
        temperature = start.temperature / trust
        bank = start.bank + np.repeat(weight * temperature / start.scale, start.sizes, axis=0)
        offsets = trust * start.offsets + offsets - weight @ self._centre
        return replace(start, bank=bank.astype(np.float32), offsets=offsets.astype(np.float32), temperature=temperature)


def balancing_weights(groups: Array) -> Array:
    return 1 / np.maximum(np.bincount(groups)[groups], _LEAST_GROUP)


def fit_residual(
    logits: Array, features: Array, targets: Array, weights: Array, freedom: Freedom
) -> tuple[float, Array, Array]:
    """Return trust, W and offsets at the least weighted cross-entropy."""
    (count, classes), weights = logits.shape, weights / weights.sum()
    decay = 0.0 if isinstance(freedom, str) else freedom
    used = features if decay else features[:, :0]
    # The priors count for less as the effective number of images grows.
    prior, truth = float(weights @ weights), np.eye(classes)[targets]

    def unpack(point: Array) -> tuple[float, Array, Array]:
        return point[0], point[1 : 1 + classes], point[1 + classes :].reshape(classes, -1)

    def loss(point: Array) -> tuple[float, Array]:
        log_trust, offsets, weight = unpack(point)
        trusted = np.exp(log_trust) * logits
        logs = log_softmax(trusted + used @ weight.T.astype(used.dtype) + offsets, axis=1)
        errors = weights[:, None] * (np.exp(logs) - truth)
        penalty = prior * (log_trust**2 + offsets @ offsets / _OFFSET_PRIOR**2) + decay * (weight**2).sum()
        by_trust = (errors * trusted).sum() + prior * log_trust
        by_offsets = (freedom != "temperature") * (errors.sum(axis=0) + prior * offsets / _OFFSET_PRIOR**2)
        by_weight = errors.T.astype(used.dtype) @ used + decay * weight
        gradient = np.concatenate([[by_trust], by_offsets, by_weight.ravel()])
        return penalty / 2 - weights @ logs[np.arange(count), targets], gradient

    start = np.zeros(1 + classes * (1 + used.shape[1]))
    best = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 100, "ftol": 1e-7}).x
    log_trust, offsets, weight = unpack(best)
    trust = float(np.exp(np.clip(log_trust, -MAX_LOG_TRUST, MAX_LOG_TRUST)))
    return trust, weight if decay else np.zeros((classes, features.shape[1])), offsets


def refine(start: Head, embeddings: Array, targets: Array, groups: Array, freedom: Freedom) -> Head:
    """Fit with every group weighing the same."""
    residual = Residual(start, embeddings)
    return residual.head(*fit_residual(*residual.inputs(embeddings), targets, balancing_weights(groups), freedom))
