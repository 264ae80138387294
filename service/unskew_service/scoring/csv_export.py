"""All parts as one CSV file that a spreadsheet opens safely."""

import csv
import json
import re
from pathlib import Path
from typing import Any

from unskew.support.files import staged
from unskew_service.scoring.output import Output, ScoringJob

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?")


def export_csv(output: Output, job: ScoringJob, target: Path) -> None:
    """Each class's score gets a column, `scores.CLASS`. Embeddings are left out."""
    # Without the byte-order mark, Excel reads UTF-8 as a local code page.
    with staged(target) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        for part in range(len(job.weights)):
            rows = output.read_part(part).drop_columns(["embedding"] if job.embeddings else []).flatten()
            if part == 0:
                writer.writerow(map(_cell, rows.column_names))
            writer.writerows(zip(*(map(_cell, column.to_pylist()) for column in rows.columns), strict=True))


def _cell(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, str) and _FORMULA.match(value) and not _NEGATIVE_NUMBER.fullmatch(value):
        return f"'{value}"
    return value
