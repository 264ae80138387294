"""The two models' answers for `compare`: on labelled images, or on the embeddings in a prediction log."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import cast

from unskew.bundle import Bundle
from unskew.classifier import Classifier, Model, bundle_of, is_predictions, predictor_of
from unskew.data.datasets import Data, Dataset, load_dataset
from unskew.data.predictions import prediction_tables, read_predictions
from unskew.data.tables import named_columns
from unskew.data.tables.roles import is_scoring_output
from unskew.data.values import Vocabulary
from unskew.errors import ArgumentError, UnskewError, listed
from unskew.evaluation.comparison import Answers, PairedAnswers
from unskew.evaluation.error_bound import check_bound
from unskew.evaluation.feedback import feedback_for_comparing, feedback_records
from unskew.evaluation.samples import Responses, Sample, embed_sample
from unskew.output import NONE_OF_THESE
from unskew.support.names import fold
from unskew.support.notices import notice, warn
from unskew.task import ClassSpec, Task


def on_images(
    old: Model | Data,
    new: Model,
    data: Data,
    split: str | None,
    group_by: str | None,
    columns: dict[str, str] | None,
    device: str,
    retired: Collection[str],
) -> PairedAnswers:
    """Each model runs the graph that it would serve with. Inferred groups are the old one's, if it has any."""
    given = [new] if is_predictions(old) else [cast(Model, old), new]
    models = [each if isinstance(each, Classifier) else Classifier(bundle_of(each), device) for each in given]
    bundles = [bundle_of(each) for each in models]
    grouper = next((index for index, bundle in enumerate(bundles) if bundle.task.attributes), 0)
    table = _PredictionTable(cast(Data, old), bundles[0].task, columns) if is_predictions(old) else None
    old_task = table.task if table else bundles[0].task
    classes = _judged_classes(old_task, bundles[-1], retired)
    # The old classes come last, so that a label which suits a class of each is read as the old one's.
    task = bundles[grouper].task.model_copy(update={"classes": bundles[-1].task.classes | old_task.classes})
    dataset = _only(classes, load_dataset(data, task, split=split, group_by=group_by, columns=columns))
    dataset = table.matched_to(dataset) if table else dataset
    dataset, sample = embed_sample(predictor_of(models[grouper], device), dataset, group_by)
    if sample.attribute_source == "inferred":
        notice(f"The attributes were inferred zero-shot, by {bundles[grouper].folder.name}.")
    answers = [
        _answers(bundle, replace(sample, embeddings=predictor_of(model, device).embed_as_served(dataset.images)))
        for model, bundle in zip(models, bundles, strict=True)
    ]
    was = table.answers(dataset) if table else answers[0]
    _warn_of_lost_ood_detector(bundles[0], bundles[-1])
    return PairedAnswers(classes, sample, was, answers[-1], sample.expected_values(task), dataset.unreadable)


def on_log(old: Model | Data, new: Model, store: str, group_by: str | None, retired: Collection[str]) -> PairedAnswers:
    if is_predictions(old):
        raise ArgumentError("old", "a table of predictions is compared on labelled images, not on a store")
    bundles = bundle_of(cast(Model, old)), bundle_of(new)
    if group_by and not bundles[0].task.groups_by_class(group_by):
        raise ArgumentError("group_by", "a store has the groups that were logged, so only `class` applies to it")
    classes = _judged_classes(bundles[0].task, bundles[1], retired)
    digests = bundles[0].encoder.image_digests() & bundles[1].encoder.image_digests()
    if not digests:
        raise UnskewError("the bundles have different encoders, so no embedding suits both; compare them on images")
    records = [record for bundle in bundles for record in feedback_records(bundle.manifest.settings)]
    sample = feedback_for_comparing(store, digests, classes, records, bundles[0].task.name)
    sample = sample.by_class() if group_by else sample
    was, now = (_answers(bundle, sample) for bundle in bundles)
    _warn_of_lost_ood_detector(*bundles)
    return PairedAnswers(classes, sample, was, now, sample.expected_values(bundles[0].task))


def _answers(bundle: Bundle, sample: Sample) -> Answers:
    output, bound = bundle.main, bundle.manifest.error_bound
    responses = Responses.of(output, sample)
    labels = [output.labels[index] for index in responses.answers]
    is_broken = bool(bound and check_bound(bound, responses.counts(sample)).broken)
    return Answers(output.labels, labels, responses.decisions.tolist(), bundle.id, bound, is_broken)


class _PredictionTable:
    """The old model as a table of its predictions. Its `task` is the new one's, with any other class that it gives."""

    def __init__(self, table: Data, task: Task, columns: dict[str, str] | None) -> None:
        self._table, self._columns = table, columns
        self._names, self._decisions = Vocabulary.of_classes(task), dict[str, str]()
        self._by_image: dict[str, tuple[str, str]] = {}
        labels = {}
        for part in prediction_tables(table, named_columns(columns)):
            has_decisions = is_scoring_output(part) and part.column("decision")
            for row in part.rows:
                if label := self._names.given(part.text(row, "prediction"), row.place):
                    labels[self._names.adopt(label)] = row.place
                    self._decisions[row.place] = row.cells["decision"] if has_decisions else "accept"
        if labels and labels.keys().isdisjoint(task.labels):
            place = next(iter(labels.values()))
            raise UnskewError(f"{place}: no prediction is one of the classes; they are {listed(sorted(labels))}")
        others = [label for label in labels if label not in task.classes and fold(label) != fold(NONE_OF_THESE)]
        self.task = task.model_copy(update={"classes": task.classes | dict.fromkeys(others, ClassSpec())})

    def matched_to(self, dataset: Dataset) -> Dataset:
        dataset, rows = read_predictions(self._table, dataset, self._columns)
        for image, row in zip(dataset.images, rows, strict=True):
            label = self._names.adopt(row.label)
            decision = self._decisions[row.place] if label in self.task.classes else NONE_OF_THESE
            self._by_image[str(image)] = label, decision
        return dataset

    def answers(self, dataset: Dataset) -> Answers:
        labels, decisions = zip(*(self._by_image[str(image)] for image in dataset.images), strict=True)
        return Answers(self.task.labels, labels, decisions)


def _judged_classes(old: Task, new: Bundle, retired: Collection[str]) -> tuple[str, ...]:
    """The old model's classes, with those that the new one has lost, unless they were retired on purpose."""
    was, now = old.labels, new.task.labels
    if set(was).isdisjoint(now):
        raise UnskewError(f"the bundles have different classes: {listed(was)}, and {listed(now)}")
    if added := [label for label in now if label not in was]:
        notice(f"Only the new bundle has {listed(added)}, so that is not judged. Measure it with `unskew evaluate`.")
    gone = set(map(fold, retired))
    return tuple(label for label in was if label in now or fold(label) not in gone)


def _warn_of_lost_ood_detector(old: Bundle, new: Bundle) -> None:
    if old.main.rule.ood_detector and not new.main.rule.ood_detector:
        warn('Only the old bundle can answer "none of these". Images of the classes cannot show what that loses.')


def _only(classes: Sequence[str], dataset: Dataset) -> Dataset:
    if not (examples := [example for example in dataset.examples if example.label in classes]):
        raise UnskewError(f"{dataset.name}: it has no image of a class that the old model has")
    return replace(dataset, examples=examples)
