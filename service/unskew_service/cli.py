"""The commands of the [serve] extra. They only parse, call the library and print."""

import json
import math
import os
import sys
from collections import Counter
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from unskew.cli import options
from unskew.cli.options import PATH, print_json
from unskew.errors import UnskewError
from unskew_service.scoring import api as scoring_api

if TYPE_CHECKING:
    from unskew_service.monitoring.model_info import ModelInfo
    from unskew_service.monitoring.store import PredictionLog


@click.command()
@click.argument("bundles", metavar="[BUNDLE...]", type=PATH, nargs=-1)
@click.option(
    "--watch", is_flag=True, default=None, help="Take up a bundle that is replaced, once it has been checked."
)
@click.option("--host", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", type=click.IntRange(1, 65535), help="The port to listen on.  [default: 3000]")
@click.option("--workers", type=click.IntRange(1), help="Processes to share the cores.  [default: 1, or up to 8 a GPU]")
@click.option("--store", metavar="URL", help="The prediction log: sqlite:///PATH or postgresql://...")
@click.option("--queue-depth", type=click.IntRange(1), help="Requests a worker holds before 429.  [default: 128]")
@click.option("--allowed-hosts", metavar="HOST,...", help="Hosts whose image URLs are fetched.  [default: none]")
@click.option(
    "--trusted-hosts", metavar="HOST,...", help="Your proxies and pages, if there is no key.  [default: none]"
)
@options.device
def serve(bundles: tuple[Path, ...], **flags: object) -> None:
    """Serve bundles over HTTP. Callers choose a task by its name, and the first is the default.

    With no BUNDLE, it serves the default open bundle, which answers any labels that come with an image.

    Each flag has a variable, such as UNSKEW_QUEUE_DEPTH. With UNSKEW_API_KEY set, callers must send that key.
    """
    if bundles:
        flags["bundle"] = json.dumps(list(map(str, bundles)))
    elif not os.environ.get("UNSKEW_BUNDLE"):
        from unskew_service.supervision import default_open_bundle

        flags["bundle"] = default_open_bundle()
    os.environ |= {f"UNSKEW_{name.upper()}": str(value) for name, value in flags.items() if value is not None}
    from unskew_service.bento.launch import launch

    launch()


@click.command()
@click.argument("bundles", metavar="BUNDLE...", type=PATH, nargs=-1, required=True)
@click.option("--gpu", is_flag=True, help="Ask for a GPU, and install the CUDA runtime in place of the CPU one.")
@options.as_json
def package(bundles: tuple[Path, ...], gpu: bool, as_json: bool) -> None:
    """Build a bento that holds the bundles, ready for `bentoml containerize`."""
    from unskew.support.notices import notice
    from unskew_service.bento.package import build_bento

    bento = build_bento(bundles, gpu=gpu)
    if as_json:
        options.print_json({"tag": str(bento.tag), "path": bento.path})
    else:
        click.echo(bento.tag)
    notice(f"Next: `bentoml serve {bento.tag}` or `bentoml containerize {bento.tag} --do-not-track`.")


@options.calling(scoring_api.score)
@click.argument("model", metavar="BUNDLE", type=PATH)
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("--out", required=True, metavar="DIR", help="The folder or URL for the Parquet parts.")
@click.option("--engine", type=options.choice(scoring_api.EngineName), help="This process, or Ray Data.")
@click.option("--ray-address", metavar="ADDRESS", envvar="RAY_ADDRESS", help="Join this cluster; else one is started.")
@click.option("--workers", type=int, metavar="N", help="Cores to use, or Ray actors.  [default: all that fit]")
@click.option("--part-size", type=int, metavar="N", help="Rows a part.  [default: 64 to 4096]")
@click.option("--embeddings", is_flag=True, help="Add each image's raw embedding, to the rows and to --store.")
@click.option("--csv", type=PATH, metavar="FILE.csv", help="Also write all rows to one CSV file.")
@click.option("--store", metavar="URL", help="Also add the answers to this prediction log, to take feedback.")
@click.option("--retry-errors", is_flag=True, help="Score the inputs that failed in an earlier run again.")
@click.option("--update", is_flag=True, help="Score new and changed inputs into an existing output.")
@options.force
@options.group_by
@options.columns
@options.device
@options.as_json
def score(as_json: bool, **arguments: Any) -> None:
    """Score many images into Parquet, one row for each.

    INPUT is a table with a `path` column, or folders, globs, images or WebDataset tar shards, local or at a URL such
    as s3://bucket/photos. Running the same command again does only what is missing.
    """
    source = click.get_current_context().get_parameter_source("ray_address")
    if arguments["engine"] != "ray" and source is click.core.ParameterSource.ENVIRONMENT:
        del arguments["ray_address"]
    options.show(scoring_api.score(**arguments), as_json)


@click.command()
@click.argument("table", type=PATH)
@click.option("--url", help="The service to send to. Its key is read from UNSKEW_API_KEY.")
@click.option("--store", metavar="URL", help="Write straight to this store; by default, UNSKEW_STORE.")
@click.option("--task", metavar="NAME", help="The task that the labels are for, where there are several.")
@options.columns
@options.as_json
def feedback(
    table: Path, url: str | None, store: str | None, task: str | None, columns: dict[str, str] | None, as_json: bool
) -> None:
    """Send true labels from a table with the columns id, label and optionally attribute.

    An image of no class has `none of these` as its label, or true in a column none_of_these.

    A row with no label is passed over, one that is refused fails alone, and sending a file again counts nothing twice.
    """
    from unskew_service.monitoring.label_files import send_file, to_service, to_store

    if url and store:
        raise click.UsageError("give --url or --store, not both")
    store = store or os.environ.get("UNSKEW_STORE")
    if not (url or store):
        raise click.UsageError("say where the labels go: --url http://HOST:PORT, or --store URL")
    statuses: Counter[str] = Counter()
    refused = []
    connect = partial(to_service, url) if url else partial(to_store, store or "")
    for place, outcome in send_file(table, connect, task, columns):
        statuses[outcome.status] += 1
        if outcome.error:
            refused.append(outcome.to_dict() | {"place": place})
            click.echo(f"{place}: {outcome.error}", err=True)
    if as_json:
        print_json({"counts": statuses, "refused": refused})
    else:
        counts = [f"{count:,} {status.replace('_', ' ')}" for status, count in sorted(statuses.items())]
        click.echo(", ".join(counts) or "The table has no labels.")
    sys.exit(int(bool(refused)))


def _finite(context: click.Context, parameter: click.Parameter, value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise click.BadParameter("give a number")
    return value


_store = click.option(
    "--store", required=True, envvar="UNSKEW_STORE", metavar="URL", help="sqlite:///PATH or postgresql://..."
)
_task = click.option("--task", metavar="NAME", help="One task of a shared store: its name, or the id of a model of it.")
_all_tasks = click.option("--all-tasks", is_flag=True, help="Every task of a shared store.")


@click.group()
def log() -> None:
    """Read, export, delete from and prune the prediction log."""


@log.command()
@_store
@_task
@click.option("--model", metavar="ID", help="The model to report on, if not the task's that answered last.")
@click.option("--days", type=click.FloatRange(0, 3650, min_open=True), default=30, callback=_finite, help="The window.")
@options.as_json
def groups(store: str, task: str | None, model: str | None, days: float, as_json: bool) -> None:
    """Report accuracy per group, as /v1/groups does."""
    from unskew.evaluation.metrics import MIN_GROUP_SIZE
    from unskew_service.monitoring.model_info import models_of_task
    from unskew_service.monitoring.reports import live_report

    with _open_log(store) as opened:
        if not (models := _chosen(opened, task, model) or models_of_task(opened.models(), None)):
            raise UnskewError("the log has no predictions yet")
        report = live_report(opened.snapshot(models[0], days), MIN_GROUP_SIZE)
    if as_json:
        print_json(report.to_dict())
    else:
        click.echo(report.to_text())


@log.command()
@click.argument("ids", nargs=-1, required=True)
@_store
@_task
def show(ids: tuple[str, ...], store: str, task: str | None) -> None:
    """Print all that is held under each id, as a line of JSON for each task that has used it."""

    with _open_log(store) as opened:
        records = opened.records(_checked_ids(ids), _chosen(opened, task))
    for record in records:
        print_json(record)
    _exit_naming_missing(ids, {record["id"] for record in records})


@log.command()
@_store
@click.option("--out", type=PATH, required=True, metavar="FILE", help="A .csv file, or .parquet with embeddings too.")
@_task
@click.option("--model", metavar="ID", help="Only this model's predictions.")
@click.option("--days", type=click.FloatRange(0, 3650, min_open=True), callback=_finite, help="Only the last days'.")
@click.option("--labelled", is_flag=True, help="Only the predictions that have feedback.")
@options.force
def export(
    store: str, out: Path, task: str | None, model: str | None, days: float | None, labelled: bool, force: bool
) -> None:
    """Write the predictions and their feedback as one table, which names each row's task."""
    from unskew_service.monitoring.export import export_records

    with _open_log(store) as opened:
        records = opened.all_records(_chosen(opened, task, model), days, labelled=labelled)
        count = export_records(records, out, force=force)
    click.echo(f"Wrote {count:,} prediction(s) to {out}.")


@log.command()
@click.argument("ids", nargs=-1, required=True)
@_store
@_task
@_all_tasks
def delete(ids: tuple[str, ...], store: str, task: str | None, all_tasks: bool) -> None:
    """Erase predictions, with their labels and embeddings."""

    _refuse_both(task, all_tasks)
    with _open_log(store) as opened:
        if task is None and not all_tasks:
            _refuse_shared_ids(opened, _checked_ids(ids))
        deleted = opened.delete(_checked_ids(ids), _chosen(opened, task))
    click.echo(f"Deleted {len(deleted):,} prediction(s).")
    _exit_naming_missing(ids, deleted)


@log.command()
@_store
@click.option("--days", type=click.FloatRange(0, 3650), required=True, callback=_finite, help="The age to keep.")
@_task
@_all_tasks
@click.option("--include-labelled", is_flag=True, help="Also delete the predictions that have feedback, with it.")
def prune(store: str, days: float, task: str | None, all_tasks: bool, include_labelled: bool) -> None:
    """Delete the unlabelled predictions older than --days. A running service does so by UNSKEW_RETENTION_DAYS."""
    from unskew_service.monitoring.model_info import models_of_task

    _refuse_both(task, all_tasks)
    with _open_log(store) as opened:
        models = opened.models() if all_tasks else models_of_task(opened.models(), task)
        count = sum(opened.prune(days, models, labelled=include_labelled))
        opened.erase_traces()
    kept = "" if include_labelled else " Labelled ones stay, unless you pass --include-labelled."
    click.echo(f"Deleted {count:,} prediction(s).{kept}")


def _open_log(store: str) -> "AbstractContextManager[PredictionLog]":
    from unskew_service.monitoring.writer import caught_up_log

    return caught_up_log(store)


def _chosen(opened: "PredictionLog", task: str | None, model: str | None = None) -> "list[ModelInfo] | None":
    """The models that the flags name, or None if there are no flags."""
    from unskew_service.monitoring.model_info import models_of_task

    of_task = None if task is None else models_of_task(opened.models(), task)
    if model is None:
        return of_task
    found = opened.model(model)
    if of_task is not None and found not in of_task:
        raise UnskewError(f"the model {model!r} is not of the task {task!r}")
    return [found]


def _refuse_both(task: str | None, all_tasks: bool) -> None:
    if task is not None and all_tasks:
        raise click.UsageError("give --task or --all-tasks, not both")


def _refuse_shared_ids(opened: "PredictionLog", ids: list[str]) -> None:
    """Two tasks' predictions under one id may be of different people."""
    from unskew_service.monitoring.model_info import are_one_task, named_tasks

    owners: dict[str, list[ModelInfo]] = {}
    for model, entry in opened.entries(ids):
        owners.setdefault(entry.id, []).append(model)
    for id, models in owners.items():
        if not are_one_task(models):
            raise UnskewError(f"the id {id!r} was used by {named_tasks(models)}; pass --task NAME, or --all-tasks")


def _checked_ids(ids: tuple[str, ...]) -> list[str]:
    from unskew_service.monitoring.entries import checked_id

    return [checked_id(id) or "" for id in ids]


def _exit_naming_missing(ids: tuple[str, ...], found: set[str]) -> None:
    missing = [id for id in _checked_ids(ids) if id not in found]
    for id in missing:
        click.echo(f"no prediction has the id {id!r}", err=True)
    sys.exit(int(bool(missing)))
