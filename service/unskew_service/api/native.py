"""The service's own routes: classify, explain and model."""

import asyncio
import uuid
from collections.abc import Sequence
from functools import partial
from typing import Any
from urllib.parse import quote

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import JSONResponse

from unskew.errors import UnskewError
from unskew_service.api.bodies import read_fields, refuse_stray_query, validated
from unskew_service.api.classification import (
    AnsweredImage,
    Reply,
    TaskQuery,
    answer_image,
    logged_replies,
    logged_reply,
    map_bounded,
    reply_fields,
    sha256_of,
)
from unskew_service.api.context import ServedTask, ServiceContext, TaskName
from unskew_service.api.errors import documented, printable
from unskew_service.api.schemas import (
    BatchRequest,
    BatchResults,
    ByTask,
    Classified,
    ClassifyRequest,
    Explained,
    ExplainRequest,
    Options,
    image_request,
    one_image,
)
from unskew_service.limits import MAX_BATCH_IMAGES

_REFUSALS = documented(400, 401, 404, 409, 413, 422, 429)


def native_routes(context: ServiceContext) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["unskew"])

    async def queries_of(asked: Options) -> list[TaskQuery]:
        names: Sequence[str | None] = asked.task if isinstance(asked.task, list) else [asked.task]
        tasks = {task.name: task for task in map(context.task, names)}
        return [await TaskQuery.of(task, asked.labels, with_plain=asked.plain) for task in tasks.values()]

    @router.post(
        "/classify",
        response_model=Classified | ByTask,
        responses=_REFUSALS,
        openapi_extra=image_request(ClassifyRequest),
    )
    async def classify(request: Request) -> Response:
        """Classify one image, for one task or for several."""
        asked = validated(ClassifyRequest, await read_fields(request, "image"))
        queries = await queries_of(asked)
        async with context.fetcher.content(asked.image) as image:
            answered = await answer_image(image, queries, asked.id, asked.attribute)
        (reply,) = await _replies(asked, queries, [answered])
        if isinstance(reply, UnskewError):
            raise reply
        return JSONResponse(reply)

    @router.post(
        "/classify/batch", response_model=BatchResults, responses=_REFUSALS, openapi_extra=image_request(BatchRequest)
    )
    async def classify_batch(request: Request) -> Response:
        """Classify a list of images. The results are in its order, and a bad image fails alone."""
        asked = validated(BatchRequest, await read_fields(request, "image", MAX_BATCH_IMAGES))
        queries = await queries_of(asked)

        async def answer(item: tuple[Any, str | None, str | None]) -> AnsweredImage:
            async with context.fetcher.content(one_image(item[0])) as image:
                return await answer_image(image, queries, *item[1:])

        answered = await map_bounded(queries[0].task.runner, answer, asked.items())
        replies = iter(await _replies(asked, queries, [each for each in answered if isinstance(each, AnsweredImage)]))
        results = [next(replies) if isinstance(each, AnsweredImage) else each for each in answered]
        shown = [{"error": printable(str(each))} if isinstance(each, UnskewError) else each for each in results]
        return JSONResponse({"results": shown})

    @router.post(
        "/explain",
        response_model=Explained,
        responses=_REFUSALS | {200: {"content": {"image/png": {}}}},
        openapi_extra=image_request(ExplainRequest),
    )
    async def explain(request: Request) -> Response:
        """Classify one image and map what speaks for the answer. With `Accept: image/png`, paint the map over it."""
        asked = validated(ExplainRequest, await read_fields(request, "image"))
        task = context.task(asked.task)
        chosen = await task.labels.choose(asked.labels, plain=asked.plain)
        target = chosen.find(asked.target, task.bundle) if asked.target else None
        paint = _prefers_png(request.headers.get("accept", ""))
        async with context.fetcher.content(asked.image) as image:
            read = partial(task.labels.read, chosen)
            explained = await task.runner.explain(image, task.predictor, read, target, paint=paint)
            explanation, prediction_id = explained.explanation, asked.id or uuid.uuid4().hex
            if not asked.plain:
                query = TaskQuery(task, chosen)
                answered = AnsweredImage(
                    {query: explanation.answer}, await sha256_of(image), prediction_id, asked.attribute
                )
                await logged_reply(query, answered)
        # Never the logged answer to a repeated id: the map is this model's.
        reply = reply_fields(prediction_id, task.bundle.id, chosen, explanation.answer.by(explained.reading.output))
        if explained.png is not None:
            headers = {f"X-Unskew-{name.title()}": quote(reply[name]) for name in ("id", "label", "decision", "model")}
            return Response(explained.png, media_type="image/png", headers=headers)
        where = {"heatmap": explanation.heatmap.tolist(), "box": explained.box}
        if prompts := explained.reading.prompts(explanation.answer.embedding):
            reply["prompts"] = prompts
        return JSONResponse(reply | {"target": chosen.spellings[explanation.target]} | where)

    @router.get("/model", dependencies=[Depends(refuse_stray_query)], responses=documented(401, 404))
    async def model(task: TaskName = None) -> dict[str, Any]:
        """The bundle's manifest, its classes and keywords, the device and precision in use, and the served tasks."""
        return describe_model(context, context.task(task))

    return router


async def _replies(asked: Options, queries: list[TaskQuery], images: list[AnsweredImage]) -> list[Reply | UnskewError]:
    """For each image, its one answer, or all of them by name if a list of tasks was asked for."""
    if not isinstance(asked.task, list):
        return await logged_replies(queries[0], images)
    by_task = await asyncio.gather(*(logged_replies(query, images) for query in queries))
    names = [query.task.name for query in queries]
    return [
        next((each for each in replies if isinstance(each, UnskewError)), None)
        or {"tasks": dict(zip(names, replies, strict=True))}
        for replies in zip(*by_task, strict=True)
    ]


def describe_model(context: ServiceContext, task: ServedTask) -> dict[str, Any]:
    bundle, encoder = task.bundle, task.predictor.image_encoder
    return bundle.manifest.model_dump(mode="json", exclude={"slim"}) | {
        "model": bundle.id,
        "classes": list(bundle.task.labels),
        "device": encoder.device,
        "precision": encoder.precision,
        "runtime": encoder.runtime,
        "fast": task.predictor.is_fast,
        "workers": context.settings.workers,
        "cores_per_worker": encoder.cores,
        "tasks": [each.name for each in context.tasks],
    }


def _prefers_png(accept: str) -> bool:
    """Whichever of the two is named first."""
    kinds = (entry.partition(";")[0].strip().lower() for entry in accept.split(","))
    return next((kind for kind in kinds if kind in ("image/png", "application/json")), None) == "image/png"
