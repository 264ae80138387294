"""The requests and replies of the /v1 image routes."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PlainValidator

from unskew.decision import Decision
from unskew_service.api.bodies import Labels, json_body
from unskew_service.inference.labels import HeadName
from unskew_service.monitoring.entries import checked_attribute, checked_id

# A PNG in base64, for examples that can be sent.
GREY_PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg=="


def _bytes_or_string(image: Any) -> bytes | str:
    if not isinstance(image, bytes | str):
        raise ValueError("expected one image, as a file or a base64 string")
    return image


Image = Annotated[bytes | str, PlainValidator(_bytes_or_string, json_schema_input_type=str)]
Id = Annotated[str | None, PlainValidator(checked_id, json_schema_input_type=str | None)]
Attribute = Annotated[str | None, PlainValidator(checked_attribute, json_schema_input_type=str | None)]


class ClassifyRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    image: Image = Field(description="Base64, a data: URI, or a URL on an allowed host.")
    id: Id = Field(default=None, description="Your id for the prediction, to quote in feedback.")
    attribute: Attribute = Field(default=None, description="The image's attribute, if you know it.")
    labels: Labels | None = Field(default=None, description="Labels to choose among, if not the bundle's classes.")
    plain: bool = Field(default=False, description="Add the answer of plain zero-shot.")


class ExplainRequest(ClassifyRequest):
    plain: bool = Field(default=False, description="Answer with plain zero-shot, and explain that.")
    target: str | None = Field(default=None, description="The class to explain, if not the predicted one.")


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


class Explained(Classified):
    target: str
    heatmap: list[list[float]] = Field(description="Rows of values from 0 to 1.")
    box: list[int] = Field(description="Left, top, right and bottom of what the heatmap covers, in upright pixels.")


def image_request(model: type[BaseModel]) -> dict[str, Any]:
    """The `openapi_extra` of a route that takes its image as the raw body, in a form or in JSON."""
    file, schema = {"type": "string", "format": "binary"}, model.model_json_schema()
    options = {name: field for name, field in schema["properties"].items() if name != "image"}
    # The form takes the options too, but /docs would fill them with placeholders, which override the query.
    form = {"type": "object", "required": ["image"], "properties": {"image": file}}
    content: dict[str, Any] = {"multipart/form-data": {"schema": form}, "application/octet-stream": {"schema": file}}
    query = [{"name": name, "in": "query", "schema": field} for name, field in options.items()]
    return json_body(model, {"image": GREY_PIXEL}, **content) | {"parameters": query}
