"""ViG's mask, the grad-cam library's heatmaps, and their overlap with true masks."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from rig import tiny
from unskew.data.examples import Example
from unskew.errors import UnskewError
from unskew.head import Head
from unskew.runtime.preprocessing import Preprocessing
from unskew_training.audit.ground_truth import mask_overlap
from unskew_training.audit.networks import grad_cam_heatmaps
from unskew_training.audit.vig import Masking, view
from unskew_training.backbones.backbone import Backbone, TargetLayer, Tower

CROP = Preprocessing(width=32, height=32, mode="crop", short_side=32, mean=(0, 0, 0), std=(1, 1, 1))
WHITE = Image.new("RGB", (100, 10), "white")
RAMP = np.tile(np.linspace(0, 1, 100) ** 2, (10, 1))


@pytest.mark.parametrize(("is_quantile", "columns"), [(True, 30), (False, 17)])
def test_the_hottest_part_stays_and_the_rest_takes_the_mean_colour(is_quantile, columns):
    masked = np.asarray(Masking(0.7, is_quantile).apply(WHITE, RAMP, (0.2, 0.4, 0.6)))
    assert (masked[:, -columns:] == 255).all()
    assert (masked[:, :-columns] == (51, 102, 153)).all()


def test_cold_pixels_are_never_kept_and_a_blank_heatmap_hides_nothing():
    assert Masking(0.7, True).kept(np.array([0] * 9 + [0.5])).sum() == 1
    assert Masking(0.7, True).apply(WHITE, 0 * RAMP, CROP.mean) == WHITE


def test_the_view_is_the_crop_that_the_model_saw(tmp_path):
    tiny.noise_image(0, (1500, 700)).save(tmp_path / "wide.png")
    seen = np.asarray(view(tmp_path / "wide.png", CROP).resize((32, 32)), float)
    assert np.abs(seen - CROP.load(tmp_path / "wide.png")).mean() < 2


def colour_backbone(prefix=None):
    """Its embedding is how much red, and how much blue, an image has."""
    detector = nn.Conv2d(3, 2, 4, stride=4)
    detector.load_state_dict({"weight": torch.eye(3)[[0, 2], :, None, None].repeat(1, 1, 4, 4), "bias": -torch.ones(2)})
    network = nn.Sequential(detector, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return Backbone(Tower(network, lambda model, pixels: model(pixels)), CROP, None, 1.0, TargetLayer("2", prefix))


COLOUR_HEAD = Head(("red", "blue"), np.eye(2, dtype=np.float32), np.ones(2, int), np.zeros(2), 1.0, normalise=False)


@pytest.mark.parametrize("cam", ["gradcam", "gradcam++", "hirescam", "scorecam", "fullgrad"])
def test_each_library_heatmap_follows_the_class(cam):
    pixels = np.zeros((32, 32, 3), np.uint8)
    pixels[8:24, :12, 0] = pixels[8:24, 20:, 2] = 255
    heatmap_source = grad_cam_heatmaps(colour_backbone(), "colours", COLOUR_HEAD, cam, "cpu")
    red, blue = (heatmap_source.compute(pixels, target) for target in (0, 1))
    assert (red.min(), red.max()) == (0, 1)
    if cam == "fullgrad":
        # It adds up magnitudes, so it shows both sides of a margin.
        assert min(red[28, 8], red[28, 48]) > 0.9 > 0.1 > red[2, 28]
    else:
        assert min(red[28, 8], blue[28, 48]) > 0.9 > 0.1 > max(red[28, 48], blue[28, 8])


def test_fullgrad_is_refused_for_a_transformer():
    with pytest.raises(UnskewError, match="convolutional"):
        grad_cam_heatmaps(colour_backbone(prefix=1), "colours", COLOUR_HEAD, "fullgrad", "cpu")


def test_overlap_crops_masks_as_images_are_and_averages_by_group(tmp_path):
    for name, columns, level in [("left", (0, 32), 255), ("faint", (0, 32), 1), ("quarter", (16, 24), 255)]:
        mask = Image.new("L", (64, 32))
        mask.paste(level, (columns[0], 0, columns[1], 32))
        mask.save(tmp_path / f"{name}.png")
    left_hot = np.tile(np.arange(32) < 16, (32, 1)).astype(float)
    examples = [
        Example(tmp_path, "a", "", "x", mask=tmp_path / "left.png"),
        Example(tmp_path, "a", "", "x", mask=tmp_path / "faint.png"),
        Example(tmp_path, "a", "", "y", mask=tmp_path / "left.png", spurious_mask=tmp_path / "quarter.png"),
    ]
    groups, _ = mask_overlap(examples, [left_hot, 1 - left_hot, left_hot], CROP)
    assert [(each.attribute, each.count, each.core, each.spurious) for each in groups] == [
        ("x", 2, 0.5, 0.5),
        ("y", 1, 1.0, 0.5),
    ]
