"""The offline commands. Each imports its work late, to keep `--help` quick."""

from pathlib import Path

import click

from unskew.options import PATH


@click.command()
@click.argument("task", type=PATH)
@click.option("--out", type=PATH, required=True)
@click.option("--encoder", default="hf:google/siglip-base-patch16-224")
@click.option("--method", default="auto")
@click.option("--precision", default="auto")
def fit(task: Path, out: Path, encoder: str, method: str, precision: str) -> None:
    """Make a bundle from a task file."""
    from unskew.task import load_task
    from unskew_training.fitting import fit_bundle

    fit_bundle(load_task(task), out, encoder=encoder, method=method, precision=precision)
