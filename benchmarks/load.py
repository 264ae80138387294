"""Send mixed requests at twice what the service can take, a tenth of them bad, and watch its memory and files.

    python -m benchmarks.load [--requests 20000]

It serves a bundle of the tests' tiny encoder. It fails if a good request gets anything but an answer or a 429.
"""

import asyncio
import base64
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import aiohttp
import click

from benchmarks.tables import publish, to_csv
from rig import tiny
from rig.command import fit_tiny
from rig.programs import service

READINGS = 8
# Enough for the queue to overflow many times, and few enough for this process's limit on open files.
MOST_IN_FLIGHT = 900


def requests(count):
    """Whether each is good, its path, and its options. The sizes vary, and some labels are new every time."""
    chance = random.Random(0)
    images = [tiny.encoded(tiny.noise_image(n, (chance.randint(32, 700), chance.randint(32, 700)))) for n in range(200)]
    for number in range(count):
        image = chance.choice(images)
        encoded = base64.b64encode(image).decode()
        good = [
            *[("/v1/classify", {"data": image})] * 5,
            ("/v1/classify", {"data": image, "params": {"labels": f"kind {number},sort {number}"}}),
            ("/v1/explain", {"data": image}),
            ("/", {"json": {"inputs": encoded, "parameters": {"candidate_labels": ["circle", "square"]}}}),
            ("/v1/embeddings", {"json": {"model": "raw", "input": f"sentence {number}"}}),
        ]
        bad = [
            ("/v1/classify", {"data": image[: len(image) // 2]}),
            ("/v1/classify", {"data": b""}),
            ("/v1/explain", {"data": b"{not json"}),
            ("/", {"json": {"inputs": encoded, "parameters": {"candidate_labels": ["word " * 200, "b"]}}}),
            (f"/nowhere/{number}", {"data": b""}),
        ]
        is_good = chance.random() >= 0.1
        yield is_good, *chance.choice(good if is_good else bad)


async def send(url, work, rate, in_flight, read=None):
    """Start `rate` requests a second, with at most `in_flight` open. Return the statuses and the seconds taken."""
    statuses, room, started = Counter(), asyncio.Semaphore(in_flight), time.perf_counter()
    async with (
        aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2)) as session,
        asyncio.TaskGroup() as tasks,
    ):

        async def one(is_good, path, options):
            async with session.post(path, **options) as reply:
                await reply.read()
            statuses["good" if is_good else "bad", reply.status] += 1
            room.release()

        for number, request in enumerate(work):
            await asyncio.sleep(started + number / rate - time.perf_counter())
            await room.acquire()
            tasks.create_task(one(*request))
            if read:
                read(number + 1)
    return statuses, time.perf_counter() - started


@click.command(help=__doc__)
@click.option("--requests", "count", default=20_000)
@to_csv
def main(count, file):
    readings = []
    with tempfile.TemporaryDirectory() as folder, service(fit_tiny(Path(folder)), f"sqlite:///{folder}/log") as server:

        def read(sent):
            if sent % (count // READINGS) == 0:
                readings.append([sent, round(server.largest_process() / 1e6), server.open_files()])

        capacity = 1000 / asyncio.run(send(server.url, requests(1000), 1e6, 16))[1]
        statuses, seconds = asyncio.run(send(server.url, requests(count), 2 * capacity, MOST_IN_FLIGHT, read))
        time.sleep(1)
        readings.append(["after", round(server.largest_process() / 1e6), server.open_files()])
    print(f"Capacity {capacity:.0f} a second; sent {count / seconds:.0f} a second.")
    rows = [
        [f"{kind} requests that got {status}", f"{number:,}"] for (kind, status), number in sorted(statuses.items())
    ]
    for moment, (_, megabytes, files) in {"early on": readings[0], "afterwards": readings[-1]}.items():
        rows.append([f"the worker {moment}", f"{megabytes} MB and {files} open files"])
    publish(["measure", "result"], rows, file)
    assert {status for kind, status in statuses if kind == "good"} <= {200, 429}
    assert all(400 <= status < 500 for kind, status in statuses if kind == "bad")


if __name__ == "__main__":
    main()
