"""`unskew.score`."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias

from annotated_types import Interval

from unskew.errors import ArgumentError
from unskew.support.public import Count, Device, public

if TYPE_CHECKING:
    from unskew.classifier import Model
    from unskew.data.datasets import Data
    from unskew.support.public import StrPath
    from unskew_service.scoring.summary import ScoringSummary

EngineName: TypeAlias = Literal["local", "ray"]


@public
def score(
    model: "Model",
    inputs: "Data",
    *,
    out: "StrPath | None" = None,
    engine: EngineName = "local",
    ray_address: str | None = None,
    workers: Count | None = None,
    part_size: Annotated[int, Interval(ge=1, le=100_000)] | None = None,
    embeddings: bool = False,
    csv: "StrPath | None" = None,
    store: str | None = None,
    retry_errors: bool = False,
    update: bool = False,
    force: bool = False,
    group_by: str | None = None,
    columns: dict[str, str] | None = None,
    device: Device = "auto",
) -> "ScoringSummary":
    """Score many images into Parquet, one row for each. The result's `to_pandas()` gives the rows.

    `inputs` is a table or images in memory, or one or more locations: a table's file, folders, globs, images or tar
    shards. `out` is the folder or URL for the parts, and a second call with it does only what is missing. Without it,
    the rows last as long as the result does. `update` scores new and changed inputs into `out`. `store` is a prediction
    log to add the answers to. `group_by` is a kind of attribute, or a column of the input.
    """
    inputs = _with_text_locations(inputs)
    locations = [each for each in inputs if isinstance(each, str)] if isinstance(inputs, list) else []
    if engine != "ray" and ray_address:
        raise ArgumentError("ray_address", "it needs --engine ray")
    if out == "" or "" in locations:
        raise ArgumentError("out" if out == "" else "inputs", "it cannot be empty")
    scratch = TemporaryDirectory(prefix="unskew-scores-") if out is None else None
    location = scratch.name if scratch else str(out)
    if csv is not None:
        _check_csv_file(Path(csv), location, locations, force)

    from unskew.classifier import bundle_of
    from unskew_service.scoring.engines import LocalEngine, RayEngine, score_parts
    from unskew_service.scoring.export import check_store, export_csv, log_answers
    from unskew_service.scoring.folder import RowOptions, ScoreFolder
    from unskew_service.scoring.groups import column_to_group_by, kind_to_infer
    from unskew_service.scoring.inputs import list_inputs
    from unskew_service.scoring.locations import remote_errors
    from unskew_service.scoring.resume import plan_or_resume
    from unskew_service.scoring.summary import ScoringSummary

    if store:
        check_store(store)
    bundle = bundle_of(model)
    task = bundle.task
    options = RowOptions(model=bundle.id, embeddings=embeddings, group_by=kind_to_infer(bundle, group_by))
    with remote_errors(), ScoreFolder(location).claimed() as folder:
        with list_inputs(inputs, task, columns) as listing:
            column = column_to_group_by(task, group_by, listing.columns)
            # After the inputs have opened, so that bad ones are refused before a model is loaded.
            runner = (
                RayEngine(bundle, device, workers, ray_address)
                if engine == "ray"
                else LocalEngine(model, bundle, device, workers)
            )
            job, parts = plan_or_resume(
                folder, listing, options, part_size=part_size, retry_errors=retry_errors, update=update, force=force
            )
        run = score_parts(runner, folder, job, parts, listing.held)
        summary = ScoringSummary(folder, job, bundle, run, column, scratch)
        if csv is not None:
            export_csv(folder, job, Path(csv))
        if store:
            log_answers(folder, job, bundle, store)
    return summary


def _with_text_locations(inputs: "Data") -> "Data":
    """One location becomes a list of one, and a path its text. What is held in memory stays as it is."""
    several = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    if not isinstance(several, list | tuple):
        return inputs
    return [os.fspath(each) if isinstance(each, os.PathLike) else each for each in several]


def _check_csv_file(file: Path, out: str, locations: list[str], force: bool) -> None:
    if file.suffix.lower() != ".csv" or file.parts[0].endswith(":") or file.is_dir():
        raise ArgumentError("csv", "name a local .csv file")
    if file.resolve().is_relative_to(Path(out).resolve()):
        raise ArgumentError("csv", "Parquet readers would stumble over it inside --out")
    if file.resolve() in {Path(each).resolve() for each in locations}:
        raise ArgumentError("csv", "that would overwrite the input")
    if file.exists() and not force:
        with file.open("rb") as earlier:
            header = earlier.readline()
        if header and b"image_sha256" not in header:
            raise ArgumentError("csv", f"{file} holds another table than scores; name a new file")
