"""Reading requests. FastAPI's own parsing gives a route one content type, and trusts the header to name it."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

from jiter import from_json
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from unskew.errors import UnskewError, describe_invalid, listed, quoted
from unskew.labels import MAX_LABELS, SEND_A_LIST, split_at_commas
from unskew_service.limits import MAX_IMAGE_BODY_BYTES

M = TypeVar("M", bound=BaseModel)

_BOM = b"\xef\xbb\xbf"
# No image format starts like this.
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*[{\[]")
# Parsed, a value takes tens of times its bytes, so a body within the limit could still fill the memory.
_MAX_JSON_VALUES = 50_000
_JSON_LIST_START = re.compile(r"\ufeff?\s*\[")
_QUOTED_LIST_START = re.compile(r"""\s*\[\s*['"]""")


def as_json_list(sent: Any) -> Any:
    """A query or a form holds a JSON list as text."""
    if not (isinstance(sent, str) and _JSON_LIST_START.match(sent)):
        return sent
    try:
        return _from_json(sent.encode())
    except ValueError as error:
        raise ValueError(f"it starts as a list, and is not JSON ({error}); {SEND_A_LIST}") from None


def _split(sent: Any) -> Any:
    """A single string is a JSON list, or labels with commas between them."""
    return split_at_commas(labels) if isinstance(labels := as_json_list(sent), str) else labels


def _no_list(label: str) -> str:
    if _QUOTED_LIST_START.match(label):
        raise ValueError(f"it is a list within the labels; {SEND_A_LIST}, once")
    return label


def not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("it is blank")
    return text


Labels = Annotated[
    list[Annotated[str, AfterValidator(not_blank), AfterValidator(_no_list)]],
    Field(min_length=2, max_length=MAX_LABELS),
    BeforeValidator(_split),
]


async def read_body(request: Request) -> bytes:
    # Not `request.body()`, which would keep a copy for as long as the request waits.
    return b"".join([chunk async for chunk in request.stream()])


def _from_json(text: bytes) -> Any:
    if sum(text.count(mark) for mark in (b",", b"[", b"{")) > _MAX_JSON_VALUES:
        raise HTTPException(413, f"the JSON is over the limit of {_MAX_JSON_VALUES:,} values; send shorter lists")
    # Of a key that comes twice, other parsers drop the first value.
    return from_json(text.removeprefix(_BOM), cache_mode="none", catch_duplicate_keys=True)


def parse_json(body: bytes) -> dict[str, Any]:
    try:
        document = _from_json(body)
    except ValueError as error:
        raise HTTPException(400, f"the body is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise UnskewError("the body must be a JSON object")
    return document


async def read_fields(request: Request, image_field: str, max_files: int = 1) -> dict[str, Any]:
    """Gather the query's fields and the body's. A body that is neither a form nor JSON is the image itself."""
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return with_query(request, await _read_form(request, max_files))
    body = await read_body(request)
    return with_query(request, parse_json(body) if _JSON_START.match(body) else {image_field: body})


def with_query(request: Request, body: Mapping[str, Any]) -> dict[str, Any]:
    return merged([*_single_values(request.query_params.multi_items()).items(), *body.items()])


def merged(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Fields that came in several places. Neither of two values wins, since the other would be dropped."""
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if fields.get(name) is None:
            fields[name] = value
        elif value not in (None, fields[name]):
            raise UnskewError(f"{quoted(name)} is given twice, with different values; give it once")
    return fields


async def refuse_stray_query(request: Request) -> None:
    """A dependency for routes whose query FastAPI reads. It would drop unknown fields, and all but one of a repeat."""
    known = [field.alias for field in request.scope["route"].dependant.query_params]
    if unknown := [name for name in merged(request.query_params.multi_items()) if name not in known]:
        raise _unknown_key(unknown[0], known)


def validated(model: type[M], fields: dict[str, Any]) -> M:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        if (problem := error.errors()[0])["type"] == "extra_forbidden":
            raise _unknown_key(str(problem["loc"][0]), model.model_fields) from None
        raise UnskewError(describe_invalid(error)) from None


def _unknown_key(name: str, known: Iterable[str]) -> UnskewError:
    return UnskewError(f"{name}: unknown key; this route takes {listed(known, 20) or 'none'}")


def json_body(model: type[BaseModel], example: dict[str, Any], **other_content: dict[str, Any]) -> dict[str, Any]:
    """A route's `openapi_extra`. Definitions are written in place, where the document's references cannot reach.

    /docs opens on the first kind of content, and sends `example` as it stands.
    """
    schema = model.model_json_schema()
    content = {"application/json": {"schema": _inlined(schema, schema.pop("$defs", {})), "example": example}}
    return {"requestBody": {"required": True, "content": other_content | content}}


def _inlined(node: Any, definitions: dict[str, Any]) -> Any:
    if isinstance(node, list):
        return [_inlined(item, definitions) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        return _inlined(definitions[node["$ref"].rpartition("/")[2]], definitions)
    return {key: _inlined(value, definitions) for key, value in node.items()}


class _FormInMemory(MultiPartParser):
    # The gate has bounded the body, and the temp folder may be full or gone.
    spool_max_size = MAX_IMAGE_BODY_BYTES


async def _read_form(request: Request, max_files: int) -> dict[str, Any]:
    limits = {"max_files": max_files, "max_fields": 2 * MAX_LABELS, "max_part_size": MAX_IMAGE_BODY_BYTES}
    try:
        form = await _FormInMemory(request.headers, request.stream(), **limits).parse()
    except MultiPartException as error:
        is_too_long = max_files > 1 and error.message.startswith("Too many files")
        raise HTTPException(413 if is_too_long else 400, error.message) from None
    try:
        return _single_values((name, _content(value)) for name, value in form.multi_items())
    finally:
        await form.close()


def _content(value: UploadFile | str) -> bytes | str:
    return value.file.read() if isinstance(value, UploadFile) else value


def _single_values(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A repeated field becomes a list. An empty one, as a browser's form sends, is left out."""
    values: dict[str, list[Any]] = {}
    for name, value in pairs:
        if value != "":
            values.setdefault(name, []).append(value)
    return {name: each[0] if len(each) == 1 else each for name, each in values.items()}
