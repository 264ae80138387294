"""The commands that need only a bundle and a runtime. Each imports its work late, to keep `--help` quick."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from unskew import options
from unskew.errors import ImageError
from unskew.options import PATH, print_json

if TYPE_CHECKING:
    from unskew.predictor import Predictor


def load_predictor(bundle: Path, device: str) -> "Predictor":
    """Load a bundle and say where it runs."""
    from unskew.bundle import Bundle
    from unskew.console import notice
    from unskew.predictor import Predictor

    predictor = Predictor(Bundle.open(bundle), device)
    notice(predictor.describe())
    return predictor


@click.command()
@click.argument("bundle", type=PATH)
@click.argument("images", nargs=-1, required=True)
@options.device
@options.as_json
def classify(bundle: Path, images: tuple[str, ...], device: str, as_json: bool) -> None:
    """Classify image files. One that cannot be read fails alone."""
    from unskew.console import progress

    answers = load_predictor(bundle, device).predict_each(images, str)
    # On a terminal the lines themselves show progress.
    shown = answers if sys.stdout.isatty() else progress(answers, "Classifying", len(images))
    failed = False
    for answer, path in zip(shown, images, strict=True):
        if isinstance(answer, ImageError):
            failed = True
            click.echo(f"{path}: {answer}", err=True)
            if as_json:
                print_json({"path": path, "error": str(answer)})
        elif as_json:
            print_json({"path": path, "label": answer.prediction.label, "scores": answer.prediction.scores})
        else:
            click.echo(f"{path}\t{answer.prediction.label}\t{max(answer.prediction.scores.values()):.3f}")
    sys.exit(int(failed))


@click.command()
@click.argument("bundle", type=PATH)
@click.argument("data", type=PATH)
@click.option("--weights", type=PATH, metavar="DATA", help="Also weight the average by this data's group sizes.")
@click.option("--report", type=PATH, metavar="FILE.html", help="Also write a self-contained page with charts.")
@options.split
@options.group_by
@options.device
@options.as_json
def evaluate(
    bundle: Path,
    data: Path,
    weights: Path | None,
    report: Path | None,
    split: str | None,
    group_by: str | None,
    device: str,
    as_json: bool,
) -> None:
    """Measure accuracy per group, beside plain zero-shot."""
    from unskew.datasets import load_dataset
    from unskew.evaluation import evaluate_heads
    from unskew.evaluation_page import write_evaluation_page
    from unskew.sampling import embed_sample, groups_like

    if report and report.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter("name an .html file", param_hint="--report")
    predictor = load_predictor(bundle, device)
    task = predictor.bundle.task
    dataset = load_dataset(data, task, split=split, group_by=group_by)
    weighting = weights and load_dataset(weights, task, usual_split="train", group_by=group_by)
    sample = embed_sample(predictor, dataset, group_by)
    weight_groups = groups_like(predictor, weighting, sample, group_by) if weighting else None
    evaluation = evaluate_heads(predictor.bundle.heads, sample, weight_groups)
    if report:
        write_evaluation_page(report, predictor.bundle, data.name, sample, evaluation)
    if as_json:
        print_json(evaluation.to_json() | {"model": predictor.bundle.id})
    else:
        click.echo(evaluation.to_text())


@click.command()
@click.argument("bundle", type=PATH)
@click.argument("image", type=PATH)
@click.option("--out", type=PATH, required=True, metavar="FILE.png", help="Where to write the overlay.")
@click.option("--target", metavar="CLASS", help="The class to explain, if not the predicted one.")
@click.option("--plain", is_flag=True, help="Explain plain zero-shot in place of the debiased head.")
@options.device
@options.as_json
def explain(bundle: Path, image: Path, out: Path, target: str | None, plain: bool, device: str, as_json: bool) -> None:
    """Draw where the model looks over an image."""
    from unskew.files import staged
    from unskew.heatmaps import OVERLAY_SIDE, Explainer, overlay
    from unskew.images import decode

    if out.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise click.BadParameter("name a .png, .jpg or .webp file", param_hint="--out")
    if out.resolve() == image.resolve():
        raise click.BadParameter("that would overwrite the image", param_hint="--out")
    predictor = load_predictor(bundle, device)
    head = predictor.bundle.head("plain" if plain else "main")
    try:
        pixels, picture = predictor.preprocessing.load(image), decode(image, OVERLAY_SIDE)
    except ImageError as error:
        raise ImageError(f"{image}: {error}") from error
    explainer = Explainer(predictor)
    explanation = explainer.explain(pixels, head, target and explainer.class_id(target))
    box = predictor.preprocessing.box(picture.size)
    with staged(out) as draft:
        overlay(picture, box, explanation.heatmap).save(draft)
    prediction = explanation.answer.by(head)
    if as_json:
        answer = {"path": str(image), "label": prediction.label, "scores": prediction.scores}
        print_json(answer | {"target": explanation.target, "heatmap": explanation.heatmap.tolist(), "box": box})
    else:
        click.echo(f"{prediction.label} ({max(prediction.scores.values()):.3f}); {out} shows {explanation.target}")
