"""The two bundles' answers for `compare`: on labelled images, or on the embeddings in a prediction log."""

from pathlib import Path

import numpy as np

from unskew.bundle import Bundle
from unskew.console import notice
from unskew.datasets import load_dataset
from unskew.errors import UnskewError, listed
from unskew.evaluation import Sample
from unskew.metrics import GroupKey
from unskew.predictor import Predictor
from unskew.sampling import embed_as_served, embed_sample

# Each image's group, the old bundle's answers and the new one's.
Answers = tuple[list[GroupKey], list[str], list[str]]


def shared_classes(old: Bundle, new: Bundle) -> tuple[str, ...]:
    classes = old.head("main").labels
    if differing := set(classes) ^ set(new.head("main").labels):
        raise UnskewError(f"the bundles have different classes: only one has {listed(sorted(differing))}")
    return classes


def on_images(old: Bundle, new: Bundle, data: Path, split: str | None, group_by: str | None, device: str) -> Answers:
    """Each bundle runs the graph that it would serve with. Inferred groups are the old bundle's, if it has any."""
    old_first = bool(old.task.attributes) or not new.task.attributes
    grouping, other = (old, new) if old_first else (new, old)
    dataset = load_dataset(data, grouping.task, split=split, group_by=group_by)
    sample = embed_sample(_load(grouping, device), dataset, group_by)
    if sample.attribute_source == "inferred":
        notice(f"The attributes were inferred zero-shot, by {grouping.folder.name}.")
    first = grouping.head("main").answers(sample.embeddings)
    second = other.head("main").answers(embed_as_served(_load(other, device), dataset.paths))
    return (sample.groups, first, second) if old_first else (sample.groups, second, first)


def on_log(old: Bundle, new: Bundle, store: str) -> Answers:
    sample = _logged_sample(old, new, store)
    return sample.groups, old.head("main").answers(sample.embeddings), new.head("main").answers(sample.embeddings)


def _load(bundle: Bundle, device: str) -> Predictor:
    predictor = Predictor(bundle, device)
    notice(f"{bundle.folder.name}: {predictor.describe()}")
    return predictor


def _logged_sample(old: Bundle, new: Bundle, store: str) -> Sample:
    # Only a replay needs the [serve] extra.
    from unskew_service.monitoring.store import existing_log

    digests = _digests(old) & _digests(new)
    if not digests:
        raise UnskewError("the bundles have different encoders, so no embedding suits both; compare them on images")
    embeddings, groups, skipped = [], [], 0
    with existing_log(store) as log:
        for digest, embedding, group in log.labelled_embeddings():
            if digest in digests and group[0] in old.head("main").labels:
                embeddings.append(embedding)
                groups.append(group)
            else:
                skipped += 1
    if not groups:
        raise UnskewError(
            f"{log.location}: no labelled prediction has an embedding from the bundles' encoder; "
            "serve with UNSKEW_LOG_EMBEDDINGS=1, or compare on images"
        )
    notice(f"Replaying {len(groups):,} labelled embeddings; {skipped:,} of other encoders or tasks are left out.")
    return Sample(np.stack(embeddings), groups, "data")


def _digests(bundle: Bundle) -> set[str]:
    return {graph.digest for name, graph in bundle.manifest.encoder.graphs.items() if name.startswith("image.")}
