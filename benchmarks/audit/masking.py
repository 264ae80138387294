"""Ways to mask, and the cases that have a model to draw heatmaps of."""

from functools import partial

import numpy as np

import unskew
from benchmarks.audit.cases import NAMES, biased, skewed_heads
from benchmarks.audit.resnet import fine_tuned
from unskew.classifier import predictor_of
from unskew.data.datasets import load_dataset
from unskew_training.audit.subject import checkpoint_subject
from unskew_training.audit.vig import Masking, served_heatmaps
from unskew_training.methods.steps import plain

# Each image costs up to four passes of the encoder for each way, and a caption fifty.
SAMPLE, CAPTIONS_A_CLASS = 120, 8


class Inverted(Masking):
    def kept(self, heat):
        return ~super().kept(heat)


WAYS = {
    "whole images": {"vig": False},
    "ViG": {"vig": True},
    "ViG, by the wrong class": {"vig": True, "cam_class": "wrong", "methods": ("b2t", "domino")},
    "the part that ViG hides": {"vig": True, "masking": Inverted(0.7, is_quantile=True), "methods": ("b2t", "domino")},
    "whole images, with captions": {"vig": False, "captions": True, "methods": ("b2t",)},
    "ViG, with captions": {"vig": True, "captions": True, "methods": ("b2t",)},
}


def resnet_cases(benchmarks, root, folder):
    """Each case with its heatmaps."""
    for benchmark in benchmarks:
        if benchmark.train:
            spec = fine_tuned(root / benchmark.name / "train.csv", folder)
            read = partial(load_dataset, root / benchmark.name / "val.csv", usual_split="val")
            subject = checkpoint_subject(spec, read, classes=None, cam=None, device="auto")
            every = np.arange(len(subject.probabilities))
            for case in biased(benchmark, "a fine-tuned ResNet", every, subject.probabilities):
                yield case, {"heatmap_source": subject.heatmap_source}


def head_cases(benchmarks, text_of, seed):
    """For each task, a head from a skewed pool, and plain zero-shot where there is a training split."""
    # Only its encoder is used, whose files last as long as it does.
    classifier = unskew.fit(["one", "another"])
    predictor = predictor_of(classifier)
    for benchmark in (each for each in benchmarks if each.name in NAMES):
        cases = list(skewed_heads(benchmark, seed))[:1]
        if benchmark.train:
            head, every = plain(text_of(benchmark.bare)), np.arange(len(benchmark.val.groups))
            cases += biased(benchmark, "zero-shot", every, head.probabilities(benchmark.val.embeddings), head)
        for case in cases:
            sources = {"heatmap_source": served_heatmaps(predictor, case.head)}
            yield case, sources | {"heatmap_source_of": lambda head: served_heatmaps(predictor, head)}
