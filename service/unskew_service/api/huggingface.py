"""Hugging Face's zero-shot image classification format, as each of its clients has sent it."""

from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from unskew import __version__
from unskew.decision import Decision
from unskew_service.api.answering import Question, logged_reply, look_at
from unskew_service.api.bodies import Labels, json_body, read_fields, validated
from unskew_service.api.context import TASK_MEANING, Context, TaskName
from unskew_service.api.errors import documented
from unskew_service.api.native import describe_model
from unskew_service.api.schemas import GREY_PIXEL, Image
from unskew_service.inference.labels import HeadName
from unskew_service.limits import MAX_SENTENCE_LENGTH


class Parameters(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    candidate_labels: Labels | None = Field(default=None, description="By default, the bundle's classes.")
    hypothesis_template: str | None = Field(
        default=None, max_length=MAX_SENTENCE_LENGTH, description="Words labels that are not the bundle's classes."
    )
    task: str | None = Field(default=None, description=TASK_MEANING)

    @field_validator("hypothesis_template")
    @classmethod
    def _one_slot(cls, template: str | None) -> str | None:
        if template is not None and template.count("{}") != 1:
            raise ValueError("it must hold {} once, where the label goes")
        return template


class ZeroShotRequest(BaseModel):
    inputs: Image = Field(description="The image in base64.")
    parameters: Parameters = Parameters()

    @model_validator(mode="before")
    @classmethod
    def _from_any_client(cls, body: dict[str, Any]) -> dict[str, Any]:
        """huggingface_hub up to 0.25 sends `image`; 0.26 and huggingface.js nest it in `inputs`."""
        inputs, parameters = body.get("inputs", body.get("image")), body.get("parameters") or {}
        if isinstance(inputs, dict):
            if "candidateLabels" in inputs and isinstance(parameters, dict):
                parameters = {"candidate_labels": inputs["candidateLabels"]} | parameters
            inputs = inputs.get("image")
        return {"inputs": inputs, "parameters": parameters}


class LabelScore(BaseModel):
    label: str
    score: float
    decision: Decision
    candidates: list[str]
    id: str
    model: str
    head: HeadName
    validated: bool | None = None


def huggingface_routes(context: Context) -> APIRouter:
    router = APIRouter(tags=["Hugging Face"])

    @router.post(
        "/",
        response_model=list[LabelScore],
        responses=documented(400, 401, 404, 413, 429),
        openapi_extra=json_body(ZeroShotRequest, {"inputs": GREY_PIXEL}),
    )
    async def zero_shot_image_classification(request: Request, task: TaskName = None) -> Response:
        """Every label's probability, best first."""
        asked = validated(ZeroShotRequest, await read_fields(request, "inputs"))
        parameters, served = asked.parameters, context.task(asked.parameters.task or task)
        chosen = await served.heads.choose(parameters.candidate_labels, template=parameters.hypothesis_template)
        question = Question(served, chosen)
        async with context.fetcher.content(asked.inputs) as image:
            reply = await logged_reply(question, await look_at(image, [question]))
        ranked = sorted(reply.pop("scores").items(), key=lambda pair: -pair[1])
        return JSONResponse([reply | {"label": label, "score": score} for label, score in ranked])

    @router.get("/health", responses=documented(503))
    async def health() -> dict[str, str]:
        """As /readyz, under the name that `InferenceClient.health_check` calls."""
        if not await context.is_healthy():
            raise HTTPException(503, "the model is not answering")
        return {"status": "ok"}

    @router.get("/info", responses=documented(401, 404))
    async def info(task: TaskName = None) -> dict[str, str]:
        """What `InferenceClient.get_endpoint_info` returns."""
        model = describe_model(context, context.task(task))
        return {
            "model_id": model["task"]["name"],
            "model_sha": model["id"],
            "model_dtype": model["precision"],
            "model_device_type": model["device"],
            "model_pipeline_tag": "zero-shot-image-classification",
            "version": __version__,
        }

    return router
