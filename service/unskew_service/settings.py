"""The service's settings. They travel as UNSKEW_* variables, so `unskew serve` and `bentoml serve` read the same."""

import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar
from urllib.parse import quote

from platformdirs import user_data_path
from pydantic import Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from unskew.errors import UnskewError
from unskew.evaluation.metrics import MIN_GROUP_SIZE

S = TypeVar("S", bound=BaseSettings)

MAX_DAYS = 3650


class ServiceSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="UNSKEW_", env_ignore_empty=True, frozen=True)

    bundle: Annotated[tuple[Path, ...], NoDecode] = ()
    watch: bool = False
    device: Literal["auto", "cpu", "cuda"] = "auto"
    host: str | None = None
    port: int | None = Field(default=None, ge=1, le=65535)
    workers: int | None = Field(default=None, ge=1)
    queue_depth: int = Field(default=128, ge=1)
    allowed_hosts: Annotated[frozenset[str], NoDecode] = frozenset()
    trusted_hosts: Annotated[frozenset[str], NoDecode] = frozenset()
    api_key: SecretStr | None = None
    access_log: bool = False

    @property
    def slow_queue_depth(self) -> int:
        """Slow kinds of request get part of the queue and a thread of their own, which leaves room to classify."""
        return max(self.queue_depth // 4, 1)

    @field_validator("bundle", mode="before")
    @classmethod
    def _paths(cls, paths: Any) -> Any:
        """One path, or a JSON list: a path may hold any separator."""
        if not isinstance(paths, str | Path):
            return paths
        return json.loads(paths) if isinstance(paths, str) and re.match(r'\s*\[\s*"', paths) else [paths]

    @field_validator("port", mode="before")
    @classmethod
    def _port(cls, port: Any) -> Any:
        # Kubernetes sets UNSKEW_PORT=tcp://ADDRESS in every pod that shares a namespace with a Service named unskew.
        return None if str(port).startswith("tcp://") else port

    @field_validator("allowed_hosts", "trusted_hosts", mode="before")
    @classmethod
    def _hosts(cls, hosts: Any) -> Any:
        if not isinstance(hosts, str):
            return hosts
        if "/" in hosts or "*" in hosts:
            raise ValueError("list each host as NAME or NAME:PORT, with no scheme, path or wildcard")
        return hosts.lower().replace(",", " ").split()

    @field_validator("api_key", mode="before")
    @classmethod
    def _key(cls, key: str | None) -> str | None:
        # A key read from a file ends in a newline, which no header can carry.
        if key is not None and not key.strip():
            raise ValueError("it is blank; give a key, or unset it")
        return key and key.strip()


class MonitorSettings(BaseSettings):
    """docs/monitoring.md describes each."""

    model_config = SettingsConfigDict(env_prefix="UNSKEW_", env_ignore_empty=True)

    store: str | None = Field(default=None, repr=False)
    store_timeout: float = Field(default=5, gt=0, le=600)
    window_days: float = Field(default=30, gt=0, le=MAX_DAYS)
    retention_days: float = Field(default=180, gt=0, le=MAX_DAYS)
    min_group_size: int = Field(default=MIN_GROUP_SIZE, ge=1)
    spool_size: int = Field(default=100_000, ge=0)
    infer_attribute: bool | None = None
    log_embeddings: bool = False

    @model_validator(mode="after")
    def _window_is_retained(self) -> Self:
        if self.retention_days < self.window_days:
            raise ValueError("UNSKEW_RETENTION_DAYS must be at least UNSKEW_WINDOW_DAYS")
        return self

    def store_url(self, task_name: str) -> str:
        """By default each task has a file of its own, which the bundles that succeed one another share."""
        file = user_data_path("unskew") / "predictions" / f"{quote(task_name, safe='')[:200].replace('%', '-')}.sqlite"
        return self.store or f"sqlite:///{file}"


def from_environment(kind: type[S]) -> S:
    try:
        return kind()
    except ValidationError as error:
        problem = error.errors()[0]
        cause = problem["msg"].removeprefix("Value error, ")
        # Not chained: the original quotes the value, which may be a secret.
        raise UnskewError("".join(f"UNSKEW_{str(name).upper()}: " for name in problem["loc"][:1]) + cause) from None
