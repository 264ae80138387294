"""`compare`, `feedback` and `log`. Each imports its work late, to keep `--help` quick."""

import math
import os
import sys
from collections import Counter
from pathlib import Path

import click

from unskew import options
from unskew.options import PATH, print_json

_EXIT_STATUS = {"pass": 0, "fail": 1, "too_little_evidence": 3}


def _finite(context: click.Context, parameter: click.Parameter, value: float) -> float:
    if not math.isfinite(value):
        raise click.BadParameter("give a number")
    return value


_store = click.option(
    "--store", required=True, envvar="UNSKEW_STORE", metavar="URL", help="sqlite:///PATH or postgresql://..."
)


@click.command()
@click.argument("old", type=PATH)
@click.argument("new", type=PATH)
@click.argument("data")
@click.option(
    "--margin", type=click.FloatRange(0, 1), default=0.05, callback=_finite, help="The accuracy that a group may lose."
)
@click.option("--strict", is_flag=True, help="Accept no group's fall in return for a better worst group.")
@click.option("--min-group-size", type=click.IntRange(0), default=30, help="The images that every group must have.")
@options.split
@options.group_by
@options.device
@options.as_json
def compare(
    old: Path,
    new: Path,
    data: str,
    margin: float,
    strict: bool,
    min_group_size: int,
    split: str | None,
    group_by: str | None,
    device: str,
    as_json: bool,
) -> None:
    """Test, group by group, whether NEW may replace OLD.

    DATA is labelled images, or the URL of a store that holds embeddings.
    Exits with 0 for a pass, 1 for a fail and 3 for too little evidence.
    """
    from unskew.bundle import Bundle
    from unskew.comparison import compare_answers
    from unskew_service.monitoring.release_gate import on_images, on_log, shared_classes

    replays = "://" in data
    if replays and (split or group_by):
        raise click.UsageError("--split and --group-by apply to images, not to a store")
    bundles = Bundle.open(old), Bundle.open(new)
    classes = shared_classes(*bundles)
    answers = on_log(*bundles, data) if replays else on_images(*bundles, Path(data), split, group_by, device)
    comparison = compare_answers(classes, *answers, margin=margin, min_size=min_group_size, trades=not strict)
    if as_json:
        print_json({"old": bundles[0].id, "new": bundles[1].id} | comparison.to_json())
    else:
        click.echo(comparison.to_text())
    sys.exit(_EXIT_STATUS[comparison.verdict])


@click.command()
@click.argument("table", type=PATH)
@click.option("--url", help="The service to send to. Its key is read from UNSKEW_API_KEY.")
@click.option("--store", metavar="URL", help="Write straight to this store; by default, UNSKEW_STORE.")
@options.as_json
def feedback(table: Path, url: str | None, store: str | None, as_json: bool) -> None:
    """Send true labels from a table with the columns id, label and optionally attribute.

    A row that is refused fails alone, and sending a file again counts nothing twice.
    """
    from unskew_service.monitoring.label_files import send_file, to_service, to_store

    if url and store:
        raise click.UsageError("give --url or --store, not both")
    store = store or os.environ.get("UNSKEW_STORE")
    if not (url or store):
        raise click.UsageError("say where the labels go: --url http://HOST:PORT, or --store URL")
    statuses: Counter[str] = Counter()
    refused = []
    with to_service(url) if url else to_store(store or "") as send:
        for place, outcome in send_file(table, send):
            statuses[outcome.status] += 1
            if outcome.error:
                refused.append(outcome.to_json() | {"place": place})
                click.echo(f"{place}: {outcome.error}", err=True)
    if as_json:
        print_json({"counts": statuses, "refused": refused})
    else:
        counts = [f"{count:,} {status.replace('_', ' ')}" for status, count in sorted(statuses.items())]
        click.echo(", ".join(counts) or "The table has no rows.")
    sys.exit(int(bool(refused)))


@click.group()
def log() -> None:
    """Read, delete from and prune the prediction log."""


@log.command()
@_store
@click.option("--model", metavar="ID", help="The model to report on, if not the one that answered last.")
@click.option("--days", type=click.FloatRange(0, 3650, min_open=True), default=30, callback=_finite, help="The window.")
@options.as_json
def groups(store: str, model: str | None, days: float, as_json: bool) -> None:
    """Report accuracy per group, as /v1/groups does."""
    from unskew.metrics import MIN_GROUP_SIZE
    from unskew_service.monitoring.reports import live_report
    from unskew_service.monitoring.store import existing_log

    with existing_log(store) as opened:
        report = live_report(opened.snapshot(opened.model(model), days), MIN_GROUP_SIZE)
    if as_json:
        print_json(report.to_json())
    else:
        click.echo(report.to_text())


@log.command()
@click.argument("ids", nargs=-1, required=True)
@_store
def show(ids: tuple[str, ...], store: str) -> None:
    """Print all that is held under each id, as a line of JSON."""
    from unskew_service.monitoring.store import existing_log

    with existing_log(store) as opened:
        records = opened.records(_checked_ids(ids))
    for record in records.values():
        print_json(record)
    _exit_naming_missing(ids, set(records))


@log.command()
@click.argument("ids", nargs=-1, required=True)
@_store
def delete(ids: tuple[str, ...], store: str) -> None:
    """Delete predictions, with their labels and embeddings."""
    from unskew_service.monitoring.store import existing_log

    with existing_log(store) as opened:
        deleted = opened.delete(_checked_ids(ids))
    click.echo(f"Deleted {len(deleted):,} prediction(s).")
    _exit_naming_missing(ids, deleted)


@log.command()
@_store
@click.option("--days", type=click.FloatRange(0, 3650), required=True, callback=_finite, help="The age to keep.")
def prune(store: str, days: float) -> None:
    """Delete every prediction older than --days. A running service does so too, by UNSKEW_RETENTION_DAYS."""
    from unskew_service.monitoring.store import existing_log

    with existing_log(store) as opened:
        click.echo(f"Deleted {sum(opened.prune(days)):,} prediction(s).")


def _checked_ids(ids: tuple[str, ...]) -> list[str]:
    from unskew_service.monitoring.entries import checked_id

    return [checked_id(id) or "" for id in ids]


def _exit_naming_missing(ids: tuple[str, ...], found: set[str]) -> None:
    missing = [id for id in _checked_ids(ids) if id not in found]
    for id in missing:
        click.echo(f"no prediction has the id {id!r}", err=True)
    sys.exit(int(bool(missing)))
