"""Measure `unskew score`. Run it from the repository's root, as `python -m benchmarks.scoring COMMAND`."""

import json
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import click
from tabulate import tabulate

from benchmarks.command import UNSKEW, fit_tiny
from tests.service.scoring.helpers import jpeg
from tests.service.scoring.sealed import sealed_network, two_nodes

PATH = click.Path(exists=True, path_type=Path)


def timed_score(*arguments: object) -> tuple[dict, float, float]:
    """The summary, the whole command's seconds, and its peak memory in MB."""
    started = time.perf_counter()
    with subprocess.Popen([UNSKEW, "score", *map(str, arguments), "--json"], stdout=subprocess.PIPE) as process:
        summary = json.load(process.stdout)
        _, _, usage = os.wait4(process.pid, 0)
    assert not summary["failed"]
    return summary, time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6


def megabytes(files: list[Path]) -> float:
    return sum(file.stat().st_size for file in files) / 1e6


@click.group()
def main() -> None:
    pass


@main.command()
@click.argument("bundle", type=PATH)
@click.argument("table", type=PATH)
@click.option("--rounds", default=2)
def rate(bundle: Path, table: Path, rounds: int) -> None:
    """The local engine against the bare encoder, which gets the same images already decoded, on the same cores."""
    from unskew.bundle import Bundle
    from unskew.data.datasets import load_dataset
    from unskew.runtime.encoders import ImageEncoder
    from unskew.support.parallel import chunks, ordered_map

    encoder = ImageEncoder(Bundle.open(bundle).encoder)
    pixels = [encoder.preprocessing.load(path) for path in load_dataset(table, None, labelled=False).images]
    encoder.embed(pixels[:1])
    rows = []
    for _ in range(rounds):
        started = time.perf_counter()
        list(ordered_map(encoder.embed, chunks(pixels, encoder.batch_size), encoder.cores))
        bare = len(pixels) / (time.perf_counter() - started)
        with tempfile.TemporaryDirectory() as out:
            summary, seconds, peak = timed_score(bundle, table, "--out", out)
        scoring = summary["run"]["seconds"]
        rows.append([bare, len(pixels) / scoring, len(pixels) / scoring / bare, seconds - scoring, peak])
    print(tabulate(rows, ["bare, images/s", "score, images/s", "ratio", "start and summary, s", "MB"], floatfmt=".3f"))


@main.command()
@click.option("--source", type=click.Choice(["folder", "table"]), default="folder")
@click.option("--bundle", type=PATH, help="By default, one is fitted on the tests' tiny encoder.")
def memory(source: str, bundle: Path | None) -> None:
    """Peak memory at 10,000 and 100,000 inputs. All are in one folder, which is the worst case."""
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        bundle = bundle or fit_tiny(Path(scratch))
        for count in (10_000, 100_000):
            folder, out = Path(scratch, f"in-{count}"), Path(scratch, f"out-{count}")
            table = write_inputs(folder, count)
            arguments = (bundle, table if source == "table" else folder, "--out", out)
            summary, _, peak = timed_score(*arguments)
            assert summary["scored"] == count
            _, seconds_again, peak_again = timed_score(*arguments)
            sizes = megabytes(list(out.glob("*.parquet"))), megabytes(list(out.rglob("*.arrow")))
            rows.append([count, peak, peak_again, seconds_again, *sizes])
    print(tabulate(rows, ["inputs", "MB", "MB again", "s again", "parts, MB", "plan, MB"], floatfmt=".1f"))


def write_inputs(folder: Path, count: int) -> Path:
    """Each file ends differently, so that hashes take the room that real ones do."""
    folder.mkdir()
    images = [jpeg(seed) for seed in range(5000)]
    with folder.with_suffix(".csv").open("w") as table:
        table.write("path\n")
        for index in range(count):
            (folder / f"{index}.jpg").write_bytes(images[index % len(images)] + str(index).encode())
            table.write(f"{folder.name}/{index}.jpg\n")
    return folder.with_suffix(".csv")


@main.command()
@click.argument("bundle", type=PATH)
@click.argument("table", type=PATH)
def cluster(bundle: Path, table: Path) -> None:
    """Two Ray nodes with one CPU each, in a network namespace that has only loopback. It takes root."""
    with tempfile.TemporaryDirectory() as out, sealed_network() as start, two_nodes(start) as (_, env):
        command = [UNSKEW, "score", bundle, table, "--out", out, "--engine=ray", "--part-size=20", "--json"]
        with start(*command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
            stdout, stderr = job.communicate()
        assert job.returncode == 0, stderr
        times = sorted(part.stat().st_mtime for part in Path(out).glob("*.parquet"))
    run = json.loads(stdout)["run"]
    print(*re.findall(r"Node .* images\.", stderr), sep="\n")
    print(f"{run['images']} images in {run['seconds']:.1f} s, start-up included.")
    # From when each node has finished a part, and so has its model loaded.
    print(f"After start-up: {(run['images'] - 2 * 20) / (times[-1] - times[1]):.2f} images/s.")


if __name__ == "__main__":
    main()
