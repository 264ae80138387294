"""The `train` command. It imports its work late, to keep `--help` quick."""

import math
from pathlib import Path
from typing import Any

import click

from unskew.cli import options
from unskew.cli.options import PATH

_COUNT = click.IntRange(1)
_AMOUNT = click.FloatRange(0)
_POSITIVE = click.FloatRange(0, min_open=True)
_METHOD_OF_FLAG = {"adjustment": "groupdro", "jtt_epochs": "jtt", "upweight": "jtt"}


@click.command()
@click.argument("bundle", type=PATH)
@click.argument("data", type=PATH)
@click.option("--out", type=PATH, required=True, metavar="MODEL", help="Where to write the trained bundle.")
@click.option("--val", type=PATH, required=True, metavar="DATA", help="Images that choose the epoch and settings.")
@click.option("--method", type=click.Choice(["erm", "jtt", "groupdro"], case_sensitive=False), default="groupdro")
@click.option("--keywords", type=PATH, metavar="audit.json", help="Infer groups from an audit's keywords.")
@click.option(
    "--groups",
    type=click.Choice(["auto", "data", "keywords", "task"]),
    default="auto",
    help="Where training groups come from; auto takes the first of these that there is.",
)
@click.option("--backbone", metavar="timm:NAME", help="Fine-tune this network, in place of training a head.")
@click.option("--image-size", type=click.IntRange(32, 2048), help="The network's input side, if not its usual one.")
@click.option("--epochs", type=_COUNT, help="Epochs of each run.")
@click.option("--optimizer", type=click.Choice(["sgd", "adamw"]), help="Default: sgd for a head, adamw for a network.")
@click.option("--learning-rate", type=_POSITIVE, help="The optimizer's step size.")
@click.option("--batch-size", type=click.IntRange(2), help="Images a step.")
@click.option("--weight-decay", type=_AMOUNT, multiple=True, help="Regularisation; repeat it to try several.")
@click.option("--adjustment", type=_AMOUNT, multiple=True, help="GroupDRO's allowance for small groups; repeatable.")
@click.option("--jtt-epochs", type=_COUNT, multiple=True, help="Epochs of JTT's first stage; repeatable.")
@click.option("--upweight", type=_POSITIVE, multiple=True, help="JTT's weight on mistakes; repeatable.")
@options.split
@options.group_by
@options.seed
@options.device
@options.force
@options.as_json
def train(
    bundle: Path,
    data: Path,
    out: Path,
    val: Path,
    method: str,
    keywords: Path | None,
    groups: str,
    backbone: str | None,
    image_size: int | None,
    split: str | None,
    group_by: str | None,
    seed: int,
    device: str,
    force: bool,
    as_json: bool,
    **tuning: Any,
) -> None:
    """Train a robust classifier on labelled images.

    Trains a head on BUNDLE's frozen embeddings, or with --backbone a whole network. A killed fine-tune resumes when
    its command is run again.
    """
    if image_size and not backbone:
        raise click.UsageError("--image-size needs --backbone")
    if groups == "keywords" and not keywords:
        raise click.UsageError("--groups keywords needs --keywords")
    _check_tuning(tuning, method)

    from unskew.bundle import Bundle, check_destination
    from unskew.support.notices import notice
    from unskew_training.devices import torch_device
    from unskew_training.fit.keywords import read_keywords
    from unskew_training.robust.finetuning import fine_tune
    from unskew_training.robust.frozen import train_head
    from unskew_training.robust.inference import Embedder, GroupFinder
    from unskew_training.robust.job import Job, load_splits
    from unskew_training.robust.network import load_network
    from unskew_training.robust.settings import NETWORK, head_settings

    check_destination(out, force)
    start = Bundle.open(bundle)
    words = read_keywords(keywords, start.task) if keywords else {}
    training, validation = load_splits(data, val, start.task, split, group_by)
    # What can be refused comes ahead of finding the groups, which may embed every image.
    trainer = torch_device(device) if backbone else "cpu"
    network = load_network(backbone, image_size, start.task.labels) if backbone else None
    embed = Embedder(start, device)
    found = GroupFinder(embed, words, groups, group_by).find(training, validation, for_training=method == "groupdro")
    settings = (NETWORK if network else head_settings(len(training.examples))).overridden(tuning)
    job = Job(start, training, validation, found, words, method, settings, seed)
    if network:
        model, evaluation = fine_tune(job, network, trainer, out)
    else:
        model, evaluation = job.write(out, start.encoder, train_head(job, embed(training), embed(validation)))
    notice(f"Wrote {out}. These images chose its settings, so confirm with `unskew evaluate` on others.")
    if as_json:
        options.print_json(evaluation.to_dict() | {"model": model.id, "settings": model.manifest.settings})
    else:
        click.echo(evaluation.to_text())


def _check_tuning(tuning: dict[str, Any], method: str) -> None:
    for name, given in tuning.items():
        flag, values = f"--{name.replace('_', '-')}", given if isinstance(given, tuple) else [given]
        if any(isinstance(value, float) and not math.isfinite(value) for value in values):
            raise click.BadParameter("give a finite number", param_hint=flag)
        if given and _METHOD_OF_FLAG.get(name, method) != method:
            raise click.UsageError(f"{flag} needs --method {_METHOD_OF_FLAG[name]}")
