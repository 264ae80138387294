"""Building a bento from a bundle and the installed packages, with no checkout and no network."""

import logging
import re
import shutil
import tempfile
from pathlib import Path

import bentoml

import unskew
import unskew_service
from unskew.bundle import Bundle
from unskew.errors import UnskewError

_BUNDLE_FOLDER = "bundle"


def build_bento(path: Path, *, gpu: bool) -> bentoml.Bento:
    bundle = Bundle.open(path)
    if gpu and bundle.encoder.precision_on("cuda") is None:
        raise UnskewError(
            f"{path}: an int8-only bundle cannot run on CUDA; "
            "fit it again with `unskew fit TASK --out BUNDLE --precision auto`"
        )
    # BentoML warns of every file over 10 MiB, and a bundle's graphs are meant to be there.
    logging.getLogger("bentoml").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory(prefix="unskew-package-") as folder:
        _gather(bundle, Path(folder))
        return bentoml.build(
            "unskew_service.bento.app:Unskew",
            name=_name(bundle.task.name, gpu),
            description=f"unskew {unskew.__version__} with model {bundle.id}. A running service has /docs.",
            labels={"model": bundle.id},
            build_ctx=folder,
            args={"bundle": _BUNDLE_FOLDER, "gpus": int(gpu)},
        )


def _gather(bundle: Bundle, context: Path) -> None:
    for package in (unskew, unskew_service):
        shutil.copytree(package.__path__[0], context / package.__name__, ignore=shutil.ignore_patterns("__pycache__"))
    bundle.copy_to(context / _BUNDLE_FOLDER)
    if bundle.manifest.slim:
        bundle.encoder.export_to(context / "encoder")


def _name(task_name: str, gpu: bool) -> str:
    """Valid both as a bento's name and as an image's."""
    words = re.findall(r"[a-z0-9]+", task_name.lower()[:40])
    return "-".join(["unskew", *words, *(["gpu"] if gpu else [])])
