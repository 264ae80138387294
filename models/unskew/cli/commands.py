"""The commands that need only a bundle and a runtime."""

import sys
from pathlib import Path
from typing import Any

import click

from unskew import api
from unskew.cli import options
from unskew.cli.options import PATH, print_json
from unskew.errors import ImageError, shortened
from unskew.support.notices import notice, progress

_EXIT_STATUS = {"pass": 0, "fail": 1, "too_little_evidence": 3}

_labels = click.option(
    "--labels",
    multiple=True,
    metavar="A,B,...",
    # Given once, it is the whole list.
    callback=lambda context, option, given: given[0] if len(given) == 1 else given or None,
    help="Any labels to choose among, in place of the bundle's classes. Repeat it for labels that hold a comma.",
)


@click.command()
@click.argument("bundle", type=PATH)
@click.argument("images", nargs=-1, required=True)
@_labels
@options.device
@options.as_json
def classify(
    bundle: Path, images: tuple[str, ...], labels: str | tuple[str, ...] | None, device: str, as_json: bool
) -> None:
    """Classify image files. One that cannot be read fails alone."""
    from unskew.classifier import predictor_of

    predictor = predictor_of(bundle, device)
    chosen = predictor.label_set(labels)
    answers = predictor.predict_each(images, str, exact=not chosen.is_main)
    # On a terminal the lines themselves show progress.
    shown = answers if sys.stdout.isatty() else progress(answers, "Classifying", len(images))
    failed = False
    for answer, path in zip(shown, images, strict=True):
        if isinstance(answer, ImageError):
            failed = True
            click.echo(shortened(f"{path}: {answer}"), err=True)
            if as_json:
                print_json({"path": shortened(path), "error": str(answer)})
        elif as_json:
            print_json({"path": path} | predictor.predict_for(chosen, answer).to_dict())
        else:
            prediction = predictor.predict_for(chosen, answer)
            click.echo(f"{path}\t{prediction.label}\t{max(prediction.scores.values()):.3f}")
            # On stderr, because programs read these lines as three columns.
            if prediction.decision != "accept":
                notice(f"{path}: {prediction.decision.replace('_', ' ')}")
    sys.exit(int(failed))


@options.calling(api.explain)
@click.argument("model", metavar="BUNDLE", type=PATH)
@click.argument("image", type=PATH)
@click.option("--out", type=PATH, required=True, metavar="FILE.png", help="Where to write the overlay.")
@click.option("--target", metavar="CLASS", help="The class to explain, if not the predicted one.")
@_labels
@click.option("--plain", is_flag=True, help="Explain plain zero-shot in place of the debiased head.")
@options.device
@options.as_json
def explain(as_json: bool, **arguments: Any) -> None:
    """Draw where the model looks over an image."""
    options.show(api.explain(**arguments), as_json)


@options.calling(api.evaluate)
@click.argument("model", metavar="BUNDLE", type=PATH)
@click.argument("data", type=PATH)
@click.option("--weights", type=PATH, metavar="DATA", help="Also weight the average by this data's group sizes.")
@click.option(
    "--report", type=PATH, metavar="FILE.html", help="Also write a self-contained page with charts and pictures."
)
@click.option("--card", type=PATH, metavar="FILE.md", help="Also write a model card.")
@options.split
@options.group_by
@options.columns
@options.device
@options.as_json
def evaluate(as_json: bool, **arguments: Any) -> None:
    """Measure accuracy per group, beside plain zero-shot."""
    options.show(api.evaluate(**arguments), as_json)


@options.calling(api.compare)
@click.argument("old", type=PATH)
@click.argument("new", type=PATH)
@click.argument("data")
@click.option("--margin", type=float, help="The accuracy that a group may lose.")
@click.option("--strict", is_flag=True, help="Accept no group's fall as a trade.")
@click.option("--min-group-size", type=int, help="The images that every group must have.")
@click.option("--retire", multiple=True, metavar="CLASS|error-bound", help="What NEW gives up on purpose. Repeatable.")
@options.split
@options.group_by
@options.columns
@options.device
@options.as_json
def compare(as_json: bool, **arguments: Any) -> None:
    """Test, group by group, whether NEW may replace OLD.

    OLD is a bundle, or a table of any model's predictions.
    DATA is labelled images, or the URL of a store that holds embeddings.
    Exits with 0 for a pass, 1 for a fail and 3 for too little evidence.
    """
    comparison = api.compare(**arguments)
    options.show(comparison, as_json)
    sys.exit(_EXIT_STATUS[comparison.verdict])


@click.command()
@click.argument("bundle", type=PATH)
@click.argument("images", type=PATH, nargs=-1, required=True)
@click.option("--count", type=click.IntRange(1), default=64, help="How many of the images to use.")
@options.device
@options.as_json
def benchmark(bundle: Path, images: tuple[Path, ...], count: int, device: str, as_json: bool) -> None:
    """Check and time each way of running a bundle on this machine.

    IMAGES are image files, folders or tables. It fails if a way cannot run, or strays from the bundle's finest graph.
    """
    from unskew.benchmark import images_to_time, run_benchmark
    from unskew.classifier import bundle_of

    result = run_benchmark(bundle_of(bundle), images_to_time(images, count), device)
    options.show(result, as_json)
    click.get_current_context().exit(int(not result.passed))
