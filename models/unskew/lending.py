"""Finding the encoder that a slim bundle leaves out."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from unskew.errors import MissingPartError, UnskewError
from unskew.manifest import MANIFEST_FILE, Manifest, check_hashes, read_manifest
from unskew.runtime.encoders import PREVIEW, TOKENIZER_FILE, Encoder, exports_folder
from unskew.support.files import sha256_of


def borrowed_encoder(folder: Path, manifest: Manifest, at_hand: Sequence[Encoder]) -> Encoder:
    """The very graphs that the bundle was fitted with, if they are `at_hand`, beside it or in the cache.

    Else another export of the same weights, since machines round differently. The probe then has to prove it.
    """
    wanted, damage = manifest.encoder, ""
    suitable = [each for each in (*at_hand, *encoders_in(folder.parent), *_cached()) if _has_weights(each, manifest)]
    for lender in sorted(suitable, key=lambda each: not _has_same_graphs(each, manifest)):
        try:
            if lender not in at_hand and (lender.folder / MANIFEST_FILE).is_file():
                check_hashes(lender.folder, read_manifest(lender.folder))
        except UnskewError as error:
            damage = f" ({str(error).partition(';')[0]})"
            continue
        graphs = {name: lender.info.graphs[name] for name in wanted.graphs}
        return Encoder(lender.folder, wanted.model_copy(update={"graphs": graphs}))
    precisions = [name.removeprefix("image.") for name in wanted.graphs if name.startswith("image.")]
    flags = f"--encoder {wanted.name}" + (f" --precision {precisions[0]}" if len(precisions) == 1 else "")
    raise MissingPartError(
        f"{folder}: a slim bundle, whose encoder ({wanted.name}, revision {wanted.revision}) is neither in a full "
        f"bundle beside it{damage} nor in the cache; copy a full bundle of that encoder into {folder.parent}, "
        f"or fit any task on this machine with {flags}{' --fast' * (PREVIEW in wanted.graphs)}"
    )


def could_lend(lender: Encoder, manifest: Manifest) -> bool:
    """Whether it has the very graphs of this bundle."""
    return _has_weights(lender, manifest) and _has_same_graphs(lender, manifest)


def _has_same_graphs(lender: Encoder, manifest: Manifest) -> bool:
    tokenizer, graphs = lender.folder / TOKENIZER_FILE, lender.info.graphs
    same_tokenizer = manifest.hashes.get(TOKENIZER_FILE) == (sha256_of(tokenizer) if tokenizer.is_file() else None)
    return same_tokenizer and all(graphs[name].digest == each.digest for name, each in manifest.encoder.graphs.items())


def _has_weights(lender: Encoder, manifest: Manifest) -> bool:
    has, wanted = lender.info, manifest.encoder
    return (has.name, has.revision) == (wanted.name, wanted.revision) and wanted.graphs.keys() <= has.graphs.keys()


def _cached() -> list[Encoder]:
    """A service may have no folder that it can write to, and so no cache."""
    with suppress(OSError):
        return list(encoders_in(exports_folder()))
    return []


def encoders_in(parent: Path) -> Iterator[Encoder]:
    """Of full bundles and of exports. Any other folder is none of our business, and may not even be readable."""
    for folder in sorted(parent.glob("[!.]*/")):
        with suppress(UnskewError, OSError, ValueError):
            if not (folder / MANIFEST_FILE).is_file():
                yield Encoder.exported(folder)
            elif not (manifest := read_manifest(folder)).slim:
                yield Encoder(folder.resolve(), manifest.encoder)
