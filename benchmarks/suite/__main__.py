"""Every rung on every task, with even and skewed pools.

    python -m benchmarks.suite DATA --csv docs/results/suite.csv

DATA holds a folder with a val.csv for each task, those of the suite under suite/. Each group is halved: the head learns
from one half and is measured on the other, both ways round. A task with a train.csv also learns from that. Embeddings
and the language model's answers are cached, so only the first run is slow. Rows of other runs stay in --csv.
"""

import click
import numpy as np
from tabulate import tabulate
from threadpoolctl import threadpool_limits

from benchmarks.suite.rungs import WITH_IMAGES, WITH_LABELS, WITHOUT_IMAGES, Ladder
from benchmarks.suite.tasks import default_embedder, load_benchmarks
from benchmarks.tables import keep, to_csv
from unskew.cli.options import PATH
from unskew.evaluation.metrics import percent, wilson
from unskew_training.defaults import ENCODER, LANGUAGE_MODEL

RUNGS = (*WITHOUT_IMAGES, *WITH_IMAGES, *WITH_LABELS)
LABELS = {"even": 40, "skewed": 40, "train": 60}
# Forty labels say little of a task with more classes than this.
MOST_CLASSES_TO_LABEL = 20


def pools_of(benchmark, rung):
    if (rung.startswith("written") and not benchmark.written) or (
        rung in WITH_LABELS and len(benchmark.bare.labels) > MOST_CLASSES_TO_LABEL
    ):
        return []
    if rung == "draft+suggested" and not benchmark.train:
        return []
    if rung in WITHOUT_IMAGES:
        return ["none"]
    return ["train"] if benchmark.train else ["even", "skewed"]


def measure(ladder, benchmark, rung, pool, seeds):
    """A row for each number of labels."""
    results = {}
    for seed in range(seeds if pool in ("even", "skewed") or rung in WITH_LABELS else 1):
        answers = {}
        folds = [(None, np.arange(len(benchmark.val.groups)))] if pool == "none" else benchmark.folds(pool, seed)
        for images, rows in folds:
            for labels, head in ladder.heads(benchmark, rung, images, seed, LABELS.get(pool)).items():
                every = answers.setdefault(labels, np.empty(len(benchmark.val.groups), object))
                every[rows] = head.answers(benchmark.val.embeddings[rows])
        for labels, every in answers.items():
            results.setdefault(labels, []).append(benchmark.score(every))
    for labels, runs in results.items():
        scores, sizes, averages = np.transpose(runs)
        low, high = wilson(round(scores.mean() * sizes.min()), int(sizes.min()))
        figures = {"score": scores.mean(), "low": low, "high": high, "least": scores.min(), "most": scores.max()}
        yield (
            {"task": benchmark.name, "rung": rung, "pool": pool, "labels": labels, "in_suite": int(benchmark.in_suite)}
            | {name: percent(value) for name, value in (figures | {"average": averages.mean()}).items()}
            | {"group_size": int(sizes.min()), "seeds": len(runs)}
        )


def summary(rows):
    """A line for each rung and pool, at the most labels."""
    lines, tasks = {}, list(dict.fromkeys(row["task"] for row in rows))
    for row in rows:
        lines.setdefault((row["rung"], row["pool"]), {})[row["task"]] = row
    table = []
    for key, by_task in sorted(lines.items(), key=lambda line: RUNGS.index(line[0][0])):
        in_suite = [float(row["score"]) for row in by_task.values() if row["in_suite"]]
        scores = [by_task[task]["score"] if task in by_task else "" for task in tasks]
        table.append([*key, f"{np.mean(in_suite):.1f}" if in_suite else "", *scores])
    return tabulate(table, ["rung", "pool", "suite", *tasks], "github", disable_numparse=True)


@click.command(help=__doc__)
@click.argument("data", type=PATH)
@to_csv
@click.option("--task", "names", multiple=True, help="Only this task; repeatable.")
@click.option("--rung", "rungs", type=click.Choice(RUNGS), multiple=True, default=RUNGS, help="Repeatable.")
@click.option("--seeds", default=5)
@click.option("--encoder", default=ENCODER)
@click.option("--llm", default=LANGUAGE_MODEL)
def main(data, file, names, rungs, seeds, encoder, llm):
    embedder = default_embedder(encoder)
    benchmarks, ladder, rows = load_benchmarks(data, embedder, names), Ladder(embedder, llm), []
    for rung in rungs:
        with threadpool_limits(1, "blas"):
            for benchmark in benchmarks:
                for pool in pools_of(benchmark, rung):
                    rows += [{"encoder": encoder} | row for row in measure(ladder, benchmark, rung, pool, seeds)]
        if file and rows:
            keep(file, rows, key_columns=5)
    print(summary(rows))


if __name__ == "__main__":
    main()
