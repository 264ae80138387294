"""The chart of the suite's score against the number of labels, from docs/results/suite.csv.

python -m benchmarks.chart
"""

from collections import defaultdict
from statistics import mean

import matplotlib.pyplot as plt

from benchmarks.results import FOLDER, suite_rows

LINES = {"names+suggested": ("suggested", "#0072b2", "o-"), "names+random": ("at random", "#d55e00", "s--")}


def main():
    scores = defaultdict(lambda: defaultdict(list))
    for row in suite_rows():
        if row["in_suite"] == "1":
            scores[row["rung"], row["pool"]][int(row["labels"])].append(float(row["score"]))
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "unskew", "font.family": "sans-serif"}
    figure, panels = plt.subplots(1, 2, figsize=(7, 2.8), layout="constrained", sharey=True)
    for axes, pool in zip(panels, ("even", "skewed"), strict=True):
        for rung, (name, colour, style) in LINES.items():
            by_labels = dict(sorted(scores[rung, pool].items()))
            axes.plot(list(by_labels), list(map(mean, by_labels.values())), style, color=colour, label=name)
        axes.set(title=f"{pool.capitalize()} pools", xlabel="Labels", xticks=list(by_labels))
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("The suite's score, %")
    panels[0].legend(frameon=False, loc="lower right")
    figure.savefig(FOLDER / "labels.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
