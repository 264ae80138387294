"""`unskew benchmark`."""

from pathlib import Path

import click

from unskew.cli import options
from unskew.cli.options import PATH


@click.command()
@click.argument("bundle", type=PATH)
@click.argument("images", type=PATH, nargs=-1, required=True)
@click.option("--count", type=click.IntRange(1), default=64, help="How many of the images to use.")
@options.device
@options.as_json
def benchmark(bundle: Path, images: tuple[Path, ...], count: int, device: str, as_json: bool) -> None:
    """Check and time each way of running a bundle on this machine.

    IMAGES are image files, folders or tables. It fails if a way cannot run, or strays from the bundle's finest graph.
    """
    from unskew.benchmarking import images_to_time, run_benchmark
    from unskew.bundle import Bundle

    result = run_benchmark(Bundle.open(bundle), images_to_time(images, count), device)
    options.show(result, as_json)
    click.get_current_context().exit(int(not result.passed))
