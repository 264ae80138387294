"""The routes put together as one FastAPI application, with its documentation."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html

from unskew import __version__
from unskew_service.api.context import Context
from unskew_service.api.embeddings import embedding_routes
from unskew_service.api.errors import EXPECTED_ERRORS, error_reply
from unskew_service.api.feedback import monitoring_router
from unskew_service.api.huggingface import huggingface_routes
from unskew_service.api.native import native_routes

# BentoML serves these. With its copy of Swagger UI, the page needs no network.
_SCRIPT, _STYLE, _ICON = (
    f"static_content/{name}" for name in ("swagger-ui-bundle.js", "swagger-ui.css", "favicon-light-32x32.png")
)
_BENTOML_PATHS = frozenset({"/schema.json", f"/{_SCRIPT}", f"/{_STYLE}", f"/{_ICON}"})


def build_api(context: Context) -> FastAPI:
    routers = [native_routes(context), huggingface_routes(context), embedding_routes(context)]
    routers.append(monitoring_router(lambda: context.monitor))
    api = FastAPI(
        title="unskew",
        summary="Debiased zero-shot image classification.",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        routes=[route for router in routers for route in router.routes],
    )
    for kind in (*EXPECTED_ERRORS, Exception):
        api.add_exception_handler(kind, _reply_to_error)

    @api.get("/", include_in_schema=False)
    @api.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return get_swagger_ui_html(
            openapi_url="openapi.json",
            title="unskew",
            swagger_js_url=_SCRIPT,
            swagger_css_url=_STYLE,
            swagger_favicon_url=_ICON,
        )

    @api.get("/docs.json", include_in_schema=False)
    async def openapi_where_bentoml_has_it() -> dict[str, Any]:
        return api.openapi()

    return api


def served_paths(api: FastAPI) -> frozenset[str]:
    return _BENTOML_PATHS | {getattr(route, "path", "") for route in api.routes}


async def _reply_to_error(request: Request, error: Exception) -> Response:
    return error_reply(request.scope["path"], error)
