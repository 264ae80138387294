"""The requests and replies of the /v1 image routes."""

from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator

from unskew.errors import TooLargeError, UnskewError
from unskew.labels import HeadName
from unskew.output import Decision
from unskew_service.api.bodies import Labels, as_json_list, json_body
from unskew_service.api.context import TASK_MEANING
from unskew_service.api.errors import Error
from unskew_service.limits import MAX_BATCH_IMAGES
from unskew_service.monitoring.entries import checked_attribute, checked_id

# A PNG in base64, for examples that can be sent.
GREY_PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg=="


def one_image(image: Any) -> bytes | str:
    if not isinstance(image, bytes | str):
        raise UnskewError("expected one image, as a file or a base64 string")
    return image


Image = Annotated[bytes | str, PlainValidator(one_image, json_schema_input_type=str)]
Id = Annotated[str | None, PlainValidator(checked_id, json_schema_input_type=str | None)]
Attribute = Annotated[str | None, PlainValidator(checked_attribute, json_schema_input_type=str | None)]


def _as_list(sent: Any) -> Any:
    return sent if isinstance(sent, list) else [sent]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    task: Annotated[str | Annotated[list[str], Field(min_length=1)] | None, BeforeValidator(as_json_list)] = Field(
        default=None, description=f"{TASK_MEANING} Several give an answer for each."
    )
    labels: Labels | None = Field(default=None, description="Labels to choose among, if not the bundle's classes.")
    plain: bool = Field(default=False, description="Add the answer of plain zero-shot.")


class ClassifyRequest(Options):
    image: Image = Field(description="Base64, a data: URI, or a URL on an allowed host.")
    id: Id = Field(default=None, description="Your id for the prediction, to quote in feedback.")
    attribute: Attribute = Field(default=None, description="The image's attribute, if you know it.")


class ExplainRequest(ClassifyRequest):
    task: str | None = Field(default=None, description=TASK_MEANING)
    plain: bool = Field(default=False, description="Answer with plain zero-shot, and explain that.")
    target: str | None = Field(default=None, description="The class to explain, if not the predicted one.")


class BatchRequest(Options):
    images: Annotated[list[Any], BeforeValidator(_as_list, json_schema_input_type=list[str])] = Field(
        validation_alias=AliasChoices("images", "image"), description=f"At most {MAX_BATCH_IMAGES}, each as `image`."
    )
    id: Annotated[list[Id], BeforeValidator(_as_list)] | None = Field(default=None, description="One for each image.")
    attribute: Annotated[list[Attribute], BeforeValidator(_as_list)] | None = Field(
        default=None, description="One for each image."
    )

    def items(self) -> list[tuple[Any, str | None, str | None]]:
        """Each image with its id and attribute."""
        count = len(self.images)
        if count > MAX_BATCH_IMAGES:
            raise TooLargeError(f"a list may have at most {MAX_BATCH_IMAGES} images; send it in parts")
        for name, values in (("id", self.id), ("attribute", self.attribute)):
            if values is not None and len(values) != count:
                raise UnskewError(f"{name}: there are {len(values)} for {count} images; give one for each, or none")
        return list(zip(self.images, self.id or [None] * count, self.attribute or [None] * count, strict=True))


class Scores(BaseModel):
    label: str
    scores: dict[str, float]
    decision: Decision = Field(description="Hand the image to a person unless this is `accept`.")
    candidates: list[str] = Field(description="For `unsure`, the classes still in question, likeliest first.")


class Classified(Scores):
    id: str
    model: str = Field(description="The bundle's id.")
    head: HeadName = Field(description="What scored the labels.")
    validated: bool | None = Field(default=None, description="False where the labels are not the bundle's classes.")
    plain: Scores | None = None


class ByTask(BaseModel):
    tasks: dict[str, Classified]


class BatchResults(BaseModel):
    results: list[Classified | ByTask | Error]


class Explained(Classified):
    target: str
    heatmap: list[list[float]] = Field(description="Rows of values from 0 to 1.")
    box: list[int] = Field(description="Left, top, right and bottom of what the heatmap covers, in upright pixels.")
    prompts: dict[str, str] | None = Field(
        default=None, description="For other labels than the classes, the sentence of each that suits the image best."
    )


def image_request(model: type[Options]) -> dict[str, Any]:
    """The `openapi_extra` of a route that takes its images in a form or in JSON, or one as the raw body."""
    file, schema, is_list = {"type": "string", "format": "binary"}, model.model_json_schema(), model is BatchRequest
    options = {name: field for name, field in schema["properties"].items() if name not in ("image", "images")}
    # The form takes the options too, but /docs would fill them with placeholders, which override the query.
    files = {"type": "array", "items": file} if is_list else file
    form = {"type": "object", "required": ["image"], "properties": {"image": files}}
    content: dict[str, Any] = {"multipart/form-data": {"schema": form}, "application/octet-stream": {"schema": file}}
    query = [{"name": name, "in": "query", "schema": field} for name, field in options.items()]
    example: dict[str, Any] = {"images": [GREY_PIXEL]} if is_list else {"image": GREY_PIXEL}
    return json_body(model, example, **content) | {"parameters": query}
