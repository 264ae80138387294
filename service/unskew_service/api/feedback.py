"""`/v1/feedback` and `/v1/groups`."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from unskew.errors import UnskewError, shortened
from unskew.evaluation.metrics import Group
from unskew_service.api.bodies import refuse_stray_query
from unskew_service.api.context import ServiceContext, TaskName
from unskew_service.api.errors import documented, printable
from unskew_service.monitoring.database import StoreError
from unskew_service.monitoring.entries import MAX_ID_LENGTH, Feedback, FeedbackOutcome, label_all
from unskew_service.monitoring.reports import Decisions, Mix
from unskew_service.settings import MAX_DAYS

MAX_FEEDBACK_ITEMS = 10_000
_HTTP_STATUS = {"unknown_id": 404, "unknown_label": 422, "invalid": 422}
_ITEM_SCHEMA = {
    "type": "object",
    "required": ["id"],
    "properties": {
        "id": {"type": ["string", "integer"]},
        "label": {"type": ["string", "integer"]},
        "none_of_these": {"type": "boolean", "description": "True, in place of a label, for an image of no class."},
        "withdraw": {"type": "boolean", "description": "True, with only the id, to take earlier feedback back."},
        "keep_existing": {"type": "boolean", "description": "True to leave a label that the log has already."},
        "attribute": {"type": ["string", "integer", "null"]},
    },
}
_FEEDBACK_SCHEMA = {"oneOf": [_ITEM_SCHEMA, {"type": "array", "items": _ITEM_SCHEMA, "maxItems": MAX_FEEDBACK_ITEMS}]}
_FEEDBACK_CONTENT = {"schema": _FEEDBACK_SCHEMA, "example": [{"id": "a prediction's id", "label": "its true class"}]}
_FEEDBACK_BODY = {"requestBody": {"required": True, "content": {"application/json": _FEEDBACK_CONTENT}}}


class Accuracies(BaseModel):
    accuracy: float | None
    worst_group: Group | None
    groups: list[Group]
    gap: float | None
    plain: "Accuracies | None" = Field(default=None, description="Of plain zero-shot, on the same predictions.")


class LiveFigures(Accuracies):
    task: str | None
    model: str
    window_days: float
    min_group_size: int
    predictions: int
    labels: int
    coverage: float | None
    attribute_source: str
    inferred: bool
    by_source: dict[str, Accuracies]
    mix: dict[str, Mix]
    decisions: Decisions


def monitoring_routes(context: ServiceContext) -> APIRouter:
    router = APIRouter(tags=["monitoring"], dependencies=[Depends(refuse_stray_query)])

    @router.post(
        "/v1/feedback",
        response_model=FeedbackOutcome | list[FeedbackOutcome],
        openapi_extra=_FEEDBACK_BODY,
        responses=documented(400, 401, 404, 413, 422, 503),
    )
    async def feedback(request: Request, task: TaskName = None) -> JSONResponse:
        """Give the true label of one prediction, or of a list of them."""
        label = partial(context.task(task).monitor.label, only=True) if task else partial(_label_anywhere, context)
        # Parsed here, so that one bad item fails alone and the content type does not matter.
        return await run_in_threadpool(_take_feedback, label, await request.body())

    @router.get("/v1/groups", response_model=LiveFigures, responses=documented(401, 404, 422, 503))
    def groups(
        task: TaskName = None,
        model: Annotated[str | None, Query(description="Another model in the log than the served one.")] = None,
        days: Annotated[float | None, Query(gt=0, le=MAX_DAYS, description="Another window.")] = None,
    ) -> JSONResponse:
        """Accuracy per group, over the predictions that have feedback."""
        try:
            return JSONResponse(context.task(task).monitor.report(model or None, days).to_dict())
        except StoreError as error:
            raise store_down() from error
        except UnskewError as error:
            raise HTTPException(404, str(error)) from error

    return router


def _label_anywhere(context: ServiceContext, items: Sequence[Feedback]) -> list[FeedbackOutcome]:
    """An id that the default task does not know may be another's, in a store of its own."""
    monitors = [task.monitor for task in context.tasks]
    outcomes, asked = monitors[0].label(items), {monitors[0].writer}
    for monitor in monitors:
        unknown = [index for index, outcome in enumerate(outcomes) if outcome.status == "unknown_id"]
        if unknown and monitor.writer not in asked:
            asked.add(monitor.writer)
            for index, outcome in zip(unknown, monitor.label([items[index] for index in unknown]), strict=True):
                outcomes[index] = outcome
    return outcomes


def _take_feedback(label: Callable[[Sequence[Feedback]], list[FeedbackOutcome]], body: bytes) -> JSONResponse:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, 'the body is not JSON; send {"id": "...", "label": "..."} or a list') from error
    items = document if isinstance(document, list) else [document]
    if len(items) > MAX_FEEDBACK_ITEMS:
        raise HTTPException(413, f"a list may have at most {MAX_FEEDBACK_ITEMS:,} items; send it in parts")
    try:
        outcomes = label_all(items, label)
    except StoreError as error:
        raise store_down() from error
    if isinstance(document, list):
        return JSONResponse([outcome.to_dict() for outcome in outcomes])
    (outcome,) = outcomes
    if outcome.error:
        # The longest id and the longest message would pass 2 kB together.
        outcome = replace(
            outcome, id=outcome.id and shortened(outcome.id, MAX_ID_LENGTH), error=printable(outcome.error, 400)
        )
    return JSONResponse(outcome.to_dict(), _HTTP_STATUS.get(outcome.status, 200))


def store_down() -> HTTPException:
    # The cause names hosts and paths, so it goes to the server's log and not to the caller.
    return HTTPException(503, "the prediction log is unavailable; try again later", {"Retry-After": "5"})
