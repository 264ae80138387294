import csv

import numpy as np
import pytest
from PIL import Image, ImageDraw

_GROUNDS = {"grass": (40, 150, 50), "sand": (220, 200, 130)}
_MARKS = {"circle": (200, 40, 40), "square_tile": (40, 40, 200)}


def _write_table(file, sizes, seed):
    """The class is a small mark's colour. The attribute, far easier to see, is the colour of all the rest."""
    random = np.random.default_rng(seed)
    rows = []
    for (label, attribute), size in sizes.items():
        for _ in range(size):
            ground = _GROUNDS[attribute] + random.normal(0, 10, 3) + random.normal(0, 8, (64, 64, 3))
            image = Image.fromarray(ground.clip(0, 255).astype(np.uint8))
            ImageDraw.Draw(image).circle(tuple(random.integers(26, 38, 2).tolist()), 17, _MARKS[label])
            rows.append((f"{file.stem}-{len(rows)}.png", label, attribute))
            image.save(file.with_name(rows[-1][0]))
    for table, width in ((file, 3), (file.with_stem(f"{file.stem}-bare"), 2)):
        with table.open("w", newline="") as stream:
            csv.writer(stream).writerows(row[:width] for row in [("path", "label", "attribute"), *rows])


@pytest.fixture(scope="session")
def biased(tmp_path_factory):
    """`train.csv`, where the ground gives the class away, and a balanced `val.csv`. `*-bare.csv` lack attributes."""
    folder = tmp_path_factory.mktemp("biased")
    groups = [(label, attribute) for label in _MARKS for attribute in _GROUNDS]
    _write_table(folder / "train.csv", dict(zip(groups, [54, 6, 6, 54], strict=True)), seed=0)
    _write_table(folder / "val.csv", dict.fromkeys(groups, 10), seed=1)
    return folder


@pytest.fixture(scope="session")
def tiny_network(tmp_path_factory):
    """A seeded ResNet, saved as timm saves a model for the Hub."""
    import timm
    import torch
    from timm.models._hub import save_for_hf

    folder = tmp_path_factory.mktemp("network") / "tiny-resnet"
    torch.manual_seed(0)
    save_for_hf(timm.create_model("test_resnet"), folder, safe_serialization=True)
    return f"timm:{folder}"
