"""What `unskew.audit` returns."""

import html
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unskew.data.examples import Unreadable
from unskew.results import Result
from unskew.support.files import write_text
from unskew.support.public import StrPath
from unskew_training.audit.findings import Findings
from unskew_training.audit.report import summary

_PAGE_FILE = "report.html"


@dataclass(frozen=True, repr=False)
class Audit(Result):
    """`page` is the report, with its pictures inside. `folder` is the `out` that it was written to."""

    findings: Findings
    page: str
    unreadable: tuple[Unreadable, ...] = ()
    folder: Path | None = None

    def save(self, folder: StrPath) -> None:
        """Write audit.json and report.html, in place of any that are there."""
        write_text(Path(folder, "audit.json"), self.findings.model_dump_json(indent=1) + "\n")
        write_text(Path(folder, _PAGE_FILE), self.page)

    def to_dict(self) -> dict[str, Any]:
        return self.findings.model_dump(mode="json")

    def to_text(self) -> str:
        return summary(self.findings) + (f"\nSee {self.folder / _PAGE_FILE}" if self.folder else "")

    def _rows(self) -> list[dict[str, Any]]:
        return [each.model_dump() for each in self.findings.slices]

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles out of the notebook, and the base keeps its links within the frame.
        page = html.escape(self.page.replace("<head>", '<head><base href="about:srcdoc">', 1))
        return f'<iframe sandbox title="Audit" style="width: 100%; height: 720px; border: 0" srcdoc="{page}"></iframe>'
