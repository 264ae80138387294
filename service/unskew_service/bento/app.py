"""The BentoML service. The supervisor and `bentoml build` import it too, so only a worker loads the model's code."""

import os
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bentoml
from bentoml._internal.utils.analytics import usage_stats
from pydantic import BaseModel

from unskew_service.bento.package import ServingImage, default_host
from unskew_service.bento.supervisor import supervise
from unskew_service.bento.worker import (
    default_workers,
    gpu_count,
    gpu_of_worker,
    listens_on_loopback,
    mark_started,
    scraped_metrics,
    start_worker,
)
from unskew_service.settings import ServiceSettings, from_environment

if TYPE_CHECKING:
    from unskew_service.api.context import ServiceContext

# Importing unskew has opted out, but the `bentoml` command looked before that, and has kept the answer.
usage_stats.do_not_track.cache_clear()
# NumPy only multiplies small matrices here, and would start a thread for each of the host's cores to do it.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# The first never cancels its timers, so each request would hold 5 kB until its time ran out. The gate has its own.
_NEEDLESS_MIDDLEWARE = {"TimeoutMiddleware", "ContextMiddleware"}
# Together, these cost a request more than all else that the service does beside the model.
_REPORTING_MIDDLEWARE = {"RunnerTrafficMetricsMiddleware", "OpenTelemetryMiddleware", "AccessLogMiddleware"}


class BuildArguments(BaseModel):
    """What a bento remembers from its build. `repository` holds its bundles, and is relative to its source folder."""

    gpus: int = 0
    repository: str | None = None


def _settings() -> ServiceSettings:
    settings, built = from_environment(ServiceSettings), bentoml.use_arguments(BuildArguments)
    device = "cuda" if built.gpus and "device" not in settings.model_fields_set else settings.device
    workers = settings.workers or default_workers(gpu_count(device))
    return settings.model_copy(update={"device": device, "workers": workers})


settings = _settings()
_gpus = max(gpu_count(settings.device), bentoml.use_arguments(BuildArguments).gpus)


@cache
def _context() -> "ServiceContext":
    return start_worker(settings, gpu_of_worker(bentoml.server_context.worker_index or 1, gpu_count(settings.device)))


class _GatedService(bentoml.Service[Any]):  # type: ignore[misc]
    def to_asgi(self, is_main: bool = True) -> Any:
        """Mount the routes, and put the gate outside BentoML's own middleware."""
        from unskew_service.api.app import build_api, served_paths
        from unskew_service.api.gate import Gate, OriginPolicy

        api = build_api(_context())
        self.mount_asgi_app(api)
        app = super().to_asgi(is_main)
        dropped = _NEEDLESS_MIDDLEWARE if settings.access_log else _NEEDLESS_MIDDLEWARE | _REPORTING_MIDDLEWARE
        app.user_middleware = [each for each in app.user_middleware if each.cls.__name__ not in dropped]
        origins = OriginPolicy(settings.trusted_hosts, listens_on_loopback())
        return Gate(app, served_paths(api), settings.api_key, settings.queue_depth, origins)


_config: dict[str, Any] = {
    "workers": settings.workers,
    "image": ServingImage(gpu=bool(bentoml.use_arguments(BuildArguments).gpus)),
    # BentoML's access log fails on a content type that is not UTF-8.
    "logging": {"access": {"request_content_type": False, "response_content_type": False}},
    # BentoML's own default is every interface.
    "http": {"host": default_host()} | settings.model_dump(include={"host", "port"}, exclude_none=True),
}
if _gpus:
    _config["resources"] = {"gpu": _gpus}


@bentoml.service(name="unskew", service_class=_GatedService, **_config)
class Unskew:
    """Debiased zero-shot image classification."""

    @bentoml.on_deployment
    @staticmethod
    def check() -> None:
        repository = bentoml.use_arguments(BuildArguments).repository
        supervise(settings, Path(__file__).parents[2] / repository if repository else None)

    @bentoml.on_startup
    def report_start(self) -> None:
        mark_started()

    @bentoml.on_shutdown
    def close(self) -> None:
        _context().close()

    def __metrics__(self, content: str) -> str:
        return content + scraped_metrics(_context())

    async def __is_ready__(self) -> bool:
        return await _context().is_healthy()

    __is_alive__ = __is_ready__
