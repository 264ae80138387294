"""A linear layer on top of a head, so that regularisation shrinks towards that head and not towards nothing."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.optimize import minimize

from unskew.head import Head
from unskew.support.arrays import Array
from unskew_training.methods.pseudo_groups import principal_components

# The logits of a start that is no help are scaled down this far at most, to keep the head's numbers within float32.
MAX_LOG_SCALE = 5.0
# A group smaller than this is not weighted up any further, or one mislabelled image would steer the fit.
_LEAST_GROUP = 5
# Later components have too little variance for whitening to change them much.
_MOST_COMPONENTS = 20
_USUAL_EFFORT = {"maxiter": 100, "ftol": 1e-7}
_LARGE_EFFORT = {"maxiter": 20, "ftol": 1e-5, "maxcor": 5}

# What may change besides the temperature: nothing, the class offsets, or those and a layer with this weight decay.
Regularisation = Literal["temperature", "offsets"] | float


@dataclass(frozen=True, eq=False)
class Correction:
    """logits = logit_scale * the start's logits + features @ weight.T + offsets"""

    logit_scale: float
    weight: Array
    offsets: Array

    def logits(self, start_logits: Array, features: Array) -> Array:
        return self.logit_scale * start_logits + features @ self.weight.T + self.offsets


class Residual:
    """Its features are the start's projected embeddings, centred and scaled.

    With `whitening`, a principal component that has that share of the variance has it halved, and larger ones more.
    """

    def __init__(self, start: Head, embeddings: Array, whitening: float = 0.0) -> None:
        projected = start.project(embeddings)
        self._start, self._centre = start, projected.mean(axis=0)
        total, count = float(projected.var(axis=0).sum()), min(_MOST_COMPONENTS, min(projected.shape) - 1)
        self._components, self._shrinkage = projected[:0], np.zeros(0)
        if whitening and total and count:
            self._components, variances = principal_components(projected, count)
            self._shrinkage = 1 - (1 + variances / total / whitening) ** -0.5
            total -= float(variances @ (1 - (1 - self._shrinkage) ** 2))
        # A mean squared length of 1, so that one learning rate and one range of decays suit every encoder.
        self._spread = total**0.5 or 1.0

    def inputs(self, embeddings: Array) -> tuple[Array, Array]:
        """The start's logits, and the features."""
        logits, centred = self._start.logits(embeddings), self._start.project(embeddings) - self._centre
        features = self._whitened(centred).astype(centred.dtype)
        return logits - logits.mean(axis=1, keepdims=True), features

    def head(self, logit_scale: float, weight: Array, offsets: Array) -> Head:
        """The same function as a head."""
        start, weight = self._start, self._whitened(weight)
        scaled = replace(start, temperature=start.temperature / logit_scale, offsets=logit_scale * start.offsets)
        return scaled.plus(weight, offsets - weight @ self._centre)

    def _whitened(self, vectors: Array) -> Array:
        return (vectors - (vectors @ self._components.T * self._shrinkage) @ self._components) / self._spread


def is_large(images: int, classes: int) -> bool:
    """Whether one fit takes seconds, so that it is made in single precision, and not many times."""
    return images * classes > 2_000_000


def balancing_weights(groups: Array) -> Array:
    return 1 / np.maximum(np.bincount(groups)[groups], _LEAST_GROUP)


def fit_correction(
    logits: Array,
    features: Array,
    targets: Array,
    weights: Array,
    regularisation: Regularisation,
    offset_prior: float = 1.0,
    log_priors: Array | None = None,
) -> Correction:
    """At the least weighted cross-entropy. `offset_prior` is the standard deviation, in logits, of the offsets' prior.

    `log_priors` are added to each image's logits during the fit alone, so that the correction need not learn them.
    A class that has no labels takes no part, or all that it would learn is that it never occurs.
    """
    seen, among_seen = np.unique(targets, return_inverse=True)
    given = np.zeros(1) if log_priors is None else log_priors[:, seen]
    # The weights lie in the span of the images, which a few dozen of them make far smaller than the whole space.
    basis = np.linalg.qr(features.T).Q if len(features) < features.shape[1] else np.eye(features.shape[1], dtype="f")
    fitted = _minimised(logits[:, seen], features @ basis, among_seen, weights, regularisation, offset_prior, given)
    fitted = replace(fitted, weight=fitted.weight @ basis.T)
    # It keeps pace with what the labelled classes gained on their own images.
    gain = np.mean(np.vecdot(features, fitted.weight[among_seen]) + fitted.offsets[among_seen])
    weight, offsets = np.zeros((logits.shape[1], features.shape[1])), np.full(logits.shape[1], gain)
    weight[seen], offsets[seen] = fitted.weight, fitted.offsets
    return Correction(fitted.logit_scale, weight, offsets)


def _minimised(
    logits: Array,
    features: Array,
    targets: Array,
    weights: Array,
    regularisation: Regularisation,
    offset_prior: float,
    given: Array,
) -> Correction:
    (count, classes), weights = logits.shape, weights / weights.sum()
    decay = 0.0 if isinstance(regularisation, str) else regularisation
    used = features if decay else features[:, :0]
    kind = np.float32 if is_large(count, classes) else np.float64
    logits, given, row_weights = logits.astype(kind), given.astype(kind), weights.astype(kind)[:, None]
    used = used.astype(np.float32) if kind is np.float32 else used
    # The priors count for less as the effective number of images grows.
    prior, rows = float(weights @ weights), np.arange(count)

    def unpack(point: Array) -> tuple[float, Array, Array]:
        return point[0], point[1 : 1 + classes], point[1 + classes :].reshape(classes, -1)

    def loss(point: Array) -> tuple[float, Array]:
        log_scale, offsets, weight = unpack(point)
        scaled = kind(np.exp(log_scale)) * logits
        # In place from here on: with many classes, each copy costs as much as the products.
        errors = scaled + used @ weight.T.astype(used.dtype)
        errors += offsets.astype(kind) + given
        errors -= errors.max(axis=1, keepdims=True)
        own = errors[rows, targets]
        sums = np.exp(errors, out=errors).sum(axis=1, keepdims=True)
        errors *= row_weights / sums
        errors[rows, targets] -= row_weights[:, 0]
        penalty = prior * (log_scale**2 + offsets @ offsets / offset_prior**2) + decay * (weight**2).sum()
        by_scale = np.vecdot(errors, scaled).sum() + prior * log_scale
        by_offsets = (regularisation != "temperature") * (errors.sum(axis=0) + prior * offsets / offset_prior**2)
        by_weight = errors.T.astype(used.dtype, copy=False) @ used + decay * weight
        gradient = np.concatenate([[by_scale], by_offsets, by_weight.ravel()])
        return penalty / 2 - weights @ (own - np.log(sums[:, 0])), gradient

    start = np.zeros(1 + classes * (1 + used.shape[1]))
    effort = _LARGE_EFFORT if is_large(count, classes) else _USUAL_EFFORT
    best = minimize(loss, start, jac=True, method="L-BFGS-B", options=effort).x
    log_scale, offsets, weight = unpack(best)
    logit_scale = float(np.exp(np.clip(log_scale, -MAX_LOG_SCALE, MAX_LOG_SCALE)))
    return Correction(logit_scale, weight if decay else np.zeros((classes, features.shape[1])), offsets)
