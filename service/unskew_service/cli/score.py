"""`unskew score`. It imports its work late, to keep `--help` quick."""

import sys
from pathlib import Path

import click

from unskew.cli import options
from unskew.cli.options import PATH, print_json

_COUNT = click.IntRange(min=1)


@click.command()
@click.argument("bundle_folder", metavar="BUNDLE", type=PATH)
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("--out", required=True, metavar="DIR", help="The folder or URL for the Parquet parts.")
@click.option("--engine", type=click.Choice(["local", "ray"]), default="local", help="This process, or Ray Data.")
@click.option("--ray-address", metavar="ADDRESS", envvar="RAY_ADDRESS", help="Join this cluster; else one is started.")
@click.option("--workers", type=_COUNT, metavar="N", help="Cores to use, or Ray actors.  [default: all that fit]")
@click.option("--part-size", type=click.IntRange(1, 100_000), metavar="N", help="Rows a part.  [default: 64 to 4096]")
@click.option("--embeddings", is_flag=True, help="Add each image's raw embedding.")
@click.option("--csv", "csv_file", type=PATH, metavar="FILE.csv", help="Also write all rows to one CSV file.")
@click.option("--store", metavar="URL", help="Also add the answers to this prediction log, to take feedback.")
@click.option("--retry-errors", is_flag=True, help="Score the inputs that failed in an earlier run again.")
@options.force
@options.group_by
@options.device
@options.as_json
def score(
    bundle_folder: Path,
    inputs: tuple[str, ...],
    out: str,
    engine: str,
    ray_address: str | None,
    workers: int | None,
    part_size: int | None,
    embeddings: bool,
    csv_file: Path | None,
    store: str | None,
    retry_errors: bool,
    force: bool,
    group_by: str | None,
    device: str,
    as_json: bool,
) -> None:
    """Score many images into Parquet, one row for each.

    INPUT is a table with a `path` column, or folders, globs, images or WebDataset tar shards, local or at a URL such
    as s3://bucket/photos. Running the same command again does only what is missing.
    """
    if engine != "ray" and _was_typed("ray_address"):
        raise click.UsageError("--ray-address needs --engine ray")
    if "" in (out, *inputs):
        raise click.UsageError("INPUT and --out cannot be empty")
    if csv_file:
        _check_csv_file(csv_file, out, inputs)

    from unskew.bundle import Bundle
    from unskew_service.scoring.csv_export import write_csv
    from unskew_service.scoring.engines import LocalEngine
    from unskew_service.scoring.job import prepare, score_parts
    from unskew_service.scoring.log_export import check_store, log_answers
    from unskew_service.scoring.output import Output, Settings
    from unskew_service.scoring.ray_engine import RayEngine
    from unskew_service.scoring.storage import remote_errors
    from unskew_service.scoring.summary import Summary

    if store:
        check_store(store)
    bundle = Bundle.open(bundle_folder)
    task = bundle.task
    kind = None if task.kind(group_by) == task.kind() else task.kind(group_by)
    bundle.attribute_head(kind)
    settings = Settings(model=bundle.id, embeddings=embeddings, group_by=kind)
    runner = (
        RayEngine(bundle, device, workers, ray_address) if engine == "ray" else LocalEngine(bundle, device, workers)
    )
    with remote_errors(), Output(out).claimed() as output:
        job, parts = prepare(
            output, inputs, task, settings, part_size=part_size, retry_errors=retry_errors, force=force
        )
        summary = Summary(output, job, bundle, score_parts(runner, output, job, parts))
        if csv_file:
            write_csv(output, job, csv_file)
        if store:
            log_answers(output, job, bundle, store)
    if as_json:
        print_json(summary.to_dict())
    else:
        click.echo(summary.to_text())
    sys.exit(int(summary.failed > 0))


def _was_typed(parameter: str) -> bool:
    return click.get_current_context().get_parameter_source(parameter) is click.core.ParameterSource.COMMANDLINE


def _check_csv_file(file: Path, out: str, inputs: tuple[str, ...]) -> None:
    if file.suffix.lower() != ".csv" or file.parts[0].endswith(":") or file.is_dir():
        raise click.BadParameter("name a local .csv file", param_hint="--csv")
    if file.resolve().is_relative_to(Path(out).resolve()):
        raise click.BadParameter("Parquet readers would stumble over it inside --out", param_hint="--csv")
    if file.resolve() in {Path(each).resolve() for each in inputs}:
        raise click.BadParameter("that would overwrite the input", param_hint="--csv")
