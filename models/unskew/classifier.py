"""The classifier that Python programs hold."""

import html
import os
from collections.abc import Iterable
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, Self, TypeAlias, overload

from unskew.bundle import Bundle, check_destination
from unskew.data.datasets import Data, images_in
from unskew.data.sources import ImageSource, image_name
from unskew.errors import ArgumentError, ImageError, quoted
from unskew.heatmaps import Explanation, explain_image
from unskew.manifest import MANIFEST_FILE
from unskew.output import Prediction
from unskew.predictor import Predictor
from unskew.results import Result
from unskew.support.cache import cache_folder
from unskew.support.notices import notice
from unskew.support.public import StrPath, naming_extras, refusing_long_paths

Images: TypeAlias = ImageSource | Iterable[ImageSource] | Data
Labels: TypeAlias = Iterable[str] | None


class Classifier:
    """Classifies images with a bundle. `unskew.fit` and `Classifier.load` make one; threads may share it.

    `report` is what `fit` or `train` found on the way, and None for a classifier that was loaded.
    """

    def __init__(
        self,
        bundle: Bundle,
        device: str = "auto",
        report: Result | None = None,
        scratch: TemporaryDirectory[str] | None = None,
        runtime: str = "auto",
    ) -> None:
        self._bundle, self._device, self._runtime, self.report = bundle, device, runtime, report
        # Where a bundle that was not saved lies, for as long as this object lives.
        self._scratch = scratch

    @classmethod
    def load(cls, bundle: StrPath, *, device: str = "auto", runtime: str = "auto") -> Self:
        """Check and load a bundle, or raise `UnskewError`.

        `device` is `auto`, `cpu` or `cuda`, and `runtime` is `auto`, `onnxruntime` or `openvino`.
        """
        with refusing_long_paths():
            classifier = cls(Bundle.open(bundle), device, runtime=runtime)
        predictor_of(classifier)
        return classifier

    @property
    def classes(self) -> tuple[str, ...]:
        """The class ids, in the task's order. An open bundle has none."""
        return self._bundle.labels

    @property
    def model(self) -> str:
        """The bundle's id."""
        return self._bundle.id

    @property
    def device(self) -> str:
        """Where it runs: `cpu` or `cuda`."""
        return self._predictor.image_encoder.device

    def save(self, bundle: StrPath, *, force: bool = False) -> None:
        """Write the bundle, for `unskew serve` and `Classifier.load`. `force` replaces a bundle that is there."""
        with refusing_long_paths():
            self._bundle.copy_to(Path(bundle), force=force)

    @overload
    def classify(
        self, images: Images, *, labels: Labels = ..., on_error: Literal["raise"] = ...
    ) -> list[Prediction]: ...

    @overload
    def classify(
        self, images: Images, *, labels: Labels = ..., on_error: Literal["return"]
    ) -> list[Prediction | ImageError]: ...

    def classify(
        self, images: Images, *, labels: Labels = None, on_error: str = "raise"
    ) -> list[Prediction] | list[Prediction | ImageError]:
        """Return a prediction for each path, file content, open file, PIL image, array or row of a table, in order.

        One image gives a list of one. An image that cannot be read raises an `ImageError` that names it. With
        `on_error="return"` it fails alone, and the error takes its place in the list.
        `labels` are any labels to choose among, in place of the bundle's classes.
        """
        if on_error not in ("raise", "return"):
            raise ArgumentError("on_error", f"should be 'raise' or 'return', not {quoted(on_error)}")
        predictor, names = self._predictor, list[str]()
        chosen = predictor.label_set(labels)

        def noting_name(source: ImageSource) -> ImageSource:
            names.append(image_name(source, f"image {len(names)}"))
            return source

        # Only the names are kept, so that a video of any length fits in memory.
        sources = map(noting_name, images_in(images))
        first = list(islice(sources, 2))
        # An image that is known to come alone gets all the cores.
        every = chain(first, sources) if first[1:] else first
        answers = predictor.predict_each(every, lambda source: source, exact=not chosen.is_main)
        results: list[Prediction | ImageError] = []
        for index, answer in enumerate(answers):
            if isinstance(answer, ImageError):
                results.append(error := ImageError(f"{names[index]}: {answer}"))
                if on_error == "raise":
                    raise error from answer
            else:
                results.append(predictor.predict_for(chosen, answer))
        return results

    def explain(
        self, image: ImageSource, *, target: str | None = None, labels: Labels = None, plain: bool = False
    ) -> Explanation:
        """Show where in an image the model finds `target`, which is by default its own answer."""
        return explain_image(self._predictor, image, target, labels, plain=plain)

    def __repr__(self) -> str:
        bundle = self._bundle
        return f"<Classifier {bundle.task.name!r}: {len(self.classes)} classes, {bundle.id}>"

    def _repr_html_(self) -> str:
        return self.report._repr_html_() if self.report else f"<pre>{html.escape(repr(self))}</pre>"

    @cached_property
    def _predictor(self) -> Predictor:
        with naming_extras("Running a bundle"):
            predictor = Predictor(self._bundle, self._device, runtime=self._runtime)
        notice(predictor.describe())
        return predictor


class Destination:
    """Where a new bundle goes: to the folder that was asked for, or to a scratch folder that its classifier owns.

    Make it before any slow work, so that a folder which is taken is refused at once.
    """

    def __init__(self, out: StrPath | None, force: bool) -> None:
        self._scratch = None
        if out is None:
            # Not in the system's temporary folder, which is often memory, and small.
            self._scratch = TemporaryDirectory(prefix="unsaved-", dir=cache_folder())
            out = Path(self._scratch.name, "bundle")
        self.folder, self.is_kept = Path(out), self._scratch is None
        check_destination(self.folder, force)

    def classifier(self, bundle: Bundle, device: str, report: Result) -> Classifier:
        return Classifier(bundle, device, report, self._scratch)


# What the public functions take wherever the commands take a bundle.
Model: TypeAlias = Classifier | StrPath


def is_predictions(model: object) -> bool:
    """Whether a table stands in for a model. A path that is neither is taken for a bundle, to be refused as one."""
    if not isinstance(model, str | os.PathLike):
        return not isinstance(model, Classifier)
    path = Path(model)
    return path.is_file() or (any(path.glob("*.parquet")) and not (path / MANIFEST_FILE).exists())


def bundle_of(model: Model, *, may_be_open: bool = False) -> Bundle:
    with refusing_long_paths():
        bundle = model._bundle if isinstance(model, Classifier) else Bundle.open(model)
    if not may_be_open:
        bundle.require_classes()
    return bundle


def predictor_of(model: Model, device: str = "auto", opened: Bundle | None = None) -> Predictor:
    """A classifier runs where it is loaded, unless another device is asked for. `opened` is the model's bundle."""
    if isinstance(model, Classifier) and device in ("auto", model._device):
        return model._predictor
    return Classifier(opened or bundle_of(model, may_be_open=True), device)._predictor
