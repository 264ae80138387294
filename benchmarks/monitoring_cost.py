"""What the prediction log costs, on SQLite and on PostgreSQL.

python -m benchmarks.monitoring_cost logging BUNDLE DATA
python -m benchmarks.monitoring_cost scrape BUNDLE [--rows 1000000]
"""

import hashlib
import random
import statistics
import tempfile
import time
import uuid
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import click

from benchmarks.tables import publish, to_csv
from rig.programs import Postgres, service
from unskew.bundle import Bundle
from unskew.data.datasets import load_dataset
from unskew.output import Prediction
from unskew.predictor import Predictor
from unskew.support.parallel import chunks
from unskew_service.monitoring.entries import Feedback, LogEntry
from unskew_service.monitoring.model_info import ModelInfo
from unskew_service.monitoring.monitor import Monitor
from unskew_service.monitoring.store import PredictionLog
from unskew_service.monitoring.tallies import DAY
from unskew_service.monitoring.writer import LogWriter
from unskew_service.settings import MonitorSettings

PATH = click.Path(path_type=Path)
SCRAPES = 30


@contextmanager
def stores():
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        yield {"SQLite": f"sqlite:///{folder}/log.sqlite", "PostgreSQL": postgres.new_database()}


@click.group(help=__doc__)
def main():
    pass


@main.command()
@click.argument("bundle", type=PATH)
@click.argument("data", type=PATH)
@click.option("--rounds", default=9)
@to_csv
def logging(bundle, data, rounds, file):
    """Decode, classify and log on every core, as a worker does, in short turns with and without each store."""
    predictor = Predictor(Bundle.open(bundle))
    cores = predictor.image_encoder.cores
    images = [path.read_bytes() for path in load_dataset(data, None, labelled=False).images[: 6 * cores]]
    settings = MonitorSettings()
    turns, records = defaultdict(list), defaultdict(list)
    with stores() as urls, ThreadPoolExecutor(cores) as pool:
        monitors = {"no log": None} | {
            name: Monitor(predictor, settings, LogWriter(urls[name], settings)) for name in urls
        }

        def answer(name, image):
            (answer,) = predictor.predict([predictor.preprocessing.load(image)])
            if monitor := monitors[name]:
                start = time.perf_counter()
                monitor.writer.add(monitor.model, [monitor.entry(answer, hashlib.sha256(image).hexdigest())]).result()
                records[name].append(time.perf_counter() - start)

        names = list(monitors)
        list(pool.map(answer, names * cores, images))
        records.clear()
        for turn in range(rounds):
            # Each takes every place in the order, so that a drifting clock speed favours none.
            for name in names[turn % 3 :] + names[: turn % 3]:
                start = time.perf_counter()
                list(pool.map(answer, [name] * len(images), images))
                turns[name].append(time.perf_counter() - start)
        for name in urls:
            assert monitors[name].report().predictions == rounds * len(images) + cores
            monitors[name].writer.close()
    print(f"no log: {len(images) / statistics.mean(turns['no log']):.2f} images/s")
    for name in urls:
        costs = [1 - bare / logged for bare, logged in zip(turns["no log"], turns[name], strict=True)]
        error = statistics.stdev(costs) / rounds**0.5
        rows = [
            [f"{name}: a prediction's wait for the log", f"{1000 * statistics.mean(records[name]):.1f} ms"],
            [f"{name}: throughput lost to the log", f"{statistics.mean(costs):.1%}, standard error {error:.0%}"],
        ]
        publish(["measure", "result"], rows, file)


def fill(url, model, rows, days):
    """Log made-up predictions, evenly over `days`. Half have a supplied attribute, and a tenth get a label."""
    chance, now = random.Random(0), time.time()
    answers = [Prediction(label, dict.fromkeys(model.classes, 1 / 3)) for label in model.classes]

    def entry(row):
        main, plain = chance.choices(answers, k=2)
        supplied, inferred = chance.choices(model.attributes, k=2)
        moment = now - days * DAY * (1 - row / rows)
        return LogEntry(
            uuid.uuid4().hex, model.id, 64 * "0", main, plain, supplied if row % 2 else None, inferred, time=moment
        )

    with PredictionLog(url) as log:
        for entries in chunks(map(entry, range(rows)), 20_000):
            log.add(model, entries)
            log.label([Feedback(each.id, each.prediction.label) for each in chance.sample(entries, len(entries) // 10)])


@main.command()
@click.argument("bundle", type=PATH)
@click.option("--rows", default=1_000_000)
@click.option("--days", default=30.1, help="Just over the window, so that its edge cuts through an hour.")
@to_csv
def scrape(bundle, rows, days, file):
    """Time GET /metrics on a real server whose store holds many predictions."""
    with stores() as urls:
        for name, url in urls.items():
            fill(url, ModelInfo.of(Bundle.open(bundle)), rows, days)
            with service(bundle, url) as server:
                replies = [server.client.get("/metrics").raise_for_status() for _ in range(SCRAPES)]
                report = server.client.get("/v1/groups").json()
            assert all("unskew_worst_group_accuracy{" in reply.text for reply in replies)
            times = [1000 * reply.elapsed.total_seconds() for reply in replies]
            print(f"{report['predictions']:,} predictions and {report['labels']:,} labels are in the window.")
            row = [f"{name}: median scrape with {rows:,} predictions", f"{statistics.median(times):.0f} ms"]
            publish(["measure", "result"], [row], file)


if __name__ == "__main__":
    main()
