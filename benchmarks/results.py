"""Fill the tables of docs/results.md from the CSV files in docs/results.

python -m benchmarks.results

A table stands between the lines `<!-- table: NAME -->` and `<!-- end -->`.
"""

import re
from pathlib import Path
from statistics import mean

from benchmarks.tables import markdown, read_rows
from unskew_training.defaults import ENCODER

PAGE = Path(__file__).parents[1] / "docs/results.md"
FOLDER = PAGE.with_suffix("")
GIVEN = {
    "plain": "plain zero-shot",
    "names": "class names",
    "request": "the same, as a request's labels",
    "written": "a written task file",
    "draft": "an unedited draft",
    "names+pool": "class names and a pool",
    "names+pool+mix": "the same, with `--class-mix`",
    "request+pool": "a request's labels, and an open bundle's pool",
    "written+pool": "a written task file and a pool",
    "draft+pool": "a draft with `--images`, and that pool",
    "ridge+random": "random labels alone, in a ridge probe",
    "names+random": "class names and random labels",
    "names+suggested": "class names and suggested labels",
    "draft+suggested": "an unedited draft and suggested labels",
}
LABELLED = [rung for rung in GIVEN if "random" in rung or "suggested" in rung]


def suite_rows(file, encoder=ENCODER):
    return [row for row in read_rows(FOLDER / f"{file}.csv") if row["encoder"] == encoder]


def last_rows(rows):
    """By rung and pool, and then by task: the row with the most labels."""
    lines = {}
    for row in sorted(rows, key=lambda row: (list(GIVEN).index(row["rung"]), row["pool"], int(row["labels"]))):
        lines.setdefault((row["rung"], row["pool"]), {})[row["task"]] = row
    return lines


def title(rung, pool):
    return GIVEN[rung] + (f", {pool}" if pool in ("even", "skewed") else "")


def ladder(rows):
    """A column for each task of the suite. Where a task has no written file, its class names count in the mean."""
    lines = last_rows(row for row in rows if row["in_suite"] == "1")
    tasks = sorted({task for line in lines.values() for task in line})
    table = []
    for (rung, pool), line in lines.items():
        counted = lines.get((rung.replace("written", "names"), pool), {}) | line
        scores = [f"{float(line[task]['score']):.0f}" if task in line else "" for task in tasks]
        table.append([title(rung, pool), f"**{mean(float(row['score']) for row in counted.values()):.1f}**", *scores])
    sizes = {task: row["group_size"] for task, row in next(iter(lines.values())).items()}
    return ["given", "suite", *tasks], [*table, ["images behind a score", "", *(sizes.get(each, "") for each in tasks)]]


def other_tasks(rows):
    rows = [row for row in rows if row["in_suite"] == "0" and row["pool"] != "skewed"]
    tasks = sorted({row["task"] for row in rows}, reverse=True)
    lines = last_rows(row | {"pool": ""} for row in rows)
    cells = [
        [GIVEN[rung], *("{score} ({low} to {high})".format(**line[task]) if task in line else "" for task in tasks)]
        for (rung, _), line in lines.items()
    ]
    return ["given", *tasks], cells


def table(name):
    rows = suite_rows("suite")
    if name == "suite":
        header, cells = ladder(row for row in rows if row["rung"] not in LABELLED)
    elif name == "suite-labels":
        tasks = {row["task"] for row in rows if row["rung"] in LABELLED}
        header, cells = ladder(row for row in rows if row["rung"] in ("names", *LABELLED) and row["task"] in tasks)
    elif name == "suite-others":
        header, cells = other_tasks(rows)
    elif name.startswith("hf:"):
        header, cells = ladder(rows := suite_rows("other-encoders", name))
    else:
        rows = read_rows(FOLDER / f"{name}.csv")
        header, cells = list(rows[0])[:-1], [list(row.values())[:-1] for row in rows]
    machines = "; and on ".join(dict.fromkeys(row["machine"] for row in rows))
    return f"{markdown(header, cells)}\n\nMeasured on {machines}."


def filled(page):
    return re.sub(
        r"<!-- table: (\S+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- table: {found[1]} -->\n{table(found[1])}\n<!-- end -->",
        page,
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    PAGE.write_text(filled(PAGE.read_text("utf-8")), "utf-8")
