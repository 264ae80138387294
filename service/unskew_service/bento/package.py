"""Building a bento, with no checkout and no network, and the image that `bentoml containerize` makes of it."""

import logging
import os
import re
import shutil
import tempfile
import tomllib
from collections.abc import Sequence
from importlib import metadata
from importlib.resources import files
from pathlib import Path
from typing import Any

import attrs
import bentoml
from packaging.requirements import Requirement

from unskew.bundle import Bundle
from unskew.errors import UnskewError, listed
from unskew.support.notices import warn
from unskew.version import __version__
from unskew_service.settings import MonitorSettings, from_environment
from unskew_service.supervision import ModelRepository, open_together

_REPOSITORY_FOLDER = "bundles"

# The image sets it.
CONTAINER_VARIABLE = "BENTOML_CONTAINERIZED"
# The image's user owns this folder, and so a new volume that is mounted on it.
DATA_FOLDER = "/data"
# What Docker and Podman leave in any container.
_ENGINE_MARKS = ("/.dockerenv", "/run/.containerenv")
_CHECKOUT_PROJECT = Path(__file__).parents[3] / "pyproject.toml"


def build_bento(paths: Sequence[Path], *, gpu: bool) -> bentoml.Bento:
    """It is named and labelled after the first bundle."""
    bundles = open_together(paths)
    for bundle in bundles:
        if gpu and bundle.encoder.precision_on("cuda") is None:
            raise UnskewError(
                f"{bundle.folder}: an int8-only bundle cannot run on CUDA; "
                "fit it again with `unskew fit TASK --out BUNDLE --precision auto`"
            )
    # BentoML warns of every file over 10 MiB, and a bundle's graphs are meant to be there.
    logging.getLogger("bentoml").setLevel(logging.ERROR)
    models = listed(f"model {bundle.id}" for bundle in bundles)
    with tempfile.TemporaryDirectory(prefix="unskew-package-") as folder:
        _gather(bundles, Path(folder))
        return bentoml.build(
            "unskew_service.bento.app:Unskew",
            name=_name(bundles[0].task.name, gpu),
            description=f"unskew {__version__} with {models}. A running service has /docs.",
            labels={"model": bundles[0].id},
            build_ctx=folder,
            args={"repository": _REPOSITORY_FOLDER, "gpus": int(gpu)},
        )


def _gather(bundles: Sequence[Bundle], context: Path) -> None:
    for package in ("unskew", "unskew_service"):
        shutil.copytree(str(files(package)), context / package, ignore=shutil.ignore_patterns("__pycache__"))
    ModelRepository(context / _REPOSITORY_FOLDER).fill(bundles)


def _name(task_name: str, gpu: bool) -> str:
    """Valid both as a bento's name and as an image's."""
    words = re.findall(r"[a-z0-9]+", task_name.lower()[:40])
    return "-".join(["unskew", *words, *(["gpu"] if gpu else [])])


def default_host() -> str:
    """A container's loopback is out of reach of `docker run -p`, which is where its user says who may connect."""
    return "0.0.0.0" if CONTAINER_VARIABLE in os.environ else "127.0.0.1"


def check_store_outlives_container() -> None:
    """The image refuses to lose its default log. A named file, or another container's log, may be meant to go."""
    settings, in_image = from_environment(MonitorSettings), CONTAINER_VARIABLE in os.environ
    store = settings.store_url("task")
    if not store.startswith("sqlite:///") or _is_on_a_volume(Path(store.removeprefix("sqlite:///"))):
        return
    loss = "prediction log and its labels would be lost with this container; set UNSKEW_STORE to postgresql://..."
    if in_image and not settings.store:
        raise UnskewError(
            f"the {loss}, or add `-v unskew-log:{DATA_FOLDER} -e UNSKEW_STORE=sqlite:///{DATA_FOLDER}/log.db`"
        )
    in_another = "KUBERNETES_SERVICE_HOST" in os.environ or any(map(os.path.exists, _ENGINE_MARKS))
    if in_image or (in_another and not settings.store):
        warn(f"The {loss}, or to a file on a volume.")


def _is_on_a_volume(file: Path) -> bool:
    return any(map(os.path.ismount, file.expanduser().resolve().parents[:-1]))


@attrs.define
class ServingImage(bentoml.images.Image):  # type: ignore[misc]
    """The two runtimes overwrite each other, so an image gets just one.

    The GPU's brings CUDA 13 and cuDNN 9 as wheels, so its host needs only a driver.
    """

    gpu: bool = False
    # Locking needs the network, and writes the builder's package index into the bento.
    lock_python_packages: bool = False

    def freeze(self, *arguments: Any, **keywords: Any) -> Any:
        """Only a build comes here. A running bento has no list of dependencies to read."""
        self.python_packages(*serving_requirements(self.gpu))
        self.run(f"install -d -o $BENTO_USER -g $BENTO_USER {DATA_FOLDER}")
        return super().freeze(*arguments, **keywords)


def serving_requirements(gpu: bool) -> list[str]:
    """The project's serving dependencies, each pinned to the version installed here, if a suitable one is."""
    extras = ("gpu" if gpu else "cpu", "serve", "postgres")
    return list(dict.fromkeys(_pinned(requirement) for requirement in _declared(extras)))


def _declared(extras: tuple[str, ...]) -> list[Requirement]:
    """A checkout need not be installed, and its installed metadata may be older than its pyproject.toml."""
    project = (
        tomllib.loads(_CHECKOUT_PROJECT.read_text("utf-8")).get("project") if _CHECKOUT_PROJECT.is_file() else None
    )
    if project and project.get("name") == "unskew":
        optional = [line for extra in extras for line in project["optional-dependencies"][extra]]
        return [Requirement(line) for line in project["dependencies"] + optional]
    return [
        requirement
        for requirement in map(Requirement, metadata.requires("unskew") or [])
        if requirement.marker is None or any(requirement.marker.evaluate({"extra": extra}) for extra in extras)
    ]


def _pinned(requirement: Requirement) -> str:
    requirement.marker = None
    installed = next(iter(metadata.distributions(name=requirement.name)), None)
    if installed and requirement.specifier.contains(installed.version, prereleases=True):
        requirement.specifier = Requirement(f"{requirement.name}=={installed.version}").specifier
    return str(requirement)
