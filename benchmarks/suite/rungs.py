"""What a user can give, rung by rung, and the public calls that turn it into a classifier."""

from collections import Counter
from contextlib import suppress
from functools import cache

import numpy as np
from sklearn.linear_model import RidgeClassifier

import unskew
from benchmarks.suite.tasks import at_random, default_embedder
from unskew.classifier import bundle_of
from unskew.labels import NewLabels
from unskew.support.arrays import unit

ROUND = 10
WITHOUT_IMAGES = ("plain", "names", "request", "written", "draft")
WITH_IMAGES = ("names+pool", "request+pool", "names+pool+mix", "written+pool", "draft+pool")
WITH_LABELS = ("ridge+random", "names+random", "names+suggested", "draft+suggested")


class RidgeProbe:
    """The baseline with no text, on embeddings that are centred on the pool. Stronger decay does worse."""

    def __init__(self, pool, labelled):
        self._centre, self._model = unit(pool.embeddings).mean(axis=0), RidgeClassifier(0.1, class_weight="balanced")
        self._model.fit(self._features(labelled.embeddings), [label for label, _ in labelled.groups])

    def answers(self, embeddings):
        return self._model.predict(self._features(embeddings))

    def _features(self, embeddings):
        return unit(unit(embeddings) - self._centre)


class Requests:
    """What `classify(images, labels=...)` does with each image's embedding."""

    def __init__(self, opened, labels, embedder):
        self._labels = NewLabels(bundle_of(opened, may_be_open=True), labels, embedder.text_encoder.tokenizer)
        self._embed = embedder.sentences

    def answers(self, embeddings):
        return [self._labels.read(each, self._embed).output.predict(each[None])[0].label for each in embeddings]


class Ladder:
    def __init__(self, encoder, llm):
        self._encoder, self._llm, self._embedder = encoder, llm, default_embedder(encoder)
        self._draft_alone = cache(self._draft)

    def head(self, benchmark, rung, pool, seed, labels):
        """The classifier's head, to be run on cached embeddings. `pool` is None for a rung without images."""
        wording, _, given = rung.partition("+")
        if wording == "ridge":
            return RidgeProbe(pool, at_random(pool, labels, seed))
        images = benchmark.table(pool) if given else None
        if wording == "request":
            # An open bundle refuses a pool that is too small to summarise.
            with suppress(unskew.UnskewError):
                return self._requests(benchmark, images)
            return self._requests(benchmark, None)
        if wording == "draft":
            task = self._draft(benchmark, images) if given == "pool" else self._draft_alone(benchmark)
        else:
            task = benchmark.written if wording == "written" else list(benchmark.bare.labels)
        options = {"unlabelled": images, "method": "plain" if wording == "plain" else "auto"}
        if given == "pool+mix":
            options["class_mix"] = dict.fromkeys(benchmark.bare.labels, 0) | Counter(label for label, _ in pool.groups)
        elif given == "random":
            options["labelled"] = benchmark.table(at_random(pool, labels, seed), labelled=True)
        elif given == "suggested":
            options["labelled"] = self._suggested(benchmark, task, pool, seed, labels)
        return bundle_of(unskew.fit(task, encoder=self._encoder, precision="int8", slim=True, **options)).main.head

    def _requests(self, benchmark, images):
        opened = unskew.fit(unlabelled=images, encoder=self._encoder, precision="int8", slim=True)
        return Requests(opened, benchmark.bare.labels, self._embedder)

    def _suggested(self, benchmark, task, pool, seed, labels):
        rows, labelled = [], None
        for _ in range(labels // ROUND):
            options = {"count": ROUND, "labelled": labelled, "encoder": self._encoder, "seed": seed}
            rows += unskew.suggest(task, benchmark.table(pool), **options).rows
            labelled = benchmark.table(pool.subset(np.array(rows)), labelled=True)
        return labelled

    def _draft(self, benchmark, images=None):
        return unskew.draft(list(benchmark.bare.labels), images=images, encoder=self._encoder, llm=self._llm)
