"""What a request's own labels cost, beside the transformers pipeline and beside a bundle's own classes.

    python -m benchmarks.new_labels OPEN_BUNDLE TASK_BUNDLE DATA

The contenders take turns, image by image, with one caller. New labels are five nouns that neither has seen before.
"""

import statistics
import tempfile
import time

import click
import numpy as np
from transformers import pipeline

from benchmarks.tables import publish, to_csv
from rig.programs import service
from unskew.bundle import Bundle
from unskew.cli.options import PATH
from unskew.data.datasets import load_dataset
from unskew_training import knowledge

LABELS = 5


def seconds(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def against(ours, theirs, average=statistics.median):
    one, other = 1000 * average(ours), 1000 * average(theirs)
    return f"{one:.0f} ms against {other:.0f}, or {one / other:.2f} times"


@click.command(help=__doc__)
@click.argument("opened", metavar="OPEN_BUNDLE", type=PATH)
@click.argument("fitted", metavar="TASK_BUNDLE", type=PATH)
@click.argument("data", type=PATH)
@click.option("--images", "count", default=20)
@to_csv
def main(opened, fitted, data, count, file):
    random, bundles = np.random.default_rng(0), [Bundle.open(each) for each in (opened, fitted)]
    files = random.permutation(load_dataset(data, None, labelled=False).images)[: 4 * count + 1]
    label_sets = random.permutation(list(knowledge.vocabulary()))[: LABELS * (count + 2)].reshape(-1, LABELS).tolist()
    peer = pipeline("zero-shot-image-classification", bundles[0].encoder.info.name.removeprefix("hf:"), device="cpu")

    def ask(image, labels):
        options = {"labels": labels} if labels else {"task": bundles[1].task.name}
        server.client.post("/v1/classify", content=image.read_bytes(), params=options).raise_for_status()

    def ask_peer(image, labels):
        peer(str(image), candidate_labels=labels)

    with tempfile.TemporaryDirectory() as folder, service(opened, f"sqlite:///{folder}/log", flags=[fitted]) as server:
        first = seconds(ask, files[-1], label_sets[-1])
        ask_peer(files[-1], label_sets[-1])
        new = [
            [seconds(each, *pair) for each in (ask, ask_peer)] for pair in zip(files[:count], label_sets, strict=False)
        ]
        again = [[seconds(ask, image, labels) for labels in (label_sets[0], None)] for image in files[count:-1]]
        memory = server.memory() / 1e6
    rows = [
        ["five new labels, against the pipeline", against(*np.transpose(new))],
        [f"the same labels on {len(again)} more images, against a bundle's classes", against(*np.transpose(again))],
        ["the same, as means", against(*np.transpose(again), statistics.mean)],
        ["a worker's first labels, which load the text encoder", f"{first:.1f} s"],
        ["the service's memory afterwards", f"{memory:,.0f} MB"],
    ]
    publish(["measure", "result"], rows, file)


if __name__ == "__main__":
    main()
