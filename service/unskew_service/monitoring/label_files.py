"""Sending a table of true labels to a running service, or straight to its store."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import httpx

from unskew.data.tables import Row, Table, Wanted, named_columns, read_file
from unskew.data.tables.roles import with_roles
from unskew.data.values import Vocabulary, cell_text, means_no_value, without_zero_fraction
from unskew.errors import UnskewError, first_line, listed
from unskew.output import NONE_OF_THESE
from unskew.support.files import unescaped
from unskew.support.names import fold
from unskew.support.notices import notice, progress
from unskew.support.parallel import chunks
from unskew_service.monitoring.entries import FeedbackOutcome, label_all
from unskew_service.monitoring.export import AS_EXPORTED, ID_AS_TEXT, ID_PREFIX, feedback_text
from unskew_service.monitoring.model_info import models_of_task
from unskew_service.monitoring.writer import caught_up_log

# One transaction each, which must end within the store's timeout.
_ROWS_A_BATCH = 500
_TIMEOUT_SECONDS = 60
_TRUTHS = ("label", "attribute", NONE_OF_THESE)
_FLAGS = dict.fromkeys(("true", "yes", "y", "x", "1"), True) | dict.fromkeys(("false", "no", "n", "0", ""), False)
# Columns of an export. Beside one of them, `label` is the model's answer.
_EXPORTED = ("true_label", "attribute_source", ID_AS_TEXT)

Item = dict[str, Any]


@dataclass(frozen=True)
class Receiver:
    """`classes` and `attributes` are the names that its `task` has. A store does not know the attributes' `kind`."""

    send: Callable[[list[Item]], list[FeedbackOutcome]]
    task: str | None
    classes: list[str]
    attributes: list[str]
    kind: str | None = None


def send_file(
    path: Path,
    connect: Callable[[str | None], AbstractContextManager[Receiver]],
    task: str | None = None,
    columns: Mapping[str, str] | None = None,
) -> Iterator[tuple[str, FeedbackOutcome]]:
    """Yield the place and outcome of each row that gives feedback. `connect` opens the receiver for a task.

    The whole file is read first, so a damaged one changes nothing.
    """
    table = _feedback_table(path, named_columns(columns))
    rows = list(table.rows)
    by_task = _by_task(table, [row for row in rows if not _is_blank(table, row)])
    with ExitStack() as receivers:
        if task:
            receiver = receivers.enter_context(connect(task))
            parts = [(receiver, [row for name in by_task if name in (None, receiver.task) for row in by_task[name]])]
        else:
            parts = [(receivers.enter_context(connect(name)), some) for name, some in by_task.items()]
        sendings = [(receiver, _items(table, some, receiver)) for receiver, some in parts]
        if unsent := len(rows) - sum(len(items) for _, items in sendings):
            notice(f"{table.name}: passing over {unsent:,} row(s) with no label{' for this task' if task else ''}.")
        for receiver, items in sendings:
            for batch in chunks(progress(items, "Sending labels", len(items), "label"), _ROWS_A_BATCH):
                outcomes = _sent([item for _, item in batch], receiver)
                yield from zip([place for place, _ in batch], outcomes, strict=True)


def _feedback_table(path: Path, named: dict[str, str]) -> Table:
    wanted = Wanted(("id", "label"), _TRUTHS[1:], named)
    table = read_file(os.fspath(path), wanted)
    if _is_export(table):
        truths = {role: f"true_{role}" for role in _TRUTHS if role == "label" or table.column(f"true_{role}")}
        wanted = replace(wanted, named=truths | named)
    elif table.column(NONE_OF_THESE):
        wanted = Wanted(("id",), _TRUTHS, named)
    return with_roles(table, wanted)


def _is_export(table: Table) -> bool:
    """Whether `unskew log export` wrote it. People delete the columns that they have no use for."""
    return any(map(table.column, _EXPORTED))


def _is_blank(table: Table, row: Row) -> bool:
    """Whether nobody has filled it in. An exported row says False where it says nothing."""
    label, attribute, flag = (table.text(row, role) for role in _TRUTHS)
    return not label and not attribute and _FLAGS.get(without_zero_fraction(flag).lower()) is False


def _by_task(table: Table, rows: list[Row]) -> dict[str | None, list[Row]]:
    """An export names each row's task, since tasks may use the same ids."""
    by_task, is_export = defaultdict(list), _is_export(table)
    for row in rows:
        by_task[(is_export and _cell(table, row, "task")) or None].append(row)
    return by_task


def _cell(table: Table, row: Row, column: str) -> str:
    text = cell_text(row.cells.get(table.column(column) or ""))
    return "" if means_no_value(text) else unescaped(text)


def _items(table: Table, rows: list[Row], receiver: Receiver) -> list[tuple[str, Item]]:
    classes, values = (Vocabulary({fold(n): n for n in names}) for names in (receiver.classes, receiver.attributes))
    # An export's other columns hold what the log has already, the model's guess among it.
    if "attribute" not in table.roles and not any(map(table.column, ("inferred_attribute", "group_attribute"))):
        table = _with_attribute_column(table, rows, receiver.kind, values)
    items = [(row.place, _item(table, row, classes, values)) for row in rows]
    # Only the task's names tell whether a cell such as NA is blank too.
    return [(place, item) for place, item in items if any(item.get(role) for role in _TRUTHS)]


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
    label = classes.given(_text(table, row, "label"), row.place) or ""
    attribute = values.given(_text(table, row, "attribute"), row.place)
    flag = without_zero_fraction(values.given(table.text(row, NONE_OF_THESE), row.place) or "").lower()
    id = _cell(table, row, ID_AS_TEXT).removeprefix(ID_PREFIX) or _text(table, row, "id")
    item: Item = {"id": id, "attribute": attribute and values.adopt(attribute)}
    # The log may have been corrected since the export, and a row that nobody edited must not undo that.
    if _cell(table, row, AS_EXPORTED) == feedback_text(label, attribute):
        item["keep_existing"] = True
    if fold(label) == fold(NONE_OF_THESE) and not classes.find(label):
        return item | {NONE_OF_THESE: True}
    # A cell that is neither true nor false goes along, and is refused with its row.
    return item | {"label": classes.find(label) or label, NONE_OF_THESE: _FLAGS.get(flag, flag)}


def _text(table: Table, row: Row, role: str) -> str:
    """Parquet holds text as it is. In a table of the user's own, an id that begins with an apostrophe may be meant."""
    is_escaped = table.kind != "Parquet" and (role != "id" or _is_export(table))
    return unescaped(table.text(row, role)) if is_escaped else table.text(row, role)


def _sent(items: list[Item], receiver: Receiver) -> list[FeedbackOutcome]:
    """An id such as `1001.0` or `'-a` stands for itself if the log knows it, and else for `1001` or `-a`."""
    outcomes = receiver.send(items)
    again = {
        index: item | {"id": id}
        for index, (item, outcome) in enumerate(zip(items, outcomes, strict=True))
        if outcome.status == "unknown_id" and (id := without_zero_fraction(unescaped(item["id"]))) != item["id"]
    }
    retried = dict(zip(again, _sent(list(again.values()), receiver), strict=True)) if again else {}
    return [retried.get(index, outcome) for index, outcome in enumerate(outcomes)]


@contextmanager
def to_store(url: str, task: str | None = None) -> Iterator[Receiver]:
    with caught_up_log(url) as log:
        models = models_of_task(log.models(), task) if task else log.models()
        yield Receiver(
            lambda items: label_all(items, lambda valid: log.label(valid, only=models if task else None)),
            next((model.task for model in models if model.task), None) if task else None,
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
            receiver = Receiver(send, model["task"]["name"], model["classes"], list(values), kind)
        yield receiver
