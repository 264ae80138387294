"""The cache of exported encoders. Once an encoder is in it, fitting needs no torch."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock
from safetensors.numpy import load_file

from unskew.bundle import Bundle
from unskew.errors import UnskewError
from unskew.manifest import MANIFEST_FILE
from unskew.runtime.encoders import (
    ENCODER_FILE,
    GRAPH_FILE,
    GRAPH_INFO_FILE,
    PREVIEW,
    Encoder,
    EncoderInfo,
    GraphInfo,
    exports_folder,
)
from unskew.support.files import staged
from unskew.support.notices import notice
from unskew_training.backbones.source import Source, resolve
from unskew_training.export.checks import REFERENCE_FILE, save_checked
from unskew_training.export.fp16 import to_fp16
from unskew_training.export.int8 import quantise
from unskew_training.export.variants import add_variants

# Raise it with any change to what export writes, so that older exports are made again.
_EXPORT_VERSION = 2


def exported_encoder(spec: str | Bundle, precision: str = "auto", *, fast: bool = False) -> Encoder:
    """The encoder named by `spec` with the image graphs that `precision` and `fast` ask for, exported if need be."""
    if isinstance(spec, Bundle) or (Path(spec) / MANIFEST_FILE).is_file():
        bundle = spec if isinstance(spec, Bundle) else Bundle.open(spec)
        if fast or precision != "auto":
            raise UnskewError(
                f"{bundle.folder}: a bundle lends its graphs as they are; for others, name the encoder itself"
            )
        return bundle.encoder
    source = resolve(spec)
    key = hashlib.sha256(f"{source.name} {source.revision} {_EXPORT_VERSION}".encode()).hexdigest()[:16]
    folder = exports_folder() / key
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            from unskew_training.backbones.loader import load_backbone
            from unskew_training.export.from_torch import export_backbone

            notice(f"Exporting {source.name}; later runs take it from the cache.")
            with staged(folder) as draft:
                info = export_backbone(load_backbone(source), source.name, source.revision, draft)
                (draft / ENCODER_FILE).write_text(info.model_dump_json())
        info = Encoder.exported(folder).info
        if fast and not (folder / "graphs" / PREVIEW).exists():
            _add_preview(source, folder)
        if precision == "fp32":
            # Whoever asks for fp32 wants the source library's numbers, and a reduced decode moves the fourth digit.
            exact = info.preprocessing.model_copy(update={"reduce_large": False})
            info = info.model_copy(update={"preprocessing": exact})
        precisions = ["int8", "fp16"] if precision == "auto" else [precision]
        encoder = with_precisions(folder, info, precisions, [PREVIEW] if fast else [])
        add_variants(encoder)
        return encoder


def _add_preview(source: Source, folder: Path) -> None:
    from unskew_training.backbones.loader import load_backbone
    from unskew_training.export.from_torch import export_preview

    notice("Making fast mode's first pass.")
    with staged(folder / "graphs" / PREVIEW) as draft:
        export_preview(load_backbone(source), source.name, folder / REFERENCE_FILE, draft)


def with_precisions(folder: Path, info: EncoderInfo, precisions: list[str], more: Sequence[str] = ()) -> Encoder:
    """Derive the image graphs that an export still lacks, and list just the ones asked for, and `more`."""
    graphs = folder / "graphs"
    for precision in precisions:
        if not (graphs / f"image.{precision}").exists():
            notice(f"Making the {precision} image graph.")
            _derive(folder, precision)
    names = [f"image.{precision}" for precision in precisions]
    names += [name for name in (*more, "text", "heatmap") if (graphs / name).exists()]
    listed = {name: GraphInfo.model_validate_json((graphs / name / GRAPH_INFO_FILE).read_bytes()) for name in names}
    return Encoder(folder, info.model_copy(update={"graphs": listed}))


def _derive(folder: Path, precision: str) -> None:
    reference = load_file(folder / REFERENCE_FILE)
    fp32 = folder / "graphs/image.fp32" / GRAPH_FILE
    model = quantise(fp32, reference["calibration"]) if precision == "int8" else to_fp16(fp32)
    with staged(folder / f"graphs/image.{precision}") as draft:
        save_checked(model, draft, {"pixels": reference["pixels"]}, "embedding", reference["embeddings"])
