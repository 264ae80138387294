"""`unskew explain`."""

from typing import Any

import click

import unskew
from unskew.cli import options
from unskew.cli.options import PATH


@options.calling(unskew.explain)
@click.argument("model", metavar="BUNDLE", type=PATH)
@click.argument("image", type=PATH)
@click.option("--out", type=PATH, required=True, metavar="FILE.png", help="Where to write the overlay.")
@click.option("--target", metavar="CLASS", help="The class to explain, if not the predicted one.")
@click.option("--plain", is_flag=True, help="Explain plain zero-shot in place of the debiased head.")
@options.device
@options.as_json
def explain(as_json: bool, **arguments: Any) -> None:
    """Draw where the model looks over an image."""
    options.show(unskew.explain(**arguments), as_json)
