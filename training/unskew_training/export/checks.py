"""Comparing an exported graph with the model that it came from."""

from pathlib import Path

import numpy as np
import onnx

from unskew.errors import UnskewError
from unskew.runtime.encoders import GRAPH_FILE, GRAPH_INFO_FILE, GraphInfo
from unskew.runtime.graphs import runtime
from unskew.support.arrays import Array, unit
from unskew.support.parallel import cpu_count
from unskew_training.export.graphs import save_graph

MIN_COSINE = 0.98
REFERENCE_FILE = "reference.safetensors"


def save_checked(model: onnx.ModelProto, folder: Path, feeds: dict[str, Array], output: str, expected: Array) -> None:
    """Save a graph in `folder`, or refuse it. Each row of `feeds` is run alone."""
    digest = save_graph(model, folder)
    session = runtime().cpu_graph(folder / GRAPH_FILE, cpu_count())
    rows = [{name: values[row : row + 1] for name, values in feeds.items()} for row in range(len(expected))]
    actual = np.stack([session.run([output], row)[0].ravel() for row in rows])
    cosine = float((unit(actual) * unit(expected.reshape(actual.shape))).sum(axis=1).mean())
    if not cosine >= MIN_COSINE:
        advice = "; try --precision fp32" if folder.name in ("image.int8", "image.fp16") else ""
        raise UnskewError(
            f"the exported {folder.name} graph has a mean cosine of {cosine:.3f} to its source, "
            f"under the {MIN_COSINE} required{advice}"
        )
    (folder / GRAPH_INFO_FILE).write_text(GraphInfo(digest=digest, cosine=round(min(cosine, 1), 5)).model_dump_json())
