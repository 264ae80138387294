"""What `unskew.audit` returns: the page, the summary for the terminal, and the advice on each cause."""

import html
import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from unskew.data.examples import Unreadable
from unskew.data.images import Picture, data_url
from unskew.evaluation.metrics import percent
from unskew.evaluation.pages import render_page
from unskew.heatmaps import overlay
from unskew.results import Result
from unskew.support.files import write_text
from unskew.support.public import StrPath
from unskew_training.audit.evidence import AuditEvidence
from unskew_training.audit.findings import Cause, Findings, Slice
from unskew_training.audit.graded_answers import MIN_ERRORS, MIN_IMAGES
from unskew_training.audit.vig import view
from unskew_training.fit.prompt_selection import PromptTrial

_PAGE_FILE = "report.html"

_METHOD_NAMES = {"b2t": "B2T", "domino": "DOMINO", "facts": "FACTS"}
_STATUS_TEXT = {
    "too_few_images": f"too few images to audit (under {MIN_IMAGES})",
    "no_errors": "no errors, so nothing to explain",
    "all_wrong": "every answer is wrong, so there is nothing to compare",
}
# One row of pictures on the page, and one screen in a terminal.
_EXAMPLES, _MOST_CAUSES_PRINTED = 6, 10
# With these the page stays under about 5 MB, which mail takes.
_THUMBNAIL_SIDE, _MAX_ILLUSTRATED = 160, 50

_TITLES = {
    "shortcut": "A shortcut",
    "wording": "A badly worded class",
    "overlap": "Two classes that overlap",
    "labels": "Labels that look wrong",
}
_MEANINGS = {
    "shortcut": "{count} errors on {label} fall on images that show {words}.",
    "wording": "{count} images of {label} are taken for {other}, and the boundary between the two seems misplaced.",
    "overlap": "{count} images of {label} are taken for {other}, and a probe trained on your labels mixes them up too.",
    "labels": "{count} images labelled {label} look like {other}, to the model and to a probe trained on your labels.",
}
_NEXT_STEPS = {
    "shortcut": "Run `fit` with {keywords}the audited images as --labelled. Collect more like these.",
    "wording": "Give {label} a plainer `name` or `subtypes` in the task{examples}, or refit with --labelled.",
    "overlap": "Merge the two or agree on a sharper rule, or let `fit --max-error` hand such images to a person.",
    "labels": "Check their labels before you fit on them. audit.json lists them all under `causes`.",
}


@dataclass(frozen=True, repr=False)
class Audit(Result):
    """`page` is the report, with its pictures inside. `folder` is the `out` that it was written to."""

    findings: Findings
    page: str
    unreadable: tuple[Unreadable, ...] = ()
    folder: Path | None = None

    def save(self, folder: StrPath) -> None:
        """Write audit.json and report.html, in place of any that are there."""
        write_text(Path(folder, "audit.json"), json.dumps(self.to_dict(), indent=1, ensure_ascii=False) + "\n")
        write_text(Path(folder, _PAGE_FILE), self.page)

    def fields(self) -> dict[str, Any]:
        return self.findings.model_dump(mode="json")

    def to_text(self) -> str:
        return summary(self.findings) + (f"\nSee {self.folder / _PAGE_FILE}" if self.folder else "")

    def _rows(self) -> list[dict[str, Any]]:
        return [each.model_dump() for each in self.findings.slices]

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles out of the notebook, and the base keeps its links within the frame.
        page = html.escape(self.page.replace("<head>", '<head><base href="about:srcdoc">', 1))
        return f'<iframe sandbox title="Audit" style="width: 100%; height: 720px; border: 0" srcdoc="{page}"></iframe>'


@dataclass(frozen=True)
class _Thumbnail:
    """`image` and `heatmap` are data URIs."""

    name: str
    answer: str
    wrong: bool
    caption: str | None
    image: str
    heatmap: str | None


def report_page(findings: Findings, evidence: AuditEvidence) -> str:
    leading = leading_slices(findings)
    rest = (each for each in findings.slices if each not in leading)
    illustrated: list[Cause | Slice] = [*findings.causes, *leading, *rest]
    illustrated = illustrated[:_MAX_ILLUSTRATED]
    return render_page(
        "unskew_training.audit",
        "audit.html",
        findings=findings,
        leading=leading,
        advice=partial(advice, trial=findings.mending),
        nothing_confirmed=_nothing_confirmed(findings),
        illustrated=illustrated,
        examples=_examples(illustrated, evidence),
        min_errors=MIN_ERRORS,
        example_count=_EXAMPLES,
        method_names=_METHOD_NAMES,
        status_text=_STATUS_TEXT,
    )


def leading_slices(findings: Findings) -> list[Slice]:
    """Each method's strongest slice of each class, strongest first."""
    first: dict[tuple[str, str], Slice] = {}
    for each in findings.slices:
        first.setdefault((each.label, each.method), each)
    return list(first.values())


def summary(findings: Findings) -> str:
    rows = [
        [
            each.label,
            each.method,
            each.description,
            each.count,
            percent(each.accuracy),
            percent(findings.classes[each.label].accuracy),
        ]
        for each in sorted(leading_slices(findings), key=lambda each: (each.label, each.method))
        if each.beats_control
    ]
    header = ["class", "method", "words", "images", "accuracy", "of class"]
    lines = [tabulate(rows, header, disable_numparse=True)] if rows else []
    if findings.slices and not rows:
        lines.append(_nothing_confirmed(findings))
    skipped = {label: each.status for label, each in findings.classes.items() if each.status != "audited"}
    lines += [f"{label}: {_STATUS_TEXT[status]}." for label, status in skipped.items()]
    printed = findings.causes[:_MOST_CAUSES_PRINTED]
    lines += ["{}: {}\n  Next: {}".format(*advice(cause, findings.mending)) for cause in printed]
    if len(findings.causes) > _MOST_CAUSES_PRINTED:
        lines.append(f"The report has {len(findings.causes) - _MOST_CAUSES_PRINTED} more causes.")
    if findings.mending:
        lines.append(f"With `fit --keywords`: {findings.mending.to_text()}")
    if precision := findings.precision_at_10:
        lines.append("Precision@10: " + ", ".join(f"{method} {value:.2f}" for method, value in precision.mean.items()))
    if findings.unreadable:
        lines.append(f"Left out {len(findings.unreadable)} unreadable image(s).")
    return "\n".join(lines)


def _nothing_confirmed(findings: Findings) -> str:
    errors = sum(each.errors for each in findings.classes.values())
    return (
        f"No finding beats the shuffled-errors control: the {errors:,} error(s) do not show that any kind of image is "
        "wrong more often than the rest of its class. That rules out no bias, least of all in a rare group."
    )


def _examples(slices: list[Cause | Slice], evidence: AuditEvidence) -> dict[str, _Thumbnail]:
    row_of = {name: row for row, name in enumerate(evidence.subject.image_names)}
    shown = {path: row_of[path] for each in slices for path in each.paths[:_EXAMPLES]}
    heatmap_source, graded = evidence.subject.heatmap_source, evidence.graded
    heatmaps = evidence.heatmaps(np.array(list(shown.values()), int)) if heatmap_source else [None] * len(shown)
    examples = {}
    for (path, row), heatmap in zip(shown.items(), heatmaps, strict=True):
        image = view(evidence.images[row], heatmap_source.preprocessing if heatmap_source else None, _THUMBNAIL_SIDE)
        examples[path] = _Thumbnail(
            Path(path).name,
            evidence.subject.task.labels[graded.answers[row]],
            bool(graded.wrong[row]),
            evidence.captions.get(row),
            data_url(image, _THUMBNAIL_SIDE),
            None
            if heatmap is None
            else data_url(overlay(Picture(image, image.size), (0, 0, *image.size), heatmap), _THUMBNAIL_SIDE),
        )
    return examples


def advice(cause: Cause, trial: PromptTrial | None) -> tuple[str, str, str]:
    """A title, what was seen, and the next step. The audit's words are advised only if they helped when tried."""
    helped = trial.chosen if trial and trial.chosen.worst_group > trial.tried[0].worst_group else None
    subtypes_failed = trial and any(each.subtypes for each in trial.tried) and not (helped and helped.subtypes)
    words = ", ".join(cause.words)
    slots = {"count": len(cause.paths), "label": cause.label, "other": cause.taken_for, "words": words}
    slots["keywords"] = "this audit as --keywords and " if helped else ""
    slots["examples"] = f" (the images suggest {words})" if words and not subtypes_failed else ""
    return _TITLES[cause.cause], _MEANINGS[cause.cause].format(**slots), _NEXT_STEPS[cause.cause].format(**slots)
