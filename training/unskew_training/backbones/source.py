"""Where a model comes from: which exact weights its name stands for, and calling its library. Imports no torch."""

import json
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

from unskew.errors import UnskewError, first_line
from unskew.support.files import sha256_of, sha256_of_folder

_CHATTY = ("huggingface_hub", "transformers", "open_clip", "timm", "torch.onnx", "onnxscript", "onnx_ir")


@dataclass(frozen=True)
class Source:
    """`location` is what `library` loads. `name` is what a manifest shows: it holds no path of this machine.

    `weights` is an open_clip tag or file, and `like` the tag whose preprocessing and activation such a file takes.
    """

    library: str
    location: str
    name: str
    revision: str
    weights: str | None = None
    like: str | None = None

    @property
    def is_checkpoint(self) -> bool:
        return self.weights is not None and Path(self.weights).is_file()

    @property
    def loading(self) -> dict[str, Any]:
        """The keywords of every `from_pretrained`: just this revision, and none of the repository's own code."""
        return {"trust_remote_code": False} | ({} if Path(self.location).is_dir() else {"revision": self.revision})


def resolve(spec: str) -> Source:
    library, _, rest = spec.partition(":")
    if library not in ("hf", "open_clip") or not rest:
        raise UnskewError(
            f"unknown encoder {spec!r}; write hf:ID, hf:FOLDER, open_clip:ARCH/TAG or open_clip:ARCH/FILE"
        )
    folder = Path(rest).expanduser()
    if folder.is_dir():
        location = str(folder) if library == "hf" else f"local-dir:{folder}"
        return Source(library, location, f"{library}:{folder.resolve().name}", sha256_of_folder(folder))
    if rest.startswith(("/", ".", "~")) and not folder.exists():
        raise UnskewError(f"{spec}: there is no such folder")
    if library == "hf":
        repository, _, revision = rest.partition("@")
        return Source(library, repository, f"hf:{repository}", _hub_revision(repository, "config.json", revision))
    if rest.startswith("hf-hub:"):
        if "@" in rest:
            raise UnskewError(f"{spec}: open_clip loads no chosen revision; download it, and write open_clip:FOLDER")
        return Source(library, rest, spec, _hub_revision(rest.removeprefix("hf-hub:"), "open_clip_config.json"))
    architecture, _, weights = rest.partition("/")
    if not architecture or not weights:
        raise UnskewError(f"{spec}: give an architecture and its weights, as in open_clip:ViT-L-14/openai")
    # A file's own name may hold an @.
    for file, _, like in ((weights, "", ""), weights.rpartition("@")):
        if (checkpoint := Path(file).expanduser()).is_file():
            name = f"open_clip:{architecture}/{checkpoint.name}{like and f'@{like}'}"
            return Source(library, architecture, name, sha256_of(checkpoint), str(checkpoint.absolute()), like or None)
    return Source(library, architecture, spec, weights, weights)


def is_commit(revision: str) -> bool:
    """A folder's or a file's revision is a SHA-256, which is longer."""
    return len(revision) == 40


def reads_lower_case(source: Source) -> bool:
    """Whether a transformers model was trained on lower case alone, whatever its tokenizer does.

    Every SigLIP was. SigLIP 2 says so in its tokenizer's settings too, but comes with a tokenizer that ignores them.
    """

    def settings(file: str) -> dict[str, Any]:
        folder = Path(source.location)
        if not folder.is_dir():
            # Loading the model has fetched these files, beside its config.json.
            folder = _hub_file(source.location, "config.json", source.revision).parent
        return json.loads((folder / file).read_bytes()) if (folder / file).is_file() else {}

    is_siglip = settings("config.json").get("model_type") == "siglip"
    return is_siglip or bool(settings("tokenizer_config.json").get("do_lower_case"))


def _hub_revision(repository: str, file: str, revision: str = "") -> str:
    return _hub_file(repository, file, revision).parent.name


def _hub_file(repository: str, file: str, revision: str) -> Path:
    try:
        with quietly():
            return Path(hf_hub_download(repository, file, revision=revision or None))
    except Exception as error:  # The hub client raises HTTP, validation and OS errors alike.
        name = f"{repository}@{revision}" if revision else repository
        raise UnskewError(f"{name}: neither a folder nor a model that downloads: {first_line(error)}") from error


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back the libraries' logs, warnings and progress bars, and give the program its settings back after.

    Import transformers before entering: its import resets its log level.
    """
    with ExitStack() as undo, warnings.catch_warnings(action="ignore"):
        for logger in map(logging.getLogger, _CHATTY):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        undo.callback(disable_progress_bars if are_progress_bars_disabled() else enable_progress_bars)
        disable_progress_bars()
        if (transformers := sys.modules.get("transformers")) and transformers.logging.is_progress_bar_enabled():
            undo.callback(transformers.logging.enable_progress_bar)
            transformers.logging.disable_progress_bar()
        yield


def why_not_loaded(error: Exception) -> str:
    # transformers' own advice is to let the code run.
    return "it needs code of its own, which is never run" if "trust_remote_code" in str(error) else first_line(error)
