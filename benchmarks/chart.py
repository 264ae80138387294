"""The README's chart: the worst group with plain zero-shot and with the bundle's own head.

python -m benchmarks.chart --out docs/worst-group.svg --set NAME BUNDLE DATA [--set ...]
"""

import click
import matplotlib.pyplot as plt

from benchmarks.command import unskew
from unskew.cli.options import PATH

BARS = (("plain zero-shot", "#a9b0b8", -0.2), ("unskew, no images used", "#1b6ca8", 0.2))


@click.command(help=__doc__)
@click.option("--set", "sets", type=(str, PATH, PATH), multiple=True, required=True)
@click.option("--out", type=PATH, required=True)
def main(sets, out):
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "unskew", "font.family": "sans-serif"}
    _, axes = plt.subplots(figsize=(7, 2.5), layout="constrained")
    for row, (_, bundle, data) in enumerate(sets):
        result = unskew("evaluate", bundle, data)
        for report, (name, colour, shift) in zip((result["plain"], result), BARS, strict=True):
            accuracy, low, high = (100 * report["worst_group"][key] for key in ("accuracy", "low", "high"))
            reach = [[accuracy - low], [high - accuracy]]
            axes.barh(row + shift, accuracy, 0.38, xerr=reach, color=colour, label=None if row else name)
            axes.text(1, row + shift, f"{accuracy:.1f}", va="center", color="white" if shift > 0 else "black")
    axes.set(yticks=range(len(sets)), yticklabels=[name for name, *_ in sets], xlim=(0, 100))
    axes.set_xlabel("Accuracy of the worst group, %, with 95% intervals")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.figure.legend(loc="outside upper center", ncols=2, frameon=False)
    plt.savefig(out, metadata={"Date": None})


if __name__ == "__main__":
    main()
