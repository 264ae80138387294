"""Compare a transformers encoder's fp32 embeddings, from file bytes on, with those of transformers itself.

    python -m benchmarks.parity $UNSKEW_DATA/waterbirds/val-small.csv

transformers can resize with Pillow or with torchvision, which round differently. Both are compared.
"""

import io
from pathlib import Path

import click
import numpy as np
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel

from unskew.cli.options import PATH
from unskew.data.datasets import load_dataset
from unskew.runtime.encoders import ImageEncoder
from unskew.support.arrays import unit
from unskew_training.export.library import exported_encoder


def as_camera_photo(content: bytes) -> bytes:
    """Twelve megapixels with sensor grain: large enough to be decoded at a reduced size."""
    enlarged = np.asarray(Image.open(io.BytesIO(content)).convert("RGB").resize((4000, 3000)))
    grain = np.random.default_rng(0).integers(-8, 9, enlarged.shape, dtype=np.int16)
    buffer = io.BytesIO()
    Image.fromarray((enlarged + grain).clip(0, 255).astype(np.uint8)).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


@click.command(help=__doc__)
@click.argument("data", type=PATH)
@click.option("--model", default="google/siglip-base-patch16-224")
@click.option("--count", default=16)
@torch.no_grad()
def main(data: Path, model: str, count: int) -> None:
    encoder, network = ImageEncoder(exported_encoder(f"hf:{model}", "fp32"), "cpu"), AutoModel.from_pretrained(model)
    paths = load_dataset(data, None).images
    originals = [path.read_bytes() for path in paths[:: len(paths) // count][:count]]
    for name, files in {"originals": originals, "12 megapixels": list(map(as_camera_photo, originals[::4]))}.items():
        ours = encoder.embed([encoder.preprocessing.load(file) for file in files])
        for backend in ("pil", "torchvision"):
            processor = AutoImageProcessor.from_pretrained(model, backend=backend)
            inputs = processor([Image.open(io.BytesIO(file)) for file in files], return_tensors="pt")
            cosines = (unit(ours) * unit(network.get_image_features(**inputs).pooler_output.numpy())).sum(axis=1)
            print(f"{name}, {backend}: n={len(files)}, mean {cosines.mean():.6f}, least {cosines.min():.6f}")


if __name__ == "__main__":
    main()
