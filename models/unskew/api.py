"""`evaluate`, `compare` and `explain`: the public functions that need only a bundle and a runtime."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from annotated_types import Ge

from unskew.errors import ArgumentError
from unskew.support.public import Device, Share, public

if TYPE_CHECKING:
    from unskew.classifier import Labels, Model
    from unskew.data.datasets import Data
    from unskew.data.sources import ImageSource
    from unskew.evaluation.comparison import Comparison
    from unskew.evaluation.report import Evaluation
    from unskew.heatmaps import Explanation
    from unskew.support.public import StrPath


@public
def evaluate(
    model: "Model",
    data: "Data",
    *,
    weights: "Data | None" = None,
    report: "StrPath | None" = None,
    card: "StrPath | None" = None,
    split: str | None = None,
    group_by: str | None = None,
    columns: dict[str, str] | None = None,
    device: Device = "auto",
) -> "Evaluation":
    """Measure the accuracy of a classifier, or of a bundle, in each group of labelled data, beside plain zero-shot.

    `weights` is other data, by whose group sizes the average is weighted too. `report` names an HTML file to write,
    and `card` a Markdown file for a model card.
    """
    from unskew.classifier import bundle_of, predictor_of
    from unskew.data.datasets import load_dataset
    from unskew.evaluation.card import write_card
    from unskew.evaluation.report import evaluate_outputs
    from unskew.evaluation.report_page import write_evaluation_page
    from unskew.evaluation.samples import embed_sample, groups_like

    if report is not None and Path(report).suffix.lower() not in (".html", ".htm"):
        raise ArgumentError("report", "name an .html file")
    if card is not None and Path(card).suffix.lower() != ".md":
        raise ArgumentError("card", "name an .md file")
    # Bad data is refused before the model is loaded.
    bundle = bundle_of(model)
    dataset = load_dataset(data, bundle.task, split=split, group_by=group_by, columns=columns)
    weighting = None
    if weights is not None:
        weighting = load_dataset(weights, bundle.task, usual_split="train", group_by=group_by, columns=columns)
    predictor = predictor_of(model, device, bundle)
    dataset, sample = embed_sample(predictor, dataset, group_by)
    weight_groups = groups_like(predictor, weighting, sample, group_by) if weighting else None
    bound, values = bundle.manifest.error_bound, sample.expected_values(bundle.task)
    evaluation = evaluate_outputs(bundle.outputs, sample, weight_groups, bound=bound, values=values).of(bundle, dataset)
    if report is not None:
        write_evaluation_page(Path(report), predictor, dataset, evaluation)
    if card is not None:
        write_card(Path(card), bundle.manifest, Path(dataset.name).name, evaluation)
    return evaluation


@public
def compare(
    old: "Model | Data",
    new: "Model",
    data: "Data",
    *,
    margin: Share = 0.05,
    strict: bool = False,
    min_group_size: Annotated[int, Ge(0)] = 30,
    retire: str | Sequence[str] = (),
    split: str | None = None,
    group_by: str | None = None,
    columns: dict[str, str] | None = None,
    device: Device = "auto",
) -> "Comparison":
    """Test, group by group, whether `new` may replace `old`.

    `old` may be a table of any model's predictions, with `path` and `prediction`. `data` is labelled images, or the
    URL of a store that holds embeddings. `margin` is the accuracy that a group may lose.
    `strict` accepts no group's fall in return for a better worst group or a tighter error bound.
    `retire` names the classes that `new` gives up on purpose, or "error-bound". Any other such loss fails.
    """
    from unskew.evaluation.comparison import compare_answers
    from unskew.evaluation.feedback import is_store
    from unskew.evaluation.paired_answers import on_images, on_log

    retired = [retire] if isinstance(retire, str) else retire
    if not is_store(data):
        answers = on_images(old, new, data, split, group_by, columns, device, retired)
    elif split or columns:
        raise ArgumentError("split" if split else "columns", "it does not apply to a store")
    else:
        answers = on_log(old, new, str(data), group_by, retired)
    return compare_answers(answers, margin=margin, min_size=min_group_size, trades=not strict, retired=retired)


@public
def explain(
    model: "Model",
    image: "ImageSource",
    *,
    out: "StrPath | None" = None,
    target: str | None = None,
    labels: "Labels" = None,
    plain: bool = False,
    device: Device = "auto",
) -> "Explanation":
    """Show where in an image the model finds `target`, which is by default its own answer.

    `out` names a picture to write. `plain` explains plain zero-shot in place of the debiased head.
    `labels` are any labels to choose among, in place of the bundle's classes.
    """
    from unskew.classifier import predictor_of
    from unskew.heatmaps import check_overlay_file, explain_image

    if out is not None:
        check_overlay_file(Path(out), image)
    explanation = explain_image(predictor_of(model, device), image, target, labels, plain=plain)
    if out is not None:
        explanation.save(out)
    return explanation
