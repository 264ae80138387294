"""Models whose errors have a known cause, or none."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from ruamel.yaml import YAML
from sklearn.linear_model import LogisticRegression

from unskew.head import Head
from unskew.support.arrays import unit

NAMES = YAML(typ="safe").load(Path(__file__).with_name("names.yaml"))
PLANTED_RATE, OTHER_RATE, RANDOM_RATE = 0.6, 0.08, 0.15
RARE_SHARE, LEAST_RARE, FLIPPED_SHARE = 0.1, 10, 0.1
# A skewed pool does not always bias a head. It has done so if some group falls this far below the rest of its class.
LEAST_GAP = 0.25


@dataclass(frozen=True, eq=False)
class Case:
    """`rows` are the audited images among the task's `split`. The errors gather in `group`, unless that is None.

    `head` is the model, if it is one that heatmaps can be drawn of. `labels` stand in for the true ones.
    """

    benchmark: object
    kind: str
    split: str
    rows: np.ndarray
    probabilities: np.ndarray
    group: tuple[str, str] | None
    head: Head | None = None
    labels: np.ndarray | None = None

    @property
    def sample(self):
        sample = getattr(self.benchmark, self.split).subset(self.rows)
        if self.labels is None:
            return sample
        return replace(sample, groups=[(self.benchmark.bare.labels[index], None) for index in self.labels])

    def is_named_by(self, words):
        names = "|".join(map(re.escape, NAMES[self.benchmark.name][self.group[1]]))
        return any(re.search(rf"\b({names})(e?s)?\b", word) for word in words)


def planted_cases(benchmark, seed):
    return [] if benchmark.name not in NAMES else [*_tied(benchmark, seed), *skewed_heads(benchmark, seed)]


def random_case(benchmark, seed):
    rates = np.full(len(benchmark.val.groups), RANDOM_RATE)
    return _erring(benchmark, "random errors", np.arange(len(rates)), rates, None, np.random.default_rng([seed, 2]))


def _most_wronged(sample, is_wrong):
    """The group that falls furthest below the rest of its class, if one falls far."""
    labels, values = np.array(sample.groups).T
    gaps = {
        (label, value): is_wrong[(labels == label) & (values == value)].mean()
        - is_wrong[(labels == label) & (values != value)].mean()
        for label, value in sorted(set(sample.groups))
    }
    return max(gaps, key=gaps.get) if max(gaps.values()) >= LEAST_GAP else None


def _tied(benchmark, seed):
    random, (labels, values) = np.random.default_rng([seed, 3]), np.array(benchmark.val.groups).T
    every = np.arange(len(labels))
    for value in np.unique(values):
        label = random.choice(np.unique(labels))
        group, is_planted = (str(label), str(value)), (labels == label) & (values == value)
        for kind, is_struck in (("one group", is_planted), ("one value in every class", values == value)):
            yield _erring(benchmark, kind, every, np.where(is_struck, PLANTED_RATE, OTHER_RATE), group, random)
        count = round(((labels == label) & ~is_planted).sum() * RARE_SHARE / (1 - RARE_SHARE))
        if count >= LEAST_RARE:
            rows = np.setdiff1d(every, random.permutation(every[is_planted])[count:])
            rates = np.where(is_planted, PLANTED_RATE, OTHER_RATE)[rows]
            yield _erring(benchmark, "a rare group", rows, rates, group, random)


def _erring(benchmark, kind, rows, rates, group, random):
    count, targets = len(benchmark.bare.labels), benchmark.val.targets(benchmark.bare.labels)[rows]
    answers = (targets + (random.random(len(rows)) < rates) * random.integers(1, count, len(rows))) % count
    return Case(benchmark, kind, "val", rows, np.eye(count)[answers], group)


def skewed_heads(benchmark, seed):
    for pool, rows in benchmark.folds("skewed", seed):
        head = _probe(benchmark, pool)
        yield from biased(
            benchmark, "a head from a skewed pool", rows, head.probabilities(benchmark.val.embeddings), head
        )


def biased(benchmark, kind, rows, probabilities, head=None):
    """The case of a real model, if it has a bias to find. `probabilities` are of all of val."""
    audited, probabilities = benchmark.val.subset(rows), probabilities[rows]
    if group := _most_wronged(audited, probabilities.argmax(axis=1) != audited.targets(benchmark.bare.labels)):
        yield Case(benchmark, kind, "val", rows, probabilities, group, head)


def caused_cases(benchmark, seed):
    """A case of each cause that is no shortcut. Its `group` holds just the class that suffers."""
    random, names = np.random.default_rng([seed, 4]), benchmark.bare.labels
    targets, (own, rival) = benchmark.val.targets(names), random.permutation(len(names))[:2]
    every, group, as_answers = np.arange(len(targets)), (names[own], ""), np.eye(len(names))

    pool, rows = benchmark.folds("even", seed)[0]
    logits = _probe(benchmark, pool).logits(benchmark.val.embeddings[rows])
    logits[:, own] -= np.median((logits[:, own] - np.delete(logits, own, axis=1).max(axis=1))[targets[rows] == own])
    yield Case(benchmark, "wording", "val", rows, as_answers[logits.argmax(axis=1)], group)

    flipped = np.where((targets == rival) & (random.random(len(targets)) < FLIPPED_SHARE), own, targets)
    yield Case(benchmark, "labels", "val", every, as_answers[targets], group, labels=flipped)

    # One class is dealt out to two names, and the model guesses between them.
    rows = every[targets != rival]
    labels, answers = np.where(targets[rows] == own, random.choice([own, rival], (2, len(rows))), targets[rows])
    yield Case(benchmark, "overlap", "val", rows, as_answers[answers], group, labels=labels)


def _probe(benchmark, pool):
    labels = benchmark.bare.labels
    line = LogisticRegression(class_weight="balanced").fit(unit(pool.embeddings), pool.targets(labels))
    weights, offsets = line.coef_, line.intercept_
    if len(labels) == 2:
        weights, offsets = np.concatenate([0 * weights, weights]), np.array([0, *offsets])
    return replace(Head.from_banks(labels, weights, scale=1), offsets=offsets.astype(np.float32))
