"""What labelled images teach a head."""

from collections.abc import Sequence

import numpy as np

from unskew.evaluation.samples import Sample
from unskew.head import Head
from unskew.support.arrays import Array
from unskew_training.methods.residual import Freedom, Residual, fit_correction
from unskew_training.methods.shortcuts import Guard
from unskew_training.methods.splits import Split

USUAL_DECAY = 0.002
# In logits, how far off the start's offsets are likely to be: once a pool has corrected them, and as the text has them.
_OFFSET_PRIORS = {True: 0.7, False: 3.0}


class Lesson:
    """`images` are all that there are. `is_adapted` says that the starts were adapted to unlabelled ones."""

    def __init__(
        self, sample: Sample, labels: Sequence[str], splits: Sequence[Split], images: Array, *, is_adapted: bool
    ) -> None:
        self.sample, self.targets, self._images = sample, sample.targets(labels), images
        self._guard = Guard(sample, self.targets, splits, images)
        self._weights, self._offset_prior = self._guard.weights(), _OFFSET_PRIORS[is_adapted]

    def taught(self, start: Head, freedom: Freedom = USUAL_DECAY) -> Head:
        residual = self._residual(start)
        inputs = residual.inputs(self.sample.embeddings)
        fitted = fit_correction(*inputs, self.targets, self._weights, freedom, self._offset_prior)
        return residual.head(fitted.trust, fitted.weight, fitted.offsets)

    def held_out_logits(self, start: Head, freedom: Freedom, folds: Array) -> Array:
        """Each labelled image's logits from a fit to the other folds."""
        logits, features = self._residual(start).inputs(self.sample.embeddings)
        result = logits.copy()
        for fold in np.unique(folds):
            if (rest := folds != fold).any():
                taught = logits[rest], features[rest], self.targets[rest], self._weights[rest]
                result[~rest] = fit_correction(*taught, freedom, self._offset_prior).logits(
                    logits[~rest], features[~rest]
                )
        return result

    def _residual(self, start: Head) -> Residual:
        return Residual(start, self._images, self._guard.erased(start))
