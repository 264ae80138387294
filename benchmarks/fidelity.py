"""What int8 and fast mode change, against fp32.

python -m benchmarks.fidelity TASK DATA
"""

import tempfile
from pathlib import Path

import click
import numpy as np

from benchmarks.command import unskew
from benchmarks.tables import publish, to_csv
from unskew.bundle import Bundle
from unskew.cli.options import PATH
from unskew.data.datasets import load_dataset
from unskew.evaluation.metrics import percent
from unskew.evaluation.report import with_interval
from unskew.evaluation.samples import embed_sample
from unskew.predictor import Predictor
from unskew.runtime.embedding import Embedder
from unskew.support.arrays import unit

MODES = {"fp32": ["--precision=fp32"], "int8": ["--precision=int8"], "fast": ["--precision=int8", "--fast"]}


@click.command(help=__doc__)
@click.argument("task", type=PATH)
@click.argument("data", type=PATH)
@to_csv
def main(task, data, file):
    rows, reference = [], None
    with tempfile.TemporaryDirectory() as folder:
        for mode, flags in MODES.items():
            unskew("fit", task, "--out", Path(folder, mode), *flags)
            predictor = Predictor(Bundle.open(Path(folder, mode)), "cpu")
            head, dataset = predictor.bundle.head("main"), load_dataset(data, predictor.bundle.task)
            sample = embed_sample(predictor, dataset)[1].as_served()
            reference = reference or sample
            cosines = (unit(sample.embeddings) * unit(reference.embeddings)).sum(axis=1)
            same = np.mean(head.predict(sample.embeddings) == head.predict(reference.embeddings))
            preview = predictor.preview
            redone = preview and len(predictor.doubtful(Embedder.around(preview).dataset(dataset)[1])) / len(cosines)
            worst = with_interval(sample.report(head).worst_group)
            closeness = f"{cosines.mean():.4f}", f"{cosines.min():.3f}"
            rows.append([task.stem, mode, *closeness, percent(same), worst, percent(redone) if preview else ""])
    header = ["task", "mode", "mean cosine", "least cosine", "answers unchanged", "worst group", "redone"]
    publish(header, rows, file, key_columns=2)


if __name__ == "__main__":
    main()
