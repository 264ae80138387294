"""Options that several of the training commands take."""

import click

encoder = click.option("--encoder", help="hf:ID, open_clip:ARCH/TAG, or either with a local path.")
labelled = click.option(
    "--labelled", multiple=True, metavar="DATA|URL", help="Images, or a store's feedback, to learn from. Repeatable."
)
