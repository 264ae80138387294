"""ERM, JTT and GroupDRO on frozen embeddings, chosen on one half of VAL and measured on the other, both ways round.

    python -m benchmarks.training BUNDLE TRAIN VAL --audits DIR

DIR is what `benchmarks.audit` wrote. The two held-out halves are pooled, so every image of VAL counts once.
"""

import csv
import tempfile
import time
from collections import Counter
from pathlib import Path

import click
from tabulate import tabulate

from benchmarks.command import unskew
from unskew.bundle import Bundle
from unskew.cli.options import PATH
from unskew.data.datasets import load_dataset
from unskew.evaluation.metrics import percent, report_counts
from unskew.evaluation.report import with_interval


def write_halves(examples, folder):
    ordered = sorted(examples, key=lambda example: (example.label, example.attribute))
    for half in (0, 1):
        with (folder / f"{half}.csv").open("w", newline="") as file:
            rows = [(each.image.resolve(), each.label, each.attribute) for each in ordered[half::2]]
            csv.writer(file).writerows([("path", "label", "attribute"), *rows])
    return folder / "0.csv", folder / "1.csv"


def pooled(classes, evaluations):
    counts, correct = Counter(), Counter()
    for group in (group for evaluation in evaluations for group in evaluation["groups"]):
        counts[group["label"], group["attribute"]] += group["count"]
        correct[group["label"], group["attribute"]] += round(group["count"] * group["accuracy"])
    return report_counts(classes, counts, correct)


@click.command(help=__doc__)
@click.argument("bundle", type=PATH)
@click.argument("train", type=PATH)
@click.argument("val", type=PATH)
@click.option("--audits", type=PATH, required=True)
def main(bundle, train, val, audits):
    task = Bundle.open(bundle).task
    sizes = Counter((each.label, each.attribute) for each in load_dataset(train, task, usual_split="train").examples)
    runs = {
        "ERM": ["--method=erm"],
        "JTT": ["--method=jtt"],
        "GroupDRO, true groups": [],
        "GroupDRO, B2T groups": ["--groups=keywords", "--keywords", audits / "no-vig"],
        "GroupDRO, ViG-B2T groups": ["--groups=keywords", "--keywords", audits / "vig"],
    }
    rows = []
    with tempfile.TemporaryDirectory() as name:
        model, halves = Path(name, "model"), write_halves(load_dataset(val, task).examples, Path(name))
        for title, flags in runs.items():
            evaluations = []
            for chooser, held_out in (halves, halves[::-1]):
                started = time.perf_counter()
                trained = unskew("train", bundle, train, "--val", chooser, "--out", model, "--force", *flags)
                seconds = time.perf_counter() - started
                evaluations.append(unskew("evaluate", model, held_out))
            report = pooled(task.labels, evaluations)
            weighted, agreement = report.weighted_accuracy(sizes), trained["settings"]["agreement"].get("train", {})
            figures = weighted, weighted - report.worst_accuracy, agreement.get("accuracy")
            each_way = " / ".join(percent(each["worst_group"]["accuracy"]) for each in evaluations)
            rows.append([title, with_interval(report.worst_group), each_way, *map(percent, figures), round(seconds)])
    header = ["", "worst group", "each half", "weighted average", "gap", "groups agree", "s"]
    print(tabulate(rows, header, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
