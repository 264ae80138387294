"""Hugging Face's zero-shot image classification format, as each of its clients has sent it."""

from typing import Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, field_validator

from unskew.errors import UnskewError
from unskew.labels import MAX_SENTENCE_LENGTH, HeadName
from unskew.output import Decision
from unskew.version import __version__
from unskew_service.api.bodies import Labels, json_body, merged, read_fields, refuse_stray_query, validated
from unskew_service.api.classification import TaskQuery, answer_image, logged_reply
from unskew_service.api.context import TASK_MEANING, ServiceContext, TaskName
from unskew_service.api.errors import documented
from unskew_service.api.native import describe_model
from unskew_service.api.schemas import GREY_PIXEL, Image

_SPELLINGS = {"image": "inputs", "candidateLabels": "candidate_labels", "hypothesisTemplate": "hypothesis_template"}
_SECTIONS = ("inputs", "parameters", "options")
# What clients tell Hugging Face's own servers about routing and waiting. None of it bears on the answer.
_FOR_THE_HUB = ("model", "wait_for_model", "dont_load_model", "retry_on_error", "use_cache", "use_gpu", "signal")


class Parameters(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    candidate_labels: Labels | None = Field(default=None, description="By default, the bundle's classes.")
    hypothesis_template: str | None = Field(
        default=None, max_length=MAX_SENTENCE_LENGTH, description="Words labels that are not the bundle's classes."
    )
    task: str | None = Field(default=None, description=TASK_MEANING)
    top_k: PositiveInt | None = Field(default=None, description="How many of the best labels to return.")
    function_to_apply: Literal["softmax"] | None = None
    multi_label: bool = Field(default=False, description="Only false.")

    @field_validator("hypothesis_template")
    @classmethod
    def _one_slot(cls, template: str | None) -> str | None:
        if template is not None and template.count("{}") != 1:
            raise ValueError("it must hold {} once, where the label goes")
        return template

    @field_validator("multi_label")
    @classmethod
    def _one_label(cls, multi_label: bool) -> bool:
        if multi_label:
            raise ValueError("the scores are of one label among the candidates, and sum to 1")
        return multi_label


class ZeroShotRequest(BaseModel):
    inputs: Image = Field(description="The image in base64.")
    parameters: Parameters = Parameters()


def _from_any_client(body: dict[str, Any]) -> ZeroShotRequest:
    """Clients differ in where they put the image and the parameters, so each counts wherever it stands."""
    pairs: list[tuple[str, Any]] = []
    for name, value in body.items():
        if name in _SECTIONS and isinstance(value, dict):
            pairs += value.items()
        elif name in ("parameters", "options") and value:
            raise UnskewError(f"{name}: expected a JSON object; in a form or a query, give each as a field of its own")
        elif name not in ("parameters", "options"):
            pairs.append((name, value))
    given = ((name, value) for name, value in pairs if value is not None and name not in _FOR_THE_HUB)
    fields = merged((_SPELLINGS.get(name, name), value) for name, value in given)
    image = fields.pop("inputs", None)
    return validated(ZeroShotRequest, {"inputs": image, "parameters": validated(Parameters, fields)})


class LabelScore(BaseModel):
    label: str
    score: float
    decision: Decision
    candidates: list[str]
    id: str
    model: str
    head: HeadName
    validated: bool | None = None


def huggingface_routes(context: ServiceContext) -> APIRouter:
    router = APIRouter(tags=["Hugging Face"])

    @router.post(
        "/",
        response_model=list[LabelScore],
        responses=documented(400, 401, 404, 413, 429),
        openapi_extra=json_body(ZeroShotRequest, {"inputs": GREY_PIXEL}),
    )
    async def zero_shot_image_classification(request: Request) -> Response:
        """Every label's probability, best first."""
        asked = _from_any_client(await read_fields(request, "inputs"))
        parameters, served = asked.parameters, context.task(asked.parameters.task)
        chosen = await served.labels.choose(parameters.candidate_labels, template=parameters.hypothesis_template)
        query = TaskQuery(served, chosen)
        async with context.fetcher.content(asked.inputs) as image:
            reply = await logged_reply(query, await answer_image(image, [query]))
        ranked = sorted(reply.pop("scores").items(), key=lambda pair: -pair[1])
        return JSONResponse([reply | {"label": label, "score": score} for label, score in ranked[: parameters.top_k]])

    @router.get("/health", responses=documented(503))
    async def health() -> dict[str, str]:
        """As /readyz, under the name that `InferenceClient.health_check` calls."""
        if not await context.is_healthy():
            raise HTTPException(503, "the model is not answering")
        return {"status": "ok"}

    @router.get("/info", dependencies=[Depends(refuse_stray_query)], responses=documented(401, 404))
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
