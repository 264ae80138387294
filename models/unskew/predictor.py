"""A bundle loaded on a device: what the library, the service and the batch jobs all answer with."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from itertools import chain, repeat
from typing import TypeVar

from unskew.bundle import Bundle
from unskew.cascade import Cascade
from unskew.data.sources import ImageSource
from unskew.errors import ImageError, UnskewError
from unskew.labels import LabelSet, NewLabels, as_labels, bundle_classes
from unskew.output import Output, Prediction
from unskew.runtime.embedding import Embedder
from unskew.runtime.encoders import ImageEncoder
from unskew.runtime.registry import DEFAULT_RUNTIME
from unskew.support.arrays import Array, unit
from unskew.support.parallel import chunks, ordered_map

T = TypeVar("T")

# Rounding differs between processors, and int8 magnifies it. A faulty kernel falls far below this.
_MIN_PROBE_COSINE = 0.99
# An open bundle has no main output, so its answers wait for labels.
_NO_CLASS = Prediction("", {})


@dataclass(frozen=True)
class Answer:
    """The main output's prediction, and the raw embedding for the other outputs.

    An embedding that is not `exact` is from an early stage of the cascade. It settles the main output's label and
    decision and the default attribute, and is too rough for any other output, and to be stored.
    """

    prediction: Prediction
    embedding: Array
    exact: bool = True

    def by(self, output: Output) -> Prediction:
        return output.predict(self.embedding[None])[0]


class Predictor:
    """A graph that one of `peers` has loaded is shared, and not loaded again."""

    def __init__(
        self,
        bundle: Bundle,
        device: str = "auto",
        cores: int | None = None,
        gpu: int = 0,
        peers: Sequence["Predictor"] = (),
        runtime: str = "auto",
    ) -> None:
        loaded = [encoder for peer in peers for encoder in peer.cascade.encoders]

        def load(graph: str | None = None) -> ImageEncoder:
            shared = next((each for each in loaded if each.stands_for(bundle.encoder, graph)), None)
            encoder = shared or ImageEncoder(bundle.encoder, "cpu" if graph else device, cores, gpu, graph, runtime)
            _check_probe(bundle, encoder)
            return encoder

        self.bundle, self.labels = bundle, bundle.labels
        self.image_encoder = load()
        self.cascade: Cascade = Cascade.of(bundle, self.image_encoder, load)
        self.preprocessing = self.image_encoder.preprocessing
        self.embedder = Embedder.around(self.image_encoder)

    @property
    def is_fast(self) -> bool:
        """Whether an early stage may answer."""
        return bool(self.cascade.early)

    def describe(self) -> str:
        return self.image_encoder.describe() + (" Fast mode is on." if self.is_fast else "")

    def predict(self, pixels: Sequence[Array], *, wide: bool = False, exact: bool = False) -> list[Answer]:
        """With `exact`, the full encoder answers every image."""
        return self.answers(*self.cascade.embed(pixels, partial(ImageEncoder.embed, wide=wide), exact=exact))

    def label_set(self, labels: str | Iterable[str] | None, *, plain: bool = False) -> LabelSet:
        """For labels as a command or a function takes them, or else for the bundle's classes."""
        asked = None if labels is None else as_labels(labels)
        return bundle_classes(self.bundle, asked, plain=plain) or NewLabels(
            self.bundle, asked or (), self.embedder.text_encoder.tokenizer, plain=plain
        )

    def predict_for(self, labels: LabelSet, answer: Answer) -> Prediction:
        """In the caller's spelling."""
        if labels.is_main:
            return labels.as_sent(answer.prediction)
        return labels.as_sent(answer.by(labels.read(answer.embedding, self.embedder.sentences).output))

    def embed_as_served(self, images: Sequence[ImageSource]) -> Array:
        """The embeddings that `predict` would answer from, through the cache."""
        return self.cascade.embed(images, lambda encoder, some: Embedder.around(encoder).images(some, len(some)))[0]

    def answers(self, embeddings: Array, is_exact: Iterable[bool] = repeat(True)) -> list[Answer]:
        # In the encoder's batches, so that on a CPU not even the last digit of an answer depends on another image.
        size = self.image_encoder.batch_size
        batches = (embeddings[start : start + size] for start in range(0, len(embeddings), size))
        is_open = self.bundle.is_open
        predictions = repeat(_NO_CLASS) if is_open else chain.from_iterable(map(self.bundle.main.predict, batches))
        return list(map(Answer, predictions, embeddings, map(bool, is_exact)))

    def predict_each(
        self, items: Iterable[T], read: Callable[[T], ImageSource], *, exact: bool = False
    ) -> Iterator[Answer | ImageError]:
        """Answer for every item in order, reading and decoding beside inference. A bad image fails alone."""
        wide = isinstance(items, Sized) and len(items) == 1

        def load(item: T) -> Array | ImageError:
            try:
                return self.preprocessing.load(read(item))
            except ImageError as error:
                return error

        def answer_batch(batch: list[T]) -> list[Answer | ImageError]:
            loaded = [load(item) for item in batch]
            good = [pixels for pixels in loaded if not isinstance(pixels, ImageError)]
            answers = iter(self.predict(good, wide=wide, exact=exact) if good else [])
            return [result if isinstance(result, ImageError) else next(answers) for result in loaded]

        batches = chunks(items, self.image_encoder.batch_size)
        return chain.from_iterable(ordered_map(answer_batch, batches, self.image_encoder.cores))


def predict_together(
    pixels: Sequence[Array], asked: Sequence[Sequence[Predictor]], *, wide: bool = False, exact: bool = False
) -> list[list[Answer]]:
    """For each image, the answers of the predictors that it `asked`, from one pass of the encoder that they share."""
    predictors = list(dict.fromkeys(chain.from_iterable(asked)))
    if len(predictors) == 1:
        return [[answer] for answer in predictors[0].predict(pixels, wide=wide, exact=exact)]
    embeddings = predictors[0].image_encoder.embed(pixels, wide=wide)
    answers = {each: iter(each.answers(embeddings[[each in some for some in asked]])) for each in predictors}
    return [[next(answers[predictor]) for predictor in some] for some in asked]


def _check_probe(bundle: Bundle, encoder: ImageEncoder) -> None:
    probe = bundle.probe()
    cosine = float(unit(encoder.embed(probe["pixels"])[0]) @ unit(probe[encoder.name]))
    if cosine >= _MIN_PROBE_COSINE:
        return
    evidence = f"cosine {cosine:.3f} to its stored output"
    if bundle.manifest.slim:
        raise UnskewError(
            f"{bundle.folder}: the encoder in {encoder.encoder.folder} does not compute as the one that it "
            f"was fitted with ({evidence}); put a full bundle from the machine that fitted it beside it"
        )
    is_default = encoder.runtime == DEFAULT_RUNTIME
    advice = "fit it again with --precision fp32" if is_default else f"pass --runtime {DEFAULT_RUNTIME}"
    raise UnskewError(
        f"{bundle.folder}: the {encoder.precision} graph computes wrongly on this machine ({evidence}); {advice}"
    )
