"""`/v1/feedback`, `/v1/groups` and `/ui`."""

import base64
import hashlib
import json
import re
from collections.abc import Callable
from importlib.resources import files
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, JSONResponse

from unskew.errors import UnskewError
from unskew_service.api.errors import documented
from unskew_service.monitoring.database import StoreError
from unskew_service.monitoring.entries import label_all
from unskew_service.monitoring.monitor import Monitor
from unskew_service.monitoring.settings import MAX_DAYS

MAX_FEEDBACK_ITEMS = 10_000
_HTTP_STATUS = {"unknown_id": 404, "unknown_label": 422, "invalid": 422}
_ITEM_SCHEMA = {
    "type": "object",
    "required": ["id"],
    "properties": {
        "id": {"type": ["string", "integer"]},
        "label": {"type": ["string", "integer"]},
        "none_of_these": {"type": "boolean", "description": "True, in place of a label, for an image of no class."},
        "attribute": {"type": ["string", "integer", "null"]},
    },
}
_FEEDBACK_SCHEMA = {"oneOf": [_ITEM_SCHEMA, {"type": "array", "items": _ITEM_SCHEMA, "maxItems": MAX_FEEDBACK_ITEMS}]}
_FEEDBACK_BODY = {"requestBody": {"required": True, "content": {"application/json": {"schema": _FEEDBACK_SCHEMA}}}}


def monitoring_router(get_monitor: Callable[..., Any]) -> APIRouter:
    """`get_monitor` is a FastAPI dependency that gives the worker's `Monitor`."""
    router = APIRouter(tags=["monitoring"])
    page, page_headers = _page()

    @router.post("/v1/feedback", openapi_extra=_FEEDBACK_BODY, responses=documented(400, 401, 404, 413, 422, 503))
    async def feedback(request: Request, monitor: Annotated[Monitor, Depends(get_monitor)]) -> JSONResponse:
        """Give the true label of one prediction, or of a list of them."""
        # Parsed here, so that one bad item fails alone and the content type does not matter.
        return await run_in_threadpool(_take_feedback, monitor, await request.body())

    @router.get("/v1/groups", responses=documented(401, 404, 422, 503))
    def groups(
        monitor: Annotated[Monitor, Depends(get_monitor)],
        model: Annotated[str | None, Query(description="Another model in the log than the served one.")] = None,
        days: Annotated[float | None, Query(gt=0, le=MAX_DAYS, description="Another window.")] = None,
    ) -> JSONResponse:
        """Accuracy per group, over the predictions that have feedback."""
        try:
            return JSONResponse(monitor.report(model or None, days).to_dict())
        except StoreError as error:
            raise _store_down() from error
        except UnskewError as error:
            raise HTTPException(404, str(error)) from error

    @router.get("/ui", include_in_schema=False)
    async def ui() -> HTMLResponse:
        return HTMLResponse(page, headers=page_headers)

    return router


def _take_feedback(monitor: Monitor, body: bytes) -> JSONResponse:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, 'the body is not JSON; send {"id": "...", "label": "..."} or a list') from error
    items = document if isinstance(document, list) else [document]
    if len(items) > MAX_FEEDBACK_ITEMS:
        raise HTTPException(413, f"a list may have at most {MAX_FEEDBACK_ITEMS:,} items; send it in parts")
    try:
        outcomes = label_all(items, monitor.label)
    except StoreError as error:
        raise _store_down() from error
    if isinstance(document, list):
        return JSONResponse([outcome.to_dict() for outcome in outcomes])
    return JSONResponse(outcomes[0].to_dict(), _HTTP_STATUS.get(outcomes[0].status, 200))


def _store_down() -> HTTPException:
    # The cause names hosts and paths, so it goes to the server's log and not to the caller.
    return HTTPException(503, "the prediction log is unavailable; try again later", {"Retry-After": "5"})


def _page() -> tuple[str, dict[str, str]]:
    """The page as one document, so that it loads without the API key, and a policy that lets only its script run."""
    html, style, script = (
        (files(__package__) / "ui" / f"page.{suffix}").read_text(encoding="utf-8") for suffix in ("html", "css", "js")
    )
    parts = {"style": style, "script": script}
    page = re.sub(r"<(style|script)></\1>", lambda tag: f"<{tag[1]}>{parts[tag[1]]}</{tag[1]}>", html)
    allowed = [
        f"{name}-src 'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
        for name, text in parts.items()
    ]
    policy = ["default-src 'none'", "connect-src 'self'", "img-src blob: data:", "frame-ancestors 'none'", *allowed]
    return page, {"Content-Security-Policy": "; ".join(policy)}
