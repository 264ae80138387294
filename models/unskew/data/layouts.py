"""Readers for the folder layouts in which Waterbirds, CelebA and NICO++ are published."""

import re
from pathlib import Path

from unskew.data.examples import Example, images_under
from unskew.data.tables import read_table
from unskew.errors import UnskewError

_SPLITS = {"0": "train", "1": "val", "2": "test"}
_NICO_CONTEXTS = {"autumn", "dim", "grass", "outdoor", "rock", "water"}


def read_benchmark(path: Path) -> list[Example] | None:
    """The examples of a benchmark's own folder, or None if `path` is no such folder."""
    return _waterbirds(path) or _celeba(path) or _nico(path)


def _waterbirds(path: Path) -> list[Example] | None:
    metadata = path if path.name == "metadata.csv" else path / "metadata.csv"
    if not metadata.is_file():
        return None
    with metadata.open("rb") as file:
        if b"img_filename" not in file.readline():
            return None
        file.seek(0)
        return [
            Example(
                metadata.parent / row.text("img_filename"),
                _coded({"0": "landbird", "1": "waterbird"}, row.text("y"), row.place),
                row.place,
                _coded({"0": "land", "1": "water"}, row.text("place"), row.place),
                _coded(_SPLITS, row.text("split"), row.place),
            )
            for row in read_table(file, str(metadata), ["img_filename", "y", "split", "place"]).rows
        ]


def _celeba(path: Path) -> list[Example] | None:
    attributes = _first(path, "list_attr_celeba.*", "Anno/list_attr_celeba.*")
    if attributes is None:
        return None
    images = _first(path, "img_align_celeba/img_align_celeba", "img_align_celeba", "Img/img_align_celeba")
    lines = _words(attributes)
    header = next((line for line in lines if {"Blond_Hair", "Male"} <= set(line)), None)
    if images is None or header is None:
        raise UnskewError(f"{path}: CelebA needs img_align_celeba/, and Blond_Hair and Male in {attributes.name}")
    partition = _first(path, "list_eval_partition.*", "Eval/list_eval_partition.*")
    splits = {line[0]: _SPLITS.get(line[-1]) for line in _words(partition)} if partition else {}
    # Counted from the end, because the text file's header has no name for its first column.
    blond, male = (header.index(name) - len(header) for name in ("Blond_Hair", "Male"))
    examples = []
    for line in lines[lines.index(header) + 1 :]:
        place = f"{attributes}, {line[0]}"
        if len(line) < len(header):
            raise UnskewError(f"{place}: fewer values than the header has")
        label = _coded({"1": "blond", "0": "not_blond", "-1": "not_blond"}, line[blond], place)
        attribute = _coded({"1": "man", "0": "woman", "-1": "woman"}, line[male], place)
        examples.append(Example(images / line[0], label, place, attribute, splits.get(line[0])))
    return examples


def _nico(path: Path) -> list[Example] | None:
    """CONTEXT/CLASS/IMAGE, with the official lists CONTEXT_SPLIT.txt if they are there."""
    roots = [path, path / "NICO_DG", *path.glob("public_dg_*/train"), *path.glob("track_1/public_dg_*/train")]
    root = next((root for root in roots if _holds_contexts(root)), None)
    if root is None:
        return None
    splits = {
        tuple(line.rpartition(" ")[0].split("/")[-3:]): listing.stem.rpartition("_")[2]
        for listing in [*path.glob("NICO_DG_official/*_*.txt"), *path.glob("*_*.txt")]
        for line in listing.read_text(errors="replace").splitlines()
    }
    found = [(image, image.relative_to(root).parts) for image in images_under(root)]
    return [Example(image, parts[1], str(image), parts[0], splits.get(parts)) for image, parts in found if parts[2:]]


def _holds_contexts(root: Path) -> bool:
    folders = [folder for folder in root.glob("[!.]*") if folder.is_dir() and folder.name != "NICO_DG_official"]
    return len(folders) > 1 and all(each.name in _NICO_CONTEXTS and any(each.glob("*/*")) for each in folders)


def _first(folder: Path, *patterns: str) -> Path | None:
    return next((match for pattern in patterns for match in sorted(folder.glob(pattern))), None)


def _words(file: Path) -> list[list[str]]:
    return [re.split(r"[,\s]+", line.strip()) for line in file.read_text().splitlines() if line.strip()]


def _coded(names: dict[str, str], code: str, place: str) -> str:
    if code not in names:
        raise UnskewError(f"{place}: {code!r} is not one of the codes {', '.join(names)}")
    return names[code]
