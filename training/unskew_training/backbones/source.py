"""Reading an encoder's name, and finding which exact weights it stands for. Imports no torch."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import hf_hub_download

from unskew.errors import UnskewError, first_line
from unskew.support.files import sha256_of


@dataclass(frozen=True)
class Source:
    """`location` is what `library` loads. `name` is what a manifest shows: it holds no path of this machine."""

    library: str
    location: str
    name: str
    revision: str
    weights: str | None = None


def resolve(spec: str) -> Source:
    library, _, rest = spec.partition(":")
    if library not in ("hf", "open_clip") or not rest:
        raise UnskewError(
            f"unknown encoder {spec!r}; write hf:ID, hf:FOLDER, open_clip:ARCH/TAG or open_clip:ARCH/FILE"
        )
    folder = Path(rest).expanduser()
    if folder.is_dir():
        location = str(folder) if library == "hf" else f"local-dir:{folder}"
        return Source(library, location, f"{library}:{folder.resolve().name}", _folder_revision(folder))
    if rest.startswith(("/", ".", "~")) and not folder.exists():
        raise UnskewError(f"{spec}: there is no such folder")
    if library == "hf":
        return Source(library, rest, spec, _hub_revision(rest, "config.json"))
    if rest.startswith("hf-hub:"):
        return Source(library, rest, spec, _hub_revision(rest.removeprefix("hf-hub:"), "open_clip_config.json"))
    architecture, _, weights = rest.partition("/")
    if not architecture or not weights:
        raise UnskewError(f"{spec}: give an architecture and its weights, as in open_clip:ViT-L-14/openai")
    checkpoint = Path(weights).expanduser()
    if checkpoint.is_file():
        name = f"open_clip:{architecture}/{checkpoint.name}"
        return Source(library, architecture, name, sha256_of(checkpoint), str(checkpoint.absolute()))
    return Source(library, architecture, spec, weights, weights)


def _hub_revision(repository: str, file: str) -> str:
    try:
        return Path(hf_hub_download(repository, file)).parent.name
    except Exception as error:  # The hub client raises HTTP, validation and OS errors alike.
        raise UnskewError(f"{repository}: neither a folder nor a model that downloads: {first_line(error)}") from error


def _folder_revision(folder: Path) -> str:
    hashes = [sha256_of(file) for file in sorted(folder.iterdir()) if file.is_file()]
    return hashlib.sha256("".join(hashes).encode()).hexdigest()
