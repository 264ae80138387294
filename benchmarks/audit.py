"""Precision@10 of the three audit methods, with and without ViG, and over a sweep of its threshold.

    python -m benchmarks.audit BUNDLE DATA --out DIR [--sweep] [--no-captions]

It audits the bundle's plain head. DATA's attribute column is used only to score the slices. The audits stay in DIR.
"""

import click

from benchmarks.command import unskew
from benchmarks.tables import publish, to_csv
from unskew.cli.options import PATH

METHODS = ("b2t", "domino", "facts")
THRESHOLDS = (0.3, 0.5, 0.7, 0.9)


@click.command(help=__doc__)
@click.argument("bundle", type=PATH)
@click.argument("data", type=PATH)
@click.option("--out", type=PATH, required=True)
@click.option("--sweep", is_flag=True, help="Also try other thresholds, without captions.")
@click.option("--no-captions", is_flag=True, help="Take keywords from the vocabulary alone.")
@to_csv
def main(bundle, data, out, sweep, no_captions, file):
    captions = "--no-captions" if no_captions else "--captions"
    runs = {"no-vig": ["--no-vig", captions], "vig": [captions]}
    runs |= {f"tau-{tau}": ["--tau", tau, "--no-captions"] for tau in THRESHOLDS if sweep}
    rows = []
    for name, flags in runs.items():
        audit = unskew("audit", bundle, data, "--plain", "--out", out / name, *flags)
        precision = audit["precision_at_10"]
        passed = {each["method"] for each in audit["slices"] if each["beats_control"]}
        words = {
            label: [each["keyword"] for each in found if not each["names_class"]]
            for label, found in audit["keywords"].items()
        }
        rows.append(
            [
                data.parent.name,
                name,
                *(f"{precision['mean'][method]:.2f}{'' if method in passed else ' *'}" for method in METHODS),
                "; ".join(f"{label}: {', '.join(found[:5])}" for label, found in words.items() if found),
            ]
        )
    publish(["data", "run", *METHODS, "top keywords"], rows, file, key_columns=2)
    print("* No slice beat the control.")
    for group in precision["groups"]:
        print("Sought: {label} / {attribute}, {count} images, {share:.0%} of the class.".format(**group))


if __name__ == "__main__":
    main()
