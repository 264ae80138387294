"""What is said of a bundle: how it was made, and its model card in the Hugging Face Hub's format."""

import io
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from unskew.evaluation.metrics import with_interval
from unskew.evaluation.pages import render_page
from unskew.evaluation.report import Evaluation
from unskew.manifest import Manifest, Provenance
from unskew.output import OOD_DETECTOR
from unskew.support.files import write_text

# As their own cards state them. For any other encoder, the card asks its owner.
_LICENCES = {"google/siglip-base-patch16-224": "apache-2.0", "google/siglip2-base-patch16-224": "apache-2.0"}
_HUB_MODEL = re.compile(r"hf:(\w[\w.-]*/[\w.-]+)(@.*)?")


def write_card(target: Path, manifest: Manifest, data_name: str, evaluation: Evaluation) -> None:
    base_model = match[1] if (match := _HUB_MODEL.fullmatch(manifest.encoder.name)) else None
    front = io.StringIO()
    YAML().dump(_metadata(manifest, base_model, data_name, evaluation), front)
    body = render_page(
        "unskew.evaluation",
        "card.md",
        manifest=manifest,
        how_made=how_made(manifest),
        # A local encoder's folder is nothing to publish.
        encoder=base_model
        or (Path(name).name if "/" in (name := manifest.encoder.name).partition(":")[2][:1] else name),
        licence=_LICENCES.get(base_model or ""),
        data_name=data_name,
        evaluation=evaluation,
        detects_outsiders=OOD_DETECTOR in manifest.heads,
        with_interval=with_interval,
    )
    write_text(target, f"---\n{front.getvalue()}---\n\n{body}\n")


def _metadata(manifest: Manifest, base_model: str | None, data_name: str, evaluation: Evaluation) -> dict[str, Any]:
    figures = {"accuracy": evaluation.accuracy, "worst_group_accuracy": evaluation.main.report.worst_accuracy}
    result = {
        "task": {"type": "image-classification"},
        "dataset": {"name": data_name, "type": "custom"},
        "metrics": [{"type": name, "value": round(value or 0, 4)} for name, value in figures.items()],
    }
    return ({"base_model": base_model} if base_model else {}) | {
        "library_name": "unskew",
        "pipeline_tag": "image-classification",
        "tags": ["onnx", "debiased"],
        "model-index": [{"name": manifest.task.name, "results": [result]}],
    }


def how_made(provenance: Provenance) -> str:
    """A phrase such as "fitted on 40 labelled images, starting from the class names".

    After a fit on images, `provenance.method` names only the head of text that the fit started from.
    """
    settings, method = provenance.settings, provenance.method
    if "images" in settings:
        return f"trained by method {method} on {_images(settings['images']['train'], 'labelled')}"
    steps = []
    # A manifest of format 1 says only that there were unlabelled images, and not how many.
    if settings.get("unlabelled") or settings.get("self_trained"):
        steps.append(f"adapted to {_images(settings.get('unlabelled'), 'unlabelled')}")
    if settings.get("labelled"):
        steps.append(f"fitted on {_images(settings['labelled'], 'labelled')}")
    if "started_from" in settings:
        return f"{' and '.join(steps) or 'made'}, starting from model {settings['started_from']}"
    if not steps:
        return f"made by method {method}"
    start = {"plain": "the class names", "templates": "the class names", "no text": "no text"}.get(
        method, f"method {method}"
    )
    return f"{' and '.join(steps)}, starting from {start}"


def _images(count: int | None, kind: str) -> str:
    return f"{count:,} {kind} image{'s' * (count != 1)}" if count else f"{kind} images"
