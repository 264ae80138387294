"""`unskew.fit`."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from annotated_types import Ge, Interval

from unskew.errors import ArgumentError, UnskewError
from unskew.support.public import Device, Seed, public
from unskew_training.defaults import ENCODER, MAX_SCENES
from unskew_training.methods.catalogue import METHODS

if TYPE_CHECKING:
    from collections.abc import Mapping

    from unskew.bundle import Bundle
    from unskew.classifier import Classifier
    from unskew.data.datasets import Data
    from unskew.results import Result
    from unskew.support.public import StrPath
    from unskew.task_sources import TaskSource
    from unskew_training.fit.inputs import FitOptions

Precision = Literal["auto", "fp32", "fp16", "int8"]


@public
def fit(
    task: "TaskSource | Classifier | None" = None,
    *,
    out: "StrPath | None" = None,
    labelled: "Data | list[Data] | None" = None,
    unlabelled: "Data | None" = None,
    class_mix: "str | Mapping[str, float] | None" = None,
    max_error: Annotated[float, Interval(gt=0, lt=1)] | None = None,
    population: "Data | None" = None,
    none_of_these: bool = True,
    method: str = "auto",
    encoder: str = ENCODER,
    precision: Precision = "auto",
    fast: bool = False,
    slim: bool = False,
    keywords: "StrPath | Result | None" = None,
    max_scenes: Annotated[int, Ge(4)] = MAX_SCENES,
    split: str | None = None,
    group_by: str | None = None,
    columns: dict[str, str] | None = None,
    seed: Seed = 0,
    device: Device = "auto",
    force: bool = False,
) -> "Classifier":
    """Make a debiased classifier from class names, a task file's path, a mapping with its keys, or a draft.

    `task` may also be a classifier or a bundle, to go on from what that has learned.
    With no `task`, the result is an open bundle: it has no classes, and answers any `labels`.
    Without `out`, the bundle lasts as long as the classifier does, and `Classifier.save` keeps it.
    `labelled` is data or a prediction log's URL, or a list of those. `class_mix` is `"even"` or each class's share of
    the `unlabelled` images. `max_error` bounds each group's share of wrong answers that are accepted, among images
    like those of `population`, which is by default `unlabelled`. The labels must hold all of those images, or the
    sample of them that `suggest(random=True)` draws.
    `keywords` is an audit, or its audit.json. `slim` leaves the encoder out of the bundle.
    What the fit found is in the classifier's `report`.
    """
    if method not in METHODS:
        raise ArgumentError("method", f"should be one of {', '.join(METHODS)}, not {method!r}")
    if method == "keywords" and keywords is None:
        raise ArgumentError("method", "--method keywords needs --keywords audit.json")
    if class_mix is not None and unlabelled is None:
        raise ArgumentError("class_mix", "it describes the images of --unlabelled, and there are none")
    has_labels = not (labelled is None or (isinstance(labelled, tuple | list) and not labelled))
    if max_error and not has_labels:
        raise ArgumentError("max_error", "it needs --labelled")
    if max_error and fast:
        raise ArgumentError("max_error", "the bound holds for the full pass alone, so leave --fast out")
    if max_error and keywords is not None:
        raise ArgumentError("max_error", "the audit may have seen these very labels; write its words into the task")
    if population is not None and not max_error:
        raise ArgumentError("population", "it names the images that --max-error is about, so it needs that")
    from unskew.classifier import Destination
    from unskew.data.datasets import load_dataset
    from unskew_training.fit.inputs import (
        FitInputs,
        FitOptions,
        class_shares,
        labelled_sources,
        load_sources,
        open_task,
    )

    options = FitOptions(
        method=method,
        keywords=keywords,
        max_error=max_error,
        none_of_these=none_of_these,
        max_scenes=max_scenes,
        group_by=group_by,
        seed=seed,
        encoder=encoder,
        precision=precision,
        fast=fast,
        slim=slim,
        device=device,
    )
    reading: dict[str, Any] = {"split": split, "group_by": group_by, "columns": columns}
    if task is None:
        _check_open(options, has_labels=has_labels, has_mix=class_mix is not None)
        destination = Destination(out, force)
        pool = (
            None
            if unlabelled is None
            else load_dataset(unlabelled, None, usual_split="train", labelled=False, **reading)
        )
        from unskew_training.fit.open_bundle import fit_open_bundle

        return fit_open_bundle(pool, options, destination)
    from unskew_training.fit.calibration import HOW_TO_DRAW

    opened, start = open_task(task)
    if start:
        _check_start(start, encoder, max_error, method != "auto" or keywords is not None or class_mix is not None)
    if max_error and unlabelled is None and population is None:
        raise UnskewError(
            f"--max-error needs labels that are known to be a random sample: {HOW_TO_DRAW}. If you hold a labelled set "
            "that is itself like the images to come, because nothing in it was picked, name it as --population too"
        )
    destination = Destination(out, force)
    mix = None if class_mix is None else class_shares(class_mix, opened)
    sources = load_sources(labelled_sources(labelled), opened, **reading)
    pool, named = (
        None if each is None else load_dataset(each, opened, usual_split="train", labelled=False, **reading)
        for each in (unlabelled, population)
    )
    # Only now, so that bad input does not wait for these slow imports.
    from unskew_training.fit.job import run_fit

    return run_fit(FitInputs(opened, start, sources, pool, named or pool, mix), options, destination)


def _check_open(options: "FitOptions", *, has_labels: bool, has_mix: bool) -> None:
    given = {
        "labelled": has_labels,
        "class_mix": has_mix,
        "method": options.method not in ("auto", "templates"),
        "keywords": options.keywords is not None,
        "group_by": options.group_by is not None,
        "max_scenes": options.max_scenes != MAX_SCENES,
        "fast": options.fast,
    }
    for name in filter(given.get, given):
        raise ArgumentError(name, "it needs a task; with none, `fit` makes an open bundle, which has no classes")


def _check_start(start: "Bundle", encoder: str, max_error: float | None, wants_new_head: bool) -> None:
    from unskew_training.fit.inputs import has_learned, refuse_to_lose_bound

    refuse_to_lose_bound(start)
    if encoder != ENCODER:
        raise ArgumentError("encoder", "a bundle brings its own; to change it, give the task file")
    if has_learned(start) and max_error:
        raise ArgumentError("max_error", "the bundle may have learned from these very images; give its task file")
    if has_learned(start) and wants_new_head:
        raise UnskewError(
            f"{start.folder}: --method, --keywords and --class-mix make a new head, which would forget what this "
            "bundle learned from labels; give its task file, and those labels"
        )
