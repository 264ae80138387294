"""Learning from images that have no labels."""

import numpy as np

from unskew.head import Head
from unskew.support.arrays import Array
from unskew_training.methods.probe import Residual, balancing_weights, fit_residual

_CONFIDENT_SHARE = 0.8
_DECAY = 0.03


def self_train(start: Head, attribute: Head | None, embeddings: Array) -> Head:
    """Add a probe fitted to the start's own surer answers, with each (answer, inferred attribute) weighing the same."""
    logits = start.logits(embeddings)
    answers, sureness = logits.argmax(axis=1), np.diff(np.sort(logits)[:, -2:])[:, 0]
    contexts = attribute.predict(embeddings) if attribute else np.zeros_like(answers)
    groups = np.unique(np.stack([answers, contexts], axis=1), axis=0, return_inverse=True)[1]
    surer = np.zeros(len(answers), bool)
    for group in range(groups.max() + 1):
        members = groups == group
        surer[members] = sureness[members] >= np.quantile(sureness[members], 1 - _CONFIDENT_SHARE)

    # A class that no image was given to keeps its text: the probe would learn only that it never occurs.
    seen, targets = np.unique(answers[surer], return_inverse=True)
    residual = Residual(start, embeddings)
    features = residual.inputs(embeddings[surer])[1]
    weight, offsets = np.zeros((len(start.labels), features.shape[1])), np.zeros(len(start.labels))
    # Without the start's logits, which explain its own answers so well that nothing would be left to learn.
    blank = np.zeros((len(targets), len(seen)))
    _, weight[seen], offsets[seen] = fit_residual(blank, features, targets, balancing_weights(groups[surer]), _DECAY)
    return residual.head(1.0, weight, offsets)
