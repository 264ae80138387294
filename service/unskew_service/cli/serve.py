"""`unskew serve`."""

import os

import click

from unskew.cli import options
from unskew.cli.options import PATH


@click.command()
@click.argument("bundle", type=PATH, envvar="UNSKEW_BUNDLE")
@click.option("--host", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", type=click.IntRange(1, 65535), help="The port to listen on.  [default: 3000]")
@click.option("--workers", type=click.IntRange(1), help="Processes, which share the cores.  [default: 1, or one a GPU]")
@click.option("--store", metavar="URL", help="The prediction log: sqlite:///PATH or postgresql://...")
@click.option("--queue-depth", type=click.IntRange(1), help="Requests a worker holds before 429.  [default: 128]")
@click.option("--allowed-hosts", metavar="HOST,...", help="Hosts whose image URLs are fetched.  [default: none]")
@options.device
def serve(**flags: object) -> None:
    """Serve a bundle over HTTP.

    Each flag has a variable, such as UNSKEW_QUEUE_DEPTH. With UNSKEW_API_KEY set, callers must send that key.
    """
    os.environ |= {f"UNSKEW_{name.upper()}": str(value) for name, value in flags.items() if value is not None}
    from unskew_service.bento.launch import launch

    launch()
