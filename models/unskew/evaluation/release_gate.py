"""The two models' answers for `compare`: on labelled images, or on the embeddings in a prediction log."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from unskew.bundle import Bundle
from unskew.classifier import Classifier, Model, bundle_of, is_predictions, predictor_of
from unskew.data.datasets import Data, Dataset, load_dataset
from unskew.data.predictions import read_predictions
from unskew.data.values import Vocabulary
from unskew.errors import ArgumentError, UnskewError, listed
from unskew.evaluation.comparison import PairedAnswers
from unskew.evaluation.feedback import feedback_for_comparing, feedback_records
from unskew.evaluation.responses import Responses
from unskew.evaluation.samples import Sample, embed_sample
from unskew.support.notices import notice, warn


def on_images(
    old: Model | Data,
    new: Model,
    data: Data,
    split: str | None,
    group_by: str | None,
    columns: dict[str, str] | None,
    device: str,
) -> PairedAnswers:
    """Each model runs the graph that it would serve with. Inferred groups are the old one's, if it has any."""
    given = [new] if is_predictions(old) else [cast(Model, old), new]
    models = [each if isinstance(each, Classifier) else Classifier(bundle_of(each), device) for each in given]
    bundles = [bundle_of(each) for each in models]
    classes = _shared_classes(bundles[0], bundles[-1])
    grouping = next((index for index, bundle in enumerate(bundles) if bundle.task.attributes), 0)
    every_class = bundles[0].task.classes | bundles[-1].task.classes | bundles[grouping].task.classes
    task = bundles[grouping].task.model_copy(update={"classes": every_class})
    dataset = _only(classes, load_dataset(data, task, split=split, group_by=group_by, columns=columns))
    predicted: dict[str, str] = {}
    if is_predictions(old):
        dataset, predicted = _predicted(cast(Data, old), dataset, Vocabulary.of_classes(task), columns)
    dataset, sample = embed_sample(predictor_of(models[grouping], device), dataset, group_by)
    if is_inferred := sample.attribute_source == "inferred":
        notice(f"The attributes were inferred zero-shot, by {bundles[grouping].folder.name}.")
    answers = [
        _answers(bundle, replace(sample, embeddings=predictor_of(model, device).embed_as_served(dataset.images)))
        for model, bundle in zip(models, bundles, strict=True)
    ]
    was = [predicted[str(image)] for image in dataset.images] if predicted else answers[0]
    old_id = None if predicted else bundles[0].id
    return PairedAnswers(
        classes, sample.groups, was, answers[-1], old_id, bundles[-1].id, dataset.unreadable, is_inferred
    )


def on_log(old: Model | Data, new: Model, store: str, group_by: str | None) -> PairedAnswers:
    if is_predictions(old):
        raise ArgumentError("old", "a table of predictions is compared on labelled images, not on a store")
    bundles = bundle_of(cast(Model, old)), bundle_of(new)
    if group_by and not bundles[0].task.groups_by_class(group_by):
        raise ArgumentError("group_by", "a store has the groups that were logged, so only `class` applies to it")
    classes = _shared_classes(*bundles)
    digests = bundles[0].encoder.image_digests() & bundles[1].encoder.image_digests()
    if not digests:
        raise UnskewError("the bundles have different encoders, so no embedding suits both; compare them on images")
    records = [record for bundle in bundles for record in feedback_records(bundle.manifest.settings)]
    sample = feedback_for_comparing(store, digests, classes, records, bundles[0].task.name)
    sample = sample.by_class() if group_by else sample
    was, now = (_answers(bundle, sample) for bundle in bundles)
    is_inferred = sample.attribute_source == "inferred"
    return PairedAnswers(classes, sample.groups, was, now, bundles[0].id, bundles[1].id, (), is_inferred)


def _answers(bundle: Bundle, sample: Sample) -> list[str]:
    head = bundle.head("main")
    return [head.labels[index] for index in Responses.of(head, sample).answers]


def _predicted(
    table: Data, dataset: Dataset, classes: Vocabulary, columns: dict[str, str] | None
) -> tuple[Dataset, dict[str, str]]:
    dataset, rows = read_predictions(table, dataset, columns)
    if unknown := sorted({row.label for row in rows if not classes.find(row.label)}):
        if not any(classes.find(row.label) for row in rows):
            raise UnskewError(f"{rows[0].place}: no prediction is one of the classes; they are {listed(unknown)}")
        warn(f"The predictions {listed(unknown)} are none of the classes, and count as wrong.")
    pairs = zip(dataset.images, rows, strict=True)
    return dataset, {str(image): classes.find(row.label) or row.label for image, row in pairs}


def _shared_classes(old: Bundle, new: Bundle) -> tuple[str, ...]:
    was, now = old.head("main").labels, new.head("main").labels
    if not (shared := tuple(label for label in was if label in now)):
        raise UnskewError(f"the bundles have different classes: {listed(was)}, and {listed(now)}")
    if added := [label for label in now if label not in was]:
        notice(f"Only the new bundle has {listed(added)}, so that is not judged. Measure it with `unskew evaluate`.")
    if dropped := [label for label in was if label not in now]:
        warn(f"The new bundle has no class {listed(dropped)}, so that is not judged, and will never be answered.")
    return shared


def _only(classes: Sequence[str], dataset: Dataset) -> Dataset:
    if not (examples := [example for example in dataset.examples if example.label in classes]):
        raise UnskewError(f"{dataset.name}: it has no image of a class that both bundles have")
    return replace(dataset, examples=examples)
