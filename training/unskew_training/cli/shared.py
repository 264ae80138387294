"""Options that several of the training commands take."""

import click

encoder = click.option("--encoder", help="hf:ID, open_clip:ARCH/TAG, or either with a local path.")
