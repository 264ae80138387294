"""`unskew evaluate`."""

from typing import Any

import click

import unskew
from unskew.cli import options
from unskew.cli.options import PATH


@options.calling(unskew.evaluate)
@click.argument("model", metavar="BUNDLE", type=PATH)
@click.argument("data", type=PATH)
@click.option("--weights", type=PATH, metavar="DATA", help="Also weight the average by this data's group sizes.")
@click.option(
    "--report", type=PATH, metavar="FILE.html", help="Also write a self-contained page with charts and pictures."
)
@click.option("--card", type=PATH, metavar="FILE.md", help="Also write a model card.")
@options.split
@options.group_by
@options.columns
@options.device
@options.as_json
def evaluate(as_json: bool, **arguments: Any) -> None:
    """Measure accuracy per group, beside plain zero-shot."""
    options.show(unskew.evaluate(**arguments), as_json)
