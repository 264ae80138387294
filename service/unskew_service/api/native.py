"""The service's own routes: classify, explain and model."""

import uuid
from typing import Any
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from unskew_service.api.bodies import read_fields, validated
from unskew_service.api.context import Context, reply_fields
from unskew_service.api.errors import documented
from unskew_service.api.schemas import Classified, ClassifyRequest, Explained, ExplainRequest, image_request

_REFUSALS = documented(400, 401, 409, 413, 422, 429)


def native_routes(context: Context) -> APIRouter:
    router, worker = APIRouter(prefix="/v1", tags=["unskew"]), context.worker

    @router.post(
        "/classify", response_model=Classified, responses=_REFUSALS, openapi_extra=image_request(ClassifyRequest)
    )
    async def classify(request: Request) -> Response:
        """Classify one image."""
        asked = validated(ClassifyRequest, await read_fields(request, "image"))
        chosen = await worker.heads.choose(asked.labels)
        plain = await worker.heads.choose(asked.labels, plain=True) if asked.plain else None
        async with context.fetcher.content(asked.image) as image:
            answer = await context.answer(image, chosen, with_plain=asked.plain)
            reply = await context.log(answer, image, chosen, asked.id, asked.attribute)
        return JSONResponse(reply | {"plain": plain.as_sent(plain.predict(answer)).to_dict()} if plain else reply)

    @router.post(
        "/explain",
        response_model=Explained,
        responses=_REFUSALS | {200: {"content": {"image/png": {}}}},
        openapi_extra=image_request(ExplainRequest),
    )
    async def explain(request: Request) -> Response:
        """Classify one image and map what speaks for the answer. With `Accept: image/png`, paint the map over it."""
        asked = validated(ExplainRequest, await read_fields(request, "image"))
        chosen = await worker.heads.choose(asked.labels, plain=asked.plain)
        target = worker.heads.find(chosen, asked.target) if asked.target else None
        paint = _prefers_png(request.headers.get("accept", ""))
        async with context.fetcher.content(asked.image) as image:
            explained = await worker.explain(image, chosen.head, target, paint=paint)
            explanation, prediction_id = explained.explanation, asked.id or uuid.uuid4().hex
            if not asked.plain:
                await context.log(explanation.answer, image, chosen, prediction_id, asked.attribute)
        # Never the logged answer to a repeated id: the map is this model's.
        reply = reply_fields(prediction_id, worker.bundle.id, chosen, chosen.predict(explanation.answer))
        if explained.png is not None:
            headers = {f"X-Unskew-{name.title()}": quote(reply[name]) for name in ("id", "label", "decision", "model")}
            return Response(explained.png, media_type="image/png", headers=headers)
        where = {"heatmap": explanation.heatmap.tolist(), "box": explained.box}
        return JSONResponse(reply | {"target": chosen.spellings[explanation.target]} | where)

    @router.get("/model", responses=documented(401))
    async def model() -> dict[str, Any]:
        """The bundle's manifest, its classes and keywords, and the device and precision in use."""
        return describe_model(context)

    return router


def describe_model(context: Context) -> dict[str, Any]:
    bundle, encoder = context.worker.bundle, context.worker.predictor.image_encoder
    return bundle.manifest.model_dump(mode="json") | {
        "model": bundle.id,
        "classes": list(bundle.task.labels),
        "device": encoder.device,
        "precision": encoder.precision,
        "fast": context.worker.predictor.preview is not None,
        "workers": context.settings.workers,
        "cores_per_worker": encoder.cores,
    }


def _prefers_png(accept: str) -> bool:
    """Whichever of the two is named first."""
    kinds = (entry.partition(";")[0].strip().lower() for entry in accept.split(","))
    return next((kind for kind in kinds if kind in ("image/png", "application/json")), None) == "image/png"
