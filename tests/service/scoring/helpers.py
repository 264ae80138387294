"""Reading outputs, packing shards, and running the command as a process that can be killed."""

import io
import os
import sys
import tarfile
import time
from pathlib import Path

import pyarrow.parquet as pq

from rig import tiny

UNSKEW = str(Path(sys.executable).with_name("unskew"))


def rows_of(out):
    return pq.read_table(out).to_pylist()


def files_ending(suffix, folder):
    """Unlike `rglob`, this copes with a running job that removes folders."""
    return [Path(parent, name) for parent, _, names in os.walk(folder) for name in names if name.endswith(suffix)]


def part_times(out):
    return {part.name: part.stat().st_mtime_ns for part in files_ending(".parquet", out)}


def jpeg(seed):
    return tiny.encoded(tiny.noise_image(seed))


def save_images(folder, count):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{index:03}.jpg" for index in range(count)]
    for index, path in enumerate(paths):
        path.write_bytes(jpeg(index))
    return paths


def save_shard(path, members, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, content in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return path


def save_long_table(path, images, count):
    """Enough rows for a job to last, each with its own number."""
    path.write_text("path,number\n" + "".join(f"{images[row % len(images)]},{row}\n" for row in range(count)))
    return path


def wait_for(condition, process, seconds=300, pause=0.01):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert process.poll() is None, "the process ended first"
        assert time.monotonic() < deadline
        time.sleep(pause)
    return result
