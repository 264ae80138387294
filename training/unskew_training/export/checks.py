"""Comparing an exported graph with the model that it came from."""

from pathlib import Path

import numpy as np
import onnx

from unskew.errors import UnskewError
from unskew.runtime.encoders import GRAPH_FILE, GRAPH_INFO_FILE, GraphInfo
from unskew.runtime.graphs import cpu_runtime
from unskew.support.arrays import Array, unit
from unskew.support.parallel import cpu_count
from unskew.support.public import RuntimeName
from unskew_training.export.graphs import save_graph

MIN_COSINE = 0.98
REFERENCE_FILE = "reference.safetensors"


def run_each(graph: Path, feeds: dict[str, Array], output: str = "embedding", on: RuntimeName = "onnxruntime") -> Array:
    """Each row of `feeds` is run alone, and gives one flat row."""
    session = cpu_runtime(on).cpu_graph(graph, cpu_count())
    rows = [dict(zip(feeds, row, strict=True)) for row in zip(*(each[:, None] for each in feeds.values()), strict=True)]
    return np.stack([session.run([output], row)[0].ravel() for row in rows])


def cosines(actual: Array, expected: Array) -> Array:
    return np.vecdot(unit(actual), unit(expected.reshape(actual.shape)))


def save_checked(model: onnx.ModelProto, folder: Path, feeds: dict[str, Array], output: str, expected: Array) -> None:
    """Save a graph in `folder`, or refuse it."""
    digest = save_graph(model, folder)
    cosine = float(cosines(run_each(folder / GRAPH_FILE, feeds, output), expected).mean())
    if not cosine >= MIN_COSINE:
        advice = "; try --precision fp32" if folder.name in ("image.int8", "image.fp16") else ""
        raise UnskewError(
            f"the exported {folder.name} graph has a mean cosine of {cosine:.3f} to its source, "
            f"under the {MIN_COSINE} required{advice}"
        )
    (folder / GRAPH_INFO_FILE).write_text(GraphInfo(digest=digest, cosine=round(min(cosine, 1), 5)).model_dump_json())
