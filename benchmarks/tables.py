"""Printing a benchmark's table, and keeping it in a CSV file for the results page."""

import csv
import re
from pathlib import Path

import click
from tabulate import tabulate

from unskew.cli.options import PATH
from unskew.support.parallel import cpu_count

_FEATURES = {"avx512_vnni": "VNNI", "avx_vnni": "VNNI", "avx512_bf16": "bf16", "amx_int8": "AMX"}

to_csv = click.option("--csv", "file", type=PATH, metavar="FILE.csv", help="Also keep the table in this file.")


def machine():
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = re.search(r"model name\s*: (.*)", info)
    features = dict.fromkeys(word for flag, word in _FEATURES.items() if flag in info.split())
    cores = f"{cpu_count()} core{'s' * (cpu_count() > 1)}"
    return f"{cores} of {name[1] if name else 'an unknown CPU'}, with {', '.join(features) or 'no VNNI'}"


def read_rows(file):
    with file.open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def keep(file, rows, key_columns=1):
    """A row replaces the one that agrees with it in the first columns, and the file's other rows stay."""
    rows = [row | {"machine": machine()} for row in rows]
    earlier = read_rows(file) if file.exists() else []
    merged = {tuple(map(str, list(row.values())[:key_columns])): row for row in [*earlier, *rows]}
    with file.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(merged.values())


def markdown(header, rows):
    """Unpadded, so that one changed figure changes one line."""
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows])


def publish(header, rows, file, key_columns=1):
    print(tabulate(rows, header, disable_numparse=True))
    if file:
        keep(file, [dict(zip(header, row, strict=True)) for row in rows], key_columns)
