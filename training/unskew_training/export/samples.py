"""Images and sentences to calibrate and check an export with, since a user may have no data yet."""

import numpy as np
from PIL import Image, ImageDraw
from sklearn.datasets import load_sample_images

SENTENCES = [
    "a photo of a bicycle.",
    "A Photo of the Fire-Engine's ladder, at night!",
    "  crème brûlée   &amp; 2 cafés (not_tea) ",
    "an aerial view of 1024 containers in a port, under heavy cloud",
]
# As people type the names of classes.
CAPITALISED = ["Fire Engine", "Grand Piano", "STOP SIGN"]


def sample_photos(count: int, seed: int) -> list[Image.Image]:
    """Non-square crops of scikit-learn's two photographs."""
    random = np.random.default_rng(seed)
    photos = [Image.fromarray(photo) for photo in load_sample_images().images]
    crops = []
    for index in range(count):
        photo = photos[index % len(photos)]
        width, height = (int(random.integers(side // 2, side)) for side in photo.size)
        left, top = int(random.integers(photo.width - width)), int(random.integers(photo.height - height))
        crops.append(photo.crop((left, top, left + width, top + height)))
    return crops


def probe_image() -> Image.Image:
    """Overlapping discs, which have a photograph's statistics and can be stored in any bundle."""
    random = np.random.default_rng(0)
    image = Image.new("RGB", (512, 384), "grey")
    canvas = ImageDraw.Draw(image)
    for radius in np.geomspace(160, 4, 150):
        colour = tuple(random.integers(30, 225, 3).tolist())
        canvas.circle((random.uniform(0, image.width), random.uniform(0, image.height)), float(radius), colour)
    return image
