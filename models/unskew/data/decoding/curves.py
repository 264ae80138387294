"""Colours that are declared by their primaries and transfer curve, HDR among them."""

from typing import Literal, TypeAlias

import numpy as np
from PIL import Image

from unskew.support.arrays import Array

# The x and y of red, green, blue and white.
Primaries: TypeAlias = tuple[float, ...]
# An HDR curve, a power, or None for sRGB's own.
Curve: TypeAlias = Literal["pq", "hlg"] | float | None

D65 = (0.3127, 0.3290)
SRGB_PRIMARIES: Primaries = (0.64, 0.33, 0.30, 0.60, 0.15, 0.06, *D65)
_P3 = (0.680, 0.320, 0.265, 0.690, 0.150, 0.060)
# By their numbers in ITU-T H.273. Viewers show the video curves of BT.709 and its kin as sRGB.
PRIMARIES = {9: (0.708, 0.292, 0.170, 0.797, 0.131, 0.046, *D65), 11: (*_P3, 0.314, 0.351), 12: (*_P3, *D65)}
HDR_CURVES: dict[int, Curve] = {16: "pq", 18: "hlg"}
SDR_POWERS = {4: 2.2, 5: 2.8, 8: 1.0}

# ITU-R BT.2408 puts the white of paper at this many nits, and HLG's nominal display peaks at 1000.
_WHITE_NITS, _HLG_PEAK_NITS = 203, 1000
_KNEE = 0.6
_PIXELS_A_STRIP = 2**20
_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])
_STEPS = 2**14
_LUMINANCE = np.array([0.2627, 0.678, 0.0593], np.float32)


def curve_to_srgb(primaries: Primaries, curve: Curve, image: Image.Image) -> Image.Image:
    """HDR keeps its mid-tones, and its highlights are rolled off so that the picture's own peak becomes white."""
    image = image.convert("RGB")
    table = _decoded(np.arange(256) / 255, curve).astype(np.float32)
    matrix = np.linalg.solve(_to_cones(SRGB_PRIMARIES), _to_cones(primaries)).astype(np.float32)

    def light(pixels: Array) -> Array:
        linear = table[pixels]
        if curve == "hlg":  # Its system gamma of 1.2 works on luminance.
            linear *= np.einsum("...c,c", linear, _LUMINANCE)[..., None] ** 0.2
            linear *= _HLG_PEAK_NITS / _WHITE_NITS
        return np.einsum("...c,dc->...d", linear, matrix)

    sample = np.asarray(image.resize((256, 256), Image.Resampling.NEAREST))
    peak = float(np.quantile(light(sample).max(axis=-1), 0.999)) if isinstance(curve, str) else 1
    pixels, encoded = np.array(image), (255 * _srgb_encoded(np.linspace(0, 1, _STEPS))).round().astype(np.uint8)
    rows = max(_PIXELS_A_STRIP // image.width, 1)
    for top in range(0, image.height, rows):
        linear = light(pixels[top : top + rows])
        linear = _rolled_off(linear, peak) if peak > 1 else linear
        pixels[top : top + rows] = encoded[(linear.clip(0, 1) * (_STEPS - 1)).round().astype(np.uint16)]
    return Image.fromarray(pixels)


def _decoded(signal: Array, curve: Curve) -> Array:
    """Linear light. For PQ, 1 is the white of paper. The constants are those of ITU-R BT.2100."""
    if curve == "pq":
        root = signal ** (32 / 2523)
        share = (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)
        return share * 10_000 / _WHITE_NITS
    if curve == "hlg":
        return np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    if curve is None:
        return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    return signal ** float(curve)


def _srgb_encoded(linear: Array) -> Array:
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def _rolled_off(linear: Array, peak: float) -> Array:
    """Reinhard's curve with a white point, above the knee. It scales the three channels alike, to keep the hue."""
    brightest = np.maximum(linear.max(axis=-1, keepdims=True), _KNEE)
    excess, white = (brightest - _KNEE) / (1 - _KNEE), (peak - _KNEE) / (1 - _KNEE)
    return linear * (_KNEE + (1 - _KNEE) * excess * (1 + excess / white**2) / (1 + excess)) / brightest


def _to_cones(primaries: Primaries) -> Array:
    """From linear RGB to Bradford's cone responses, relative to those of the space's own white."""
    x, y = np.reshape(primaries, (4, 2)).T
    cones = _BRADFORD @ np.stack([x / y, np.ones(4), (1 - x - y) / y])
    colours, white = cones[:, :3], cones[:, 3]
    return colours * np.linalg.solve(colours, white) / white[:, None]
