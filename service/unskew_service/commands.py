"""`serve` and `package`. Each imports its work late, to keep `--help` quick."""

import os
from pathlib import Path

import click

from unskew import options
from unskew.options import PATH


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
    from unskew_service.launch import launch

    launch()


@click.command()
@click.argument("bundle", type=PATH)
@click.option("--gpu", is_flag=True, help="Ask for a GPU, and install the CUDA runtime in place of the CPU one.")
@options.as_json
def package(bundle: Path, gpu: bool, as_json: bool) -> None:
    """Build a bento that holds a bundle, ready for `bentoml containerize`."""
    os.environ["BENTOML_DO_NOT_TRACK"] = "true"
    from unskew.console import notice
    from unskew_service.bento import build_bento

    bento = build_bento(bundle, gpu=gpu)
    if as_json:
        options.print_json({"tag": str(bento.tag), "path": bento.path})
    else:
        click.echo(bento.tag)
    notice(f"Next: `bentoml serve {bento.tag}` or `bentoml containerize {bento.tag}`.")
