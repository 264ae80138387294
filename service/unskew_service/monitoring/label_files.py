"""Sending a table of true labels to a running service, or straight to its store."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import httpx

from unskew.data.tables import Row, Table, Wanted, read_file
from unskew.data.tables.roles import with_roles
from unskew.errors import UnskewError, first_line
from unskew.support.notices import progress
from unskew.support.parallel import chunks
from unskew_service.monitoring.entries import FeedbackOutcome, label_all
from unskew_service.monitoring.store import existing_log

_ROWS_A_BATCH = 500
_TIMEOUT_SECONDS = 60

_TRUTHS = ("label", "attribute", "none_of_these")
_FLAGS = dict.fromkeys(("true", "yes", "y", "x", "1"), True) | dict.fromkeys(("false", "no", "n", "0", ""), False)

Item = dict[str, str | bool]
Send = Callable[[list[Item]], list[FeedbackOutcome]]


def send_file(path: Path, send: Send) -> Iterator[tuple[str, FeedbackOutcome]]:
    """Yield each row's place and outcome. The whole file is read first, so a damaged one changes nothing."""
    table = _feedback_table(path)
    rows = [(row.place, _item(table, row)) for row in table.rows]
    for batch in chunks(progress(rows, "Sending labels", len(rows), "label"), _ROWS_A_BATCH):
        yield from zip([place for place, _ in batch], send([item for _, item in batch]), strict=True)


def _feedback_table(path: Path) -> Table:
    wanted = Wanted(("id", "label"), _TRUTHS[1:])
    table = read_file(os.fspath(path), wanted)
    if all(table.column(f"true_{role}") for role in _TRUTHS):
        # `unskew log export` wrote it, so its `label` is the model's answer.
        wanted = replace(wanted, named={role: f"true_{role}" for role in _TRUTHS})
    elif table.column("none_of_these"):
        wanted = Wanted(("id",), _TRUTHS)
    return with_roles(table, wanted)


def _item(table: Table, row: Row) -> Item:
    """A flag that says neither yes nor no goes along as text, so that its row is refused."""
    flag = table.text(row, "none_of_these")
    item: Item = {role: table.text(row, role) for role in ("id", "label", "attribute")}
    return item | {"none_of_these": _FLAGS.get(flag.lower(), flag)}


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
