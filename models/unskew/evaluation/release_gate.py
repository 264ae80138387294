"""The two models' answers for `compare`: on labelled images, or on the embeddings in a prediction log."""

from unskew.bundle import Bundle
from unskew.classifier import Classifier, Model, bundle_of, predictor_of
from unskew.data.datasets import Data, load_dataset
from unskew.errors import UnskewError, listed
from unskew.evaluation.comparison import PairedAnswers
from unskew.evaluation.feedback import feedback_for_comparing, feedback_records
from unskew.evaluation.samples import embed_sample
from unskew.support.notices import notice


def on_images(
    old: Model,
    new: Model,
    data: Data,
    split: str | None,
    group_by: str | None,
    columns: dict[str, str] | None,
    device: str,
) -> PairedAnswers:
    """Each model runs the graph that it would serve with. Inferred groups are the old one's, if it has any."""
    models = [each if isinstance(each, Classifier) else Classifier(bundle_of(each), device) for each in (old, new)]
    bundles = [bundle_of(each) for each in models]
    classes = _shared_classes(*bundles)
    grouping = int(not bundles[0].task.attributes and bool(bundles[1].task.attributes))
    dataset = load_dataset(data, bundles[grouping].task, split=split, group_by=group_by, columns=columns)
    dataset, sample = embed_sample(predictor_of(models[grouping], device), dataset, group_by)
    if sample.attribute_source == "inferred":
        notice(f"The attributes were inferred zero-shot, by {bundles[grouping].folder.name}.")
    was, now = (
        bundle.head("main").answers(predictor_of(model, device).embed_as_served(dataset.images))
        for model, bundle in zip(models, bundles, strict=True)
    )
    return PairedAnswers(classes, sample.groups, was, now, bundles[0].id, bundles[1].id, dataset.unreadable)


def on_log(old: Model, new: Model, store: str) -> PairedAnswers:
    bundles = bundle_of(old), bundle_of(new)
    classes = _shared_classes(*bundles)
    digests = bundles[0].encoder.image_digests() & bundles[1].encoder.image_digests()
    if not digests:
        raise UnskewError("the bundles have different encoders, so no embedding suits both; compare them on images")
    records = [record for bundle in bundles for record in feedback_records(bundle.manifest.settings)]
    sample = feedback_for_comparing(store, digests, classes, records, bundles[0].task.name)
    was, now = (bundle.head("main").answers(sample.embeddings) for bundle in bundles)
    return PairedAnswers(classes, sample.groups, was, now, bundles[0].id, bundles[1].id)


def _shared_classes(old: Bundle, new: Bundle) -> tuple[str, ...]:
    classes = old.head("main").labels
    if differing := set(classes) ^ set(new.head("main").labels):
        raise UnskewError(f"the bundles have different classes: only one has {listed(sorted(differing))}")
    return classes
