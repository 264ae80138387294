"""Sending a table of true labels to a running service, or straight to its store."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import httpx

from unskew.data.tables import Row, Table, Wanted, named_columns, read_file
from unskew.data.tables.roles import with_roles
from unskew.data.values import Vocabulary, cell_text, without_zero_fraction
from unskew.decision import NONE_OF_THESE
from unskew.errors import UnskewError, first_line, listed
from unskew.support.names import fold
from unskew.support.notices import notice, progress
from unskew.support.parallel import chunks
from unskew_service.monitoring.entries import FeedbackOutcome, label_all
from unskew_service.monitoring.store import existing_log

_ROWS_A_BATCH = 500
_TIMEOUT_SECONDS = 60
_TRUTHS = ("label", "attribute", NONE_OF_THESE)
_FLAGS = dict.fromkeys(("true", "yes", "y", "x", "1"), True) | dict.fromkeys(("false", "no", "n", "0", ""), False)
_FIELD_AT_FAULT = {"unknown_id": "id", "unknown_label": "label"}

Item = dict[str, Any]


@dataclass(frozen=True)
class Receiver:
    """`classes` and `attributes` are the names that its task has. A store does not know the attributes' `kind`."""

    send: Callable[[list[Item]], list[FeedbackOutcome]]
    classes: list[str]
    attributes: list[str]
    kind: str | None = None


def send_file(
    path: Path, receiver: Receiver, columns: Mapping[str, str] | None = None
) -> Iterator[tuple[str, FeedbackOutcome]]:
    """Yield each row's place and outcome. The whole file is read first, so a damaged one changes nothing."""
    table = _feedback_table(path, named_columns(columns))
    classes, values = (Vocabulary({fold(n): n for n in names}) for names in (receiver.classes, receiver.attributes))
    rows = list(table.rows)
    if "attribute" not in table.roles:
        table = _with_attribute_column(table, rows, receiver.kind, values)
    items = [(row.place, _item(table, row, classes, values)) for row in rows]
    for batch in chunks(progress(items, "Sending labels", len(items), "label"), _ROWS_A_BATCH):
        yield from zip([place for place, _ in batch], _sent([item for _, item in batch], receiver), strict=True)


def _feedback_table(path: Path, named: dict[str, str]) -> Table:
    wanted = Wanted(("id", "label"), _TRUTHS[1:], named)
    table = read_file(os.fspath(path), wanted)
    if all(table.column(f"true_{role}") for role in _TRUTHS):
        # `unskew log export` wrote it, so its `label` is the model's answer.
        wanted = replace(wanted, named={role: f"true_{role}" for role in _TRUTHS} | named)
    elif table.column(NONE_OF_THESE):
        wanted = Wanted(("id",), _TRUTHS, named)
    return with_roles(table, wanted)


def _with_attribute_column(table: Table, rows: list[Row], kind: str | None, values: Vocabulary) -> Table:
    """The column that is named after the kind, as in DATA, or else the one that holds the task's values."""
    others = [column for column in table.schema.names if column not in table.roles.values()]
    found = [column for column in others if kind and fold(column) == fold(kind)]
    if not found:
        found = [column for column in others if any(values.find(cell_text(row.cells[column])) for row in rows)]
        # Numbers such as 0 and 1 could be anything.
        found = [each for each in found if not all(cell_text(row.cells[each])[:1] in "0123456789" for row in rows)]
        if found[1:]:
            advice = "name one with --column attribute=NAME"
            raise UnskewError(f"{table.name}: the attribute could be in any of {listed(found)}; {advice}")
        if found:
            notice(f"{table.name}: taking the column {found[0]!r} for the attribute, since it holds the task's values.")
        elif others:
            notice(f"{table.name}: not using {listed(others)}; --column attribute=NAME names a column of attributes.")
    return replace(table, roles={**table.roles, "attribute": found[0]}) if found else table


def _item(table: Table, row: Row, classes: Vocabulary, values: Vocabulary) -> Item:
    label = classes.given(table.text(row, "label"), row.place) or ""
    attribute = values.given(table.text(row, "attribute"), row.place)
    flag = without_zero_fraction(values.given(table.text(row, NONE_OF_THESE), row.place) or "").lower()
    item: Item = {"id": table.text(row, "id"), "attribute": attribute and values.adopt(attribute)}
    if fold(label) == fold(NONE_OF_THESE) and not classes.find(label):
        return item | {NONE_OF_THESE: True}
    # A cell that is neither true nor false goes along, and is refused with its row.
    return item | {"label": classes.find(label) or label, NONE_OF_THESE: _FLAGS.get(flag, flag)}


def _sent(items: list[Item], receiver: Receiver) -> list[FeedbackOutcome]:
    """An id or label such as `1001.0` stands for itself if the log knows it, and else for `1001`."""
    outcomes = receiver.send(items)
    again = {
        index: item | {field: whole}
        for index, (item, outcome) in enumerate(zip(items, outcomes, strict=True))
        if (field := _FIELD_AT_FAULT.get(outcome.status, ""))
        and (whole := without_zero_fraction(item.get(field, ""))) != item.get(field, "")
    }
    mended = dict(zip(again, _sent(list(again.values()), receiver), strict=True)) if again else {}
    return [mended.get(index, outcome) for index, outcome in enumerate(outcomes)]


@contextmanager
def to_store(url: str, task: str | None = None) -> Iterator[Receiver]:
    with existing_log(url) as log:
        meant = log.model_of_task(task) if task else None
        models = [meant] if meant else log.models()
        yield Receiver(
            lambda items: label_all(items, lambda valid: log.label(valid, meant)),
            [label for model in models for label in model.classes],
            [value for model in models for value in model.attributes],
        )


@contextmanager
def to_service(url: str, task: str | None = None) -> Iterator[Receiver]:
    key = os.environ.get("UNSKEW_API_KEY")
    headers = {b"Authorization": f"Bearer {key.strip()}".encode()} if key else {}

    @contextmanager
    def answer(method: str, route: str, body: Any = None) -> Iterator[Any]:
        try:
            reply = client.request(method, f"{url.rstrip('/')}{route}", json=body)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise UnskewError(f"{url}: {first_line(error)}; check --url, then send the file again") from error
        try:
            if reply.is_error:
                raise UnskewError(f"{url} answered {reply.status_code}: {reply.json()['error']}")
            yield reply.json()
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UnskewError(f"{url} answered {reply.status_code}, but not as unskew does; check --url") from error

    def send(items: list[Item]) -> list[FeedbackOutcome]:
        with answer("POST", "/v1/feedback", items) as outcomes:
            return [FeedbackOutcome(item["id"], item["status"], item.get("error")) for item in outcomes]

    with httpx.Client(headers=headers, params={"task": task} if task else None, timeout=_TIMEOUT_SECONDS) as client:
        with answer("GET", "/v1/model") as model:
            kind, values = next(iter(model["task"].get("attributes", {}).items()), (None, {}))
            receiver = Receiver(send, model["classes"], list(values), kind)
        yield receiver
