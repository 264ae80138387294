"""Running an encoder's image and text graphs, from a bundle or from the export cache."""

import shutil
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy._core._multiarray_umath import __cpu_features__
from pydantic import BaseModel

from unskew.errors import ArgumentError, MissingPartError, NoCudaError, UnskewError
from unskew.runtime.batcher import GPU_BATCH_SIZES
from unskew.runtime.preprocessing import Preprocessing
from unskew.runtime.registry import DEFAULT_RUNTIME, Graph, asked_runtime, cpu_runtime, default_runtime, wants_cuda
from unskew.runtime.session_server import gpu_graph
from unskew.runtime.tokenizer import SentenceTokenizer, TokenizerSettings
from unskew.support.arrays import Array, unit
from unskew.support.cache import cache_folder
from unskew.support.files import staged
from unskew.support.parallel import chunks, cpu_count, ordered_map

TOKENIZER_FILE = "tokenizer.json"
GRAPH_FILE = "graph.onnx"
VARIANT_FILE = "quick.onnx"
# An export has these two in place of a manifest.
ENCODER_FILE = "encoder.json"
GRAPH_INFO_FILE = "graph.json"
PREVIEW = "preview"
# Best first. An int8 graph's operators exist only on the CPU.
_PRECISIONS = {"cpu": ("int8", "fp32", "fp16"), "cuda": ("fp16", "fp32")}
# One image's matrices are too small to keep more threads busy.
_MOST_CORES_AN_IMAGE = 8
# Below this, OpenVINO's start-up and its cost for each call outweigh its products.
_LEAST_BYTES_FOR_OPENVINO = 2**24


class Target(NamedTuple):
    """How a graph is run."""

    precision: str
    runtime: str
    device: str


# Each of these graphs may have a variant beside it, on the same weights, that is made for just this target.
VARIANTS = {
    # With fixed activation scales.
    "image.int8": Target("int8", "openvino", "cpu"),
    PREVIEW: Target("int8", "openvino", "cpu"),
    # With fused attention, and no casts between its ends.
    "image.fp16": Target("fp16", DEFAULT_RUNTIME, "cuda"),
    "text": Target("int8", DEFAULT_RUNTIME, "cpu"),
}


class GraphInfo(BaseModel, frozen=True):
    """`digest` identifies the graph before a head was baked on. `cosine` is its agreement with the source model."""

    digest: str
    cosine: float


class EncoderInfo(BaseModel, frozen=True):
    name: str
    revision: str
    dimension: int
    logit_scale: float
    preprocessing: Preprocessing
    tokenizing: TokenizerSettings | None = None
    graphs: dict[str, GraphInfo] = {}

    def has_graphs_of(self, other: "EncoderInfo", names: Iterable[str]) -> bool:
        """Whether both have these very graphs, so that one copy can serve both, on disk or in memory."""
        shared = self.graphs.keys() & other.graphs.keys()
        return all(name in shared and self.graphs[name].digest == other.graphs[name].digest for name in names)


@dataclass(frozen=True)
class Encoder:
    """A folder of named graphs."""

    folder: Path
    info: EncoderInfo

    @classmethod
    def exported(cls, folder: Path) -> Self:
        """An export, with all the graphs that have been made of it."""
        info = EncoderInfo.model_validate_json((folder / ENCODER_FILE).read_bytes())
        files = sorted(folder.glob(f"graphs/[!.]*/{GRAPH_INFO_FILE}"))
        graphs = {file.parent.name: GraphInfo.model_validate_json(file.read_bytes()) for file in files}
        return cls(folder, info.model_copy(update={"graphs": graphs}))

    def export_to(self, out: Path) -> None:
        """Copy it, in the form that `exported` reads."""
        with staged(out) as folder:
            for name, graph in self.info.graphs.items():
                shutil.copytree(self.graph(name).parent, folder / "graphs" / name, copy_function=shutil.copyfile)
                (folder / "graphs" / name / GRAPH_INFO_FILE).write_text(graph.model_dump_json())
            if "text" in self.info.graphs:
                shutil.copyfile(self.folder / TOKENIZER_FILE, folder / TOKENIZER_FILE)
            (folder / ENCODER_FILE).write_text(self.info.model_dump_json())

    def graph(self, name: str) -> Path:
        if name not in self.info.graphs:
            raise MissingPartError(f"the bundle has no {name!r} graph; it has {', '.join(self.info.graphs)}")
        return self.folder / "graphs" / name / GRAPH_FILE

    def variant(self, name: str) -> Path | None:
        """An older bundle has none, and neither has a graph whose variant strayed too far from it."""
        file = self.graph(name).with_name(VARIANT_FILE)
        return file if file.is_file() else None

    def graph_for(self, name: str, target: Target) -> Path:
        """The variant that was made for `target`, if there is one, and else the graph itself."""
        return (self.variant(name) if VARIANTS.get(name) == target else None) or self.graph(name)

    def precision_on(self, device: str) -> str | None:
        return next((each for each in _PRECISIONS[device] if f"image.{each}" in self.info.graphs), None)

    @property
    def int8_text(self) -> Path | None:
        """Text runs in int8 only where the images do."""
        return self.variant("text") if {"text", "image.int8"} <= self.info.graphs.keys() else None

    def image_digests(self) -> set[str]:
        """The graphs whose embeddings the heads on this encoder take."""
        return {graph.digest for name, graph in self.info.graphs.items() if name.startswith("image.")}


def exports_folder() -> Path:
    return cache_folder() / "encoders"


class ImageEncoder:
    """An image graph on a device. Safe to call from several threads.

    On a CPU, most images a second come from `cores` callers side by side, each on one core; one image is quickest
    `wide`, spread over `wide_cores` of them. `graph` names another graph than the device's best.
    A GPU is tried at once. On a CPU the graph is loaded by its first run, which cached embeddings never need.
    """

    def __init__(
        self,
        encoder: Encoder,
        device: str = "auto",
        cores: int | None = None,
        gpu: int = 0,
        graph: str | None = None,
        runtime: str = "auto",
    ) -> None:
        if device not in ("auto", *_PRECISIONS):
            raise UnskewError(f"unknown device {device!r}; use auto, cpu or cuda")
        self.encoder = encoder
        self.preprocessing = encoder.info.preprocessing
        self.cores = cores or cpu_count()
        self.wide_cores = min(self.cores, _MOST_CORES_AN_IMAGE)
        self._graph, self._asked, self._remark = graph, asked_runtime(runtime), ""
        self._loaded: Graph | None = None
        self._loading = threading.Lock()
        takes_cuda = self._asked in ("auto", DEFAULT_RUNTIME)
        if device == "cuda" and not takes_cuda:
            raise ArgumentError("runtime", f"{self._asked} runs only on the CPU")
        if takes_cuda and wants_cuda(device):
            try:
                self._choose("cuda", DEFAULT_RUNTIME)
                blank = np.zeros((self.preprocessing.height, self.preprocessing.width, 3), np.uint8)
                self._loaded = gpu_graph(self.file, gpu, blank)
                return
            except NoCudaError as error:
                if device == "cuda":
                    raise
                self._remark = f" ({error})"
        self._choose("cpu", "openvino" if self._asked == "auto" else self._asked)
        if self._asked == "auto" and not _openvino_is_quicker(self.file):
            self._choose("cpu", DEFAULT_RUNTIME)

    def _choose(self, device: str, runtime: str) -> None:
        if (precision := self.encoder.precision_on(device)) is None:
            raise NoCudaError(
                f"{self.encoder.folder}: an int8-only bundle cannot run on CUDA; "
                "fit it again with `unskew fit TASK --out BUNDLE --precision auto`"
            )
        self.device, self.runtime, self.precision = device, runtime, precision
        self.name = self._graph or f"image.{self.precision}"
        self.file = self.encoder.graph_for(self.name, Target(self.precision, runtime, device))
        # Batches gain nothing on a CPU, and int8 takes its scales from the whole input: alone, an image's answer
        # cannot depend on its neighbours.
        self.batch_size = GPU_BATCH_SIZES[-1] if device == "cuda" else 1

    def load(self) -> Graph:
        """If `auto` chose a runtime that cannot load the graph, this changes `runtime` and `file` to the default's."""
        with self._loading:
            while self._loaded is None:
                try:
                    self._loaded = cpu_runtime(self.runtime).cpu_graph(self.file, 1, callers=self.cores)
                except UnskewError as error:
                    if self.runtime in (self._asked, DEFAULT_RUNTIME):
                        raise
                    self._remark = f" ({error})"
                    self._choose("cpu", DEFAULT_RUNTIME)
            return self._loaded

    @cached_property
    def _wide_session(self) -> Graph:
        session = self.load()
        if self.device == "cuda" or self.cores == 1:
            return session
        return cpu_runtime(self.runtime).cpu_graph(self.file, self.wide_cores)

    @cached_property
    def heatmap_graph(self) -> Graph:
        """Just what follows the target layer, so it is small, and stays in fp32 on the CPU for any device."""
        return default_runtime().cpu_graph(self.encoder.graph("heatmap"), threads=1)

    def stands_for(self, other: Encoder, graph: str | None = None) -> bool:
        """Whether loading this `graph` of `other`, by default the best for this device, would give the same."""
        name, mine = graph or f"image.{other.precision_on(self.device)}", self.encoder.info
        is_same = name == self.name and mine.has_graphs_of(other.info, [self.name])
        return is_same and mine.preprocessing == other.info.preprocessing

    def describe(self) -> str:
        through = {DEFAULT_RUNTIME: "", "openvino": " with OpenVINO"}.get(self.runtime, f" with {self.runtime}")
        return f"Running on {self.device} at {self.precision}{through}{self._remark}."

    def run(self, pixels: Sequence[Array] | Array, outputs: Sequence[str], *, wide: bool = False) -> list[Array]:
        """Return each named output for images of shape (height, width, 3)."""
        session = self._wide_session if wide else self._loaded or self.load()
        parts = [self._run_batch(session, batch, outputs) for batch in chunks(pixels, self.batch_size)]
        return [np.concatenate(column) for column in zip(*parts, strict=True)]

    def embed(self, pixels: Sequence[Array] | Array, *, wide: bool = False) -> Array:
        return self.run(pixels, ["embedding"], wide=wide)[0]

    def _run_batch(self, session: Graph, pixels: list[Array], outputs: Sequence[str]) -> list[Array]:
        results = session.run(outputs, {"pixels": np.stack(pixels)})
        if not all(np.isfinite(result).all() for result in results):
            raise RuntimeError(f"the {self.precision} graph gave NaN or infinity; fit with --precision fp32")
        return results


def _openvino_is_quicker(file: Path) -> bool:
    """It gains only from fixed scales, and only where the processor has VNNI."""
    if not (file.name == VARIANT_FILE and __cpu_features__.get("AVX512VNNI") and find_spec("openvino")):
        return False
    return sum(each.stat().st_size for each in file.parent.iterdir()) >= _LEAST_BYTES_FOR_OPENVINO


class TextEncoder:
    """The text graph: on a GPU if one can be had, else on the CPU, in int8 where the images are too."""

    def __init__(self, encoder: Encoder, threads: int = 1, device: str = "cpu", gpu: int = 0) -> None:
        self._encoder, self._threads, self._gpu = encoder, threads, gpu
        self._file = encoder.graph("text")
        assert encoder.info.tokenizing is not None
        self._settings = encoder.info.tokenizing
        self._wants_cuda = wants_cuda(device)
        self.int8_file = None if self._wants_cuda else encoder.int8_text
        self._loading = threading.Lock()

    @cached_property
    def tokenizer(self) -> SentenceTokenizer:
        return SentenceTokenizer(self._encoder.folder / TOKENIZER_FILE, self._settings)

    def embed(self, sentences: Sequence[str]) -> Array:
        """Unit vectors of shape (sentences, d). The graph is loaded at the first call."""
        with self._loading:
            session = self._session

        def run(tokens: list[Array]) -> Array:
            return session.run(["embedding"], {"tokens": np.stack(tokens)})[0]

        # int8 takes its scales from the whole input, so each sentence runs alone, and is quickest on a core of its own.
        size, callers = (1, self._threads) if self.int8_file else (GPU_BATCH_SIZES[-1], 1)
        return unit(np.concatenate(list(ordered_map(run, chunks(self.tokenizer(sentences), size), callers))))

    @cached_property
    def _session(self) -> Graph:
        if self._wants_cuda:
            with suppress(NoCudaError):
                return gpu_graph(self._file, self._gpu, np.zeros(self._settings.length, np.int64))
        if self.int8_file:
            return default_runtime().cpu_graph(self.int8_file, 1)
        # The weights are stored in fp16. Widening each as it is used, not all at loading, halves the memory.
        return default_runtime().cpu_graph(self._file, self._threads, fold_constants=False)
