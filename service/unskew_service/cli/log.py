"""`unskew log`."""

import math
import sys
from pathlib import Path

import click

from unskew.cli import options
from unskew.cli.options import PATH, print_json


def _finite(context: click.Context, parameter: click.Parameter, value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise click.BadParameter("give a number")
    return value


_store = click.option(
    "--store", required=True, envvar="UNSKEW_STORE", metavar="URL", help="sqlite:///PATH or postgresql://..."
)


@click.group()
def log() -> None:
    """Read, export, delete from and prune the prediction log."""


@log.command()
@_store
@click.option("--model", metavar="ID", help="The model to report on, if not the one that answered last.")
@click.option("--days", type=click.FloatRange(0, 3650, min_open=True), default=30, callback=_finite, help="The window.")
@options.as_json
def groups(store: str, model: str | None, days: float, as_json: bool) -> None:
    """Report accuracy per group, as /v1/groups does."""
    from unskew.evaluation.metrics import MIN_GROUP_SIZE
    from unskew_service.monitoring.reports import live_report
    from unskew_service.monitoring.store import existing_log

    with existing_log(store) as opened:
        report = live_report(opened.snapshot(opened.model(model), days), MIN_GROUP_SIZE)
    if as_json:
        print_json(report.to_dict())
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
    for record in records:
        print_json(record)
    _exit_naming_missing(ids, {record["id"] for record in records})


@log.command()
@_store
@click.option("--out", type=PATH, required=True, metavar="FILE", help="A .csv file, or .parquet with embeddings too.")
@click.option("--model", metavar="ID", help="Only this model's predictions.")
@click.option("--days", type=click.FloatRange(0, 3650, min_open=True), callback=_finite, help="Only the last days'.")
@click.option("--labelled", is_flag=True, help="Only the predictions that have feedback.")
@options.force
def export(store: str, out: Path, model: str | None, days: float | None, labelled: bool, force: bool) -> None:
    """Write the predictions and their feedback as one table."""
    from unskew_service.monitoring.export import export_records
    from unskew_service.monitoring.store import existing_log

    with existing_log(store) as opened:
        count = export_records(opened.all_records(model, days, labelled=labelled), out, force=force)
    click.echo(f"Wrote {count:,} prediction(s) to {out}.")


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
