"""Command-line options that several commands share."""

import json
from pathlib import Path
from typing import Any

import click

PATH = click.Path(path_type=Path)

device = click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda"]),
    default="auto",
    envvar="UNSKEW_DEVICE",
    help="Where the model runs.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print machine-readable results.")
split = click.option("--split", help="Use only this split of DATA.")
group_by = click.option("--group-by", metavar="KIND", help="The kind of attribute that defines the groups.")
seed = click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="Seed of every random choice.")
force = click.option("--force", is_flag=True, help="Replace what is at --out.")


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, allow_nan=False))
