"""OpenAI's embeddings format, with infinity's `modality` for images."""

import base64
from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal, get_args

import numpy as np
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import JSONResponse
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from unskew.errors import UnskewError, quoted
from unskew.support.arrays import Array, unit
from unskew_service.api.bodies import (
    json_body,
    not_blank,
    parse_json,
    read_body,
    refuse_stray_query,
    validated,
    with_query,
)
from unskew_service.api.classification import map_bounded
from unskew_service.api.context import TASK_MEANING, ServedTask, ServiceContext, TaskName
from unskew_service.api.errors import OpenAIError, documented
from unskew_service.api.fetcher import is_data_uri, is_url
from unskew_service.limits import MAX_EMBEDDING_INPUTS

ModelName = Literal["raw", "projected"]
Inputs = Annotated[
    list[Annotated[str, AfterValidator(not_blank)]],
    Field(min_length=1, max_length=MAX_EMBEDDING_INPUTS),
    BeforeValidator(lambda sent: [sent] if isinstance(sent, str) else sent, json_schema_input_type=str | list[str]),
]


class EmbeddingsRequest(BaseModel, extra="forbid"):
    model: ModelName = Field(description="`raw` is the encoder's own space, and `projected` the main head's.")
    input: Inputs = Field(description="Sentences, or images as data: URIs, base64 or URLs on an allowed host.")
    modality: Literal["text", "image"] = "text"
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = Field(default=None, description="Only the encoder's own number.")
    task: str | None = Field(default=None, description=TASK_MEANING)
    user: str | None = Field(default=None, description="OpenAI's name for an end user. It is not kept.")


class Embedding(BaseModel):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str


class Embeddings(BaseModel):
    object: Literal["list"]
    model: ModelName
    data: list[Embedding]
    usage: dict[str, int]


def embedding_routes(context: ServiceContext) -> APIRouter:
    router = APIRouter(tags=["OpenAI"])

    @router.post(
        "/v1/embeddings",
        response_model=Embeddings,
        responses=documented(400, 401, 404, 413, 429, model=OpenAIError),
        openapi_extra=json_body(EmbeddingsRequest, {"model": "raw", "input": ["a photo of a cat"]}),
    )
    async def embeddings(request: Request) -> Response:
        """A unit vector for each sentence or image."""
        asked = validated(EmbeddingsRequest, with_query(request, parse_json(await read_body(request))))
        served = context.task(asked.task)
        manifest, (image_matrix, text_matrix) = served.bundle.manifest, served.bundle.projection
        if asked.dimensions not in (None, manifest.encoder.dimension):
            raise UnskewError(f"dimensions: this encoder gives {manifest.encoder.dimension}, and cannot give fewer")
        if asked.modality == "image":
            vectors, matrix = await _embed_images(context, served, asked.input), image_matrix
        else:
            vectors, matrix = await _embed_text(served, asked), text_matrix
        if asked.model == "projected" and matrix is not None:
            vectors = vectors @ matrix.T
        data = [
            {"object": "embedding", "index": index, "embedding": _encoded(vector, asked.encoding_format)}
            for index, vector in enumerate(unit(vectors).astype("<f4"))
        ]
        usage = {"prompt_tokens": 0, "total_tokens": 0}
        return JSONResponse({"object": "list", "model": asked.model, "data": data, "usage": usage})

    def listing(task: str | None) -> dict[str, dict[str, Any]]:
        created = int(datetime.fromisoformat(context.task(task).bundle.manifest.created).timestamp())
        common = {"owned_by": "unskew", "object": "model", "created": created}
        return {name: {"id": name} | common for name in get_args(ModelName)}

    get = partial(
        router.get, dependencies=[Depends(refuse_stray_query)], responses=documented(400, 401, 404, model=OpenAIError)
    )

    @get("/v1/models")
    async def models(task: TaskName = None) -> dict[str, Any]:
        """The names that /v1/embeddings takes."""
        return {"object": "list", "data": list(listing(task).values())}

    @get("/v1/models/raw")
    @get("/v1/models/projected")
    async def one_model(request: Request, task: TaskName = None) -> dict[str, Any]:
        """One entry of /v1/models."""
        return listing(task)[request.url.path.rpartition("/")[2]]

    return router


async def _embed_text(task: ServedTask, asked: EmbeddingsRequest) -> Array:
    for index, text in enumerate(asked.input):
        if is_data_uri(text) or (is_url(text) and "modality" not in asked.model_fields_set):
            raise UnskewError(f'input {index} is a URI, not a sentence; to embed the image, send "modality": "image"')
    names = [f"input {index}, {quoted(text)}," for index, text in enumerate(asked.input)]
    return await task.sentences.embed(asked.input, names)


async def _embed_images(context: ServiceContext, task: ServedTask, images: list[str]) -> Array:
    async def embed(sent: str) -> Array:
        async with context.fetcher.content(sent) as image:
            return (await task.runner.answer(image, [task.predictor], exact=True))[0].embedding

    vectors: list[Array] = []
    for result in await map_bounded(task.runner, embed, images, all_or_none=True):
        if isinstance(result, UnskewError):
            raise type(result)(f"input {len(vectors)}: {result}")
        vectors.append(result)
    return np.stack(vectors)


def _encoded(vector: Array, encoding: str | None) -> list[float] | str:
    return base64.b64encode(vector.tobytes()).decode() if encoding == "base64" else vector.tolist()
