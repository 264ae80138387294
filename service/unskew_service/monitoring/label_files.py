"""Sending a table of true labels to a running service, or straight to its store."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx

from unskew.data.tables import Wanted, read_table
from unskew.errors import UnskewError, first_line
from unskew.support.notices import progress
from unskew.support.parallel import chunks
from unskew_service.monitoring.entries import FeedbackOutcome, label_all
from unskew_service.monitoring.store import existing_log

_ROWS_A_BATCH = 500
_TIMEOUT_SECONDS = 60

Item = dict[str, str]
Send = Callable[[list[Item]], list[FeedbackOutcome]]


def send_file(path: Path, send: Send) -> Iterator[tuple[str, FeedbackOutcome]]:
    """Yield each row's place and outcome. The whole file is read first, so a damaged one changes nothing."""
    table = read_table(path, Wanted(("id", "label"), ("attribute",)))
    rows = [(row.place, {role: table.text(row, role) for role in ("id", "label", "attribute")}) for row in table.rows]
    for batch in chunks(progress(rows, "Sending labels", len(rows), "label"), _ROWS_A_BATCH):
        yield from zip([place for place, _ in batch], send([item for _, item in batch]), strict=True)


@contextmanager
def to_store(url: str, task: str | None = None) -> Iterator[Send]:
    with existing_log(url) as log:
        meant = log.model_of_task(task) if task else None
        yield lambda items: label_all(items, lambda valid: log.label(valid, meant))


@contextmanager
def to_service(url: str) -> Iterator[Send]:
    key = os.environ.get("UNSKEW_API_KEY")
    headers = {b"Authorization": f"Bearer {key.strip()}".encode()} if key else {}

    def send(items: list[Item]) -> list[FeedbackOutcome]:
        try:
            reply = client.post(f"{url.rstrip('/')}/v1/feedback", json=items)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise UnskewError(f"{url}: {first_line(error)}; check --url, then send the file again") from error
        try:
            if reply.is_error:
                raise UnskewError(f"{url} answered {reply.status_code}: {reply.json()['error']}")
            return [FeedbackOutcome(item["id"], item["status"], item.get("error")) for item in reply.json()]
        except (ValueError, KeyError, TypeError) as error:
            raise UnskewError(f"{url} answered {reply.status_code}, but not as unskew does; check --url") from error

    with httpx.Client(headers=headers, timeout=_TIMEOUT_SECONDS) as client:
        yield send
