"""An open bundle: no classes, but all that answering any labels needs ahead of them."""

from dataclasses import asdict, dataclass
from typing import Any

from unskew.bundle import Bundle
from unskew.classifier import Classifier, Destination
from unskew.data.datasets import Dataset
from unskew.data.examples import Unreadable
from unskew.head import Head
from unskew.manifest import Provenance
from unskew.output import OOD_DETECTOR, POOL
from unskew.results import Result
from unskew.support.notices import notice
from unskew.task import OpenTask
from unskew_training.export.bundle_writer import write_bundle
from unskew_training.fit.inputs import FitOptions
from unskew_training.fit.job import embedder_for
from unskew_training.methods.out_of_distribution import NegLabel
from unskew_training.methods.pool import PoolSummary
from unskew_training.methods.scenes import built_in_heads


def fit_open_bundle(unlabelled: Dataset | None, options: FitOptions, destination: Destination) -> Classifier:
    embedder = embedder_for(None, options)
    heads = built_in_heads(embedder.sentences, embedder.scale)
    if unlabelled:
        unlabelled, pool = embedder.dataset(unlabelled)
        centres, method = PoolSummary().centres(pool, options.seed), NegLabel()
        heads[POOL] = Head.from_banks([POOL], [centres], embedder.scale)
        if options.none_of_these and method.has_enough(pool):
            heads[OOD_DETECTOR] = method.open_detector(embedder.sentences, embedder.scale, pool, centres)
        elif options.none_of_these:
            notice(f'No image will be "none of these": that check takes {method.least_images} of your images to set.')
    settings = {"unlabelled": len(unlabelled.examples) if unlabelled else 0}
    provenance = Provenance(task=OpenTask(), method="templates", seed=options.seed, settings=settings)
    bundle = write_bundle(destination.folder, embedder.encoder, heads, provenance, slim=options.slim)
    report = OpenReport(bundle, destination.is_kept, unlabelled.unreadable if unlabelled else ())
    return destination.classifier(bundle, options.device, report)


@dataclass(frozen=True, repr=False)
class OpenReport(Result):
    bundle: Bundle
    is_kept: bool
    unreadable: tuple[Unreadable, ...] = ()

    def fields(self) -> dict[str, Any]:
        manifest, folder = self.bundle.manifest, str(self.bundle.folder) if self.is_kept else None
        made = {"bundle": folder, "model": manifest.id, "method": manifest.method}
        return made | manifest.settings | {"unreadable": list(map(asdict, self.unreadable))}

    def to_text(self) -> str:
        made = f"Wrote {self.bundle.folder}" if self.is_kept else "Made, and not yet saved"
        count = self.bundle.manifest.settings["unlabelled"]
        adapted = f", adapted to {count:,} of your images" if count else ""
        left_out = f"{len(self.unreadable):,} unreadable image(s) were left out.\n" if self.unreadable else ""
        return f"{left_out}{made}: model {self.bundle.id}, an open bundle. It answers any labels{adapted}."

    def _rows(self) -> list[dict[str, Any]]:
        return [self.fields() | {"unreadable": len(self.unreadable)}]
