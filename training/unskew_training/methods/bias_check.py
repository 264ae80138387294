"""PRISM's check that needs no images: classify sentences that describe each class in each context."""

from collections import Counter
from dataclasses import dataclass
from itertools import product

import numpy as np
from tabulate import tabulate

from unskew.evaluation.metrics import percent
from unskew.head import Head
from unskew.task import fill
from unskew_training.methods.scenes import TaskText

# Free of grammar, so that they suit any task's phrases, and unlike any scene that a head was fitted on.
_TEMPLATES = ("{attribute}, and there: {class}", "in view: {class}; also: {attribute}")
_MOST_SENTENCES = 192
_MOST_A_PAIR = 24
_MOST_ROWS = 12


@dataclass(frozen=True)
class Pair:
    """The shares of a class's sentences in one context that plain zero-shot and the fitted head get right."""

    label: str
    attribute: str
    count: int
    before: float
    after: float
    taken_for: str | None


def check_bias(text: TaskText, before: Head, after: Head) -> list[Pair]:
    """Most confused first. A large task is checked on a sample of its pairs."""
    task, random = text.task, np.random.default_rng(text.seed)
    values = [item for kind in task.attributes.values() for item in kind.items()]
    pairs = list(product(task.labels, values))
    pairs = [pairs[index] for index in sorted(random.permutation(len(pairs))[: _MOST_SENTENCES // 2])]
    templates = [template for template in _TEMPLATES if template not in task.scenes] or ["{attribute}; {class}"]
    share = min(_MOST_A_PAIR, _MOST_SENTENCES // len(pairs))
    sentences = []
    for label, (_, phrases) in pairs:
        every = list(product(templates, task.subjects(label), phrases))
        sentences.append([fill(*every[index]) for index in random.permutation(len(every))[:share]])
    vectors = text.embed([sentence for group in sentences for sentence in group])

    results = []
    for (label, (value, _)), own in zip(pairs, np.split(vectors, np.cumsum(list(map(len, sentences)))), strict=False):
        was, now = before.answers(own), after.answers(own)
        mistakes = Counter(answer for answer in was + now if answer != label).most_common(1)
        shares = was.count(label) / len(own), now.count(label) / len(own)
        results.append(Pair(label, value, len(own), *shares, mistakes[0][0] if mistakes else None))
    return sorted(results, key=lambda pair: (min(pair.before, pair.after), pair.after))


def bias_table(pairs: list[Pair]) -> str:
    confused = [pair for pair in pairs if pair.taken_for]
    title = f"Bias check on {sum(pair.count for pair in pairs)} scene sentences that were not fitted on"
    if not confused:
        return f"{title}: no class and attribute are confused, before or after. Images may still be."
    rows = [
        [f"{pair.label} / {pair.attribute}", pair.count, percent(pair.before), percent(pair.after), pair.taken_for]
        for pair in confused[:_MOST_ROWS]
    ]
    table = tabulate(rows, ["class / attribute", "sentences", "before", "after", "taken for"], disable_numparse=True)
    return (
        f"{title}:\n{table}\nAccuracy in %; {len(confused)} of {len(pairs)} pairs are confused. "
        "This tests wording; `unskew evaluate` tests images."
    )
