"""Segmentation of a thumbnail into stained tissue, glass and pen ink."""

from pathlib import Path

import cv2
import numpy as np

from ovlib.slides._backends.pixels import WHITE, Box, create_color_error

KERNEL_3X3 = np.ones((3, 3), np.uint8)


def compute_tissue_mask(rgb: np.ndarray, glass: np.ndarray | None = None) -> np.ndarray:
    """Return the boolean (h, w) tissue mask of the uint8 RGB thumbnail `rgb`.

    The thresholds are fixed distances from the RGB color `glass`, by default `estimate_glass_color(rgb)`.
    An adaptive threshold, such as Otsu's, would separate dark from pale tissue when there is little glass.
    """
    balanced = cv2.transform(rgb, np.diag(WHITE / (estimate_glass_color(rgb) if glass is None else glass)))
    red, green, blue = cv2.split(balanced.astype(np.int16))
    is_pink = np.minimum(red - green, blue - green + 2) > 4  # both stains absorb green most
    is_purple = red + blue - 2 * green > 14
    darkest, brightest = _compute_channel_range(balanced)
    is_saturated = brightest - darkest > 20
    ink = compute_ink_mask(rgb)
    stained = ((is_pink | is_purple | is_saturated) & ~ink).astype(np.uint8)
    filled = cv2.morphologyEx(stained, cv2.MORPH_CLOSE, KERNEL_3X3)
    _, labels, component_stats, _ = cv2.connectedComponentsWithStats(filled)
    is_tissue = component_stats[:, cv2.CC_STAT_AREA] >= 12  # smaller components are dust
    is_tissue[0] = False
    return is_tissue[labels] & ~ink


def compute_ink_mask(rgb: np.ndarray, is_region: bool = False) -> np.ndarray:
    """Return the boolean (h, w) mask of green, blue, red and black pen strokes, dilated by two pixels.

    Ink is detected by hue, since hematoxylin is violet at any intensity. Regions are often photographed
    without white balance, so with `is_region` green ink must be more saturated than tinted glass.
    """
    hue, saturation, value = cv2.split(cv2.cvtColor(rgb.astype(np.float32) / WHITE, cv2.COLOR_RGB2HSV))
    green = (hue > 70) & (hue <= 212) & (saturation > (0.4 if is_region else 0.15))
    blue = (hue > 212) & (hue < 242) & (saturation > 0.5)
    red = ((hue > 352) | (hue < 15)) & (saturation > 0.82)
    black = (value < 0.45) & (saturation * value < 0.07)
    strokes = cv2.morphologyEx((green | blue | red | black).astype(np.uint8), cv2.MORPH_OPEN, KERNEL_3X3)
    return cv2.dilate(strokes, KERNEL_3X3, iterations=2).astype(bool)


def compute_content_mask(rgb: np.ndarray, glass: np.ndarray) -> np.ndarray:
    """Return the boolean (h, w) mask of pixels darker than `glass`: the lenient mask for regions."""
    min_glass = glass - 12
    return cv2.inRange(rgb, tuple(min_glass.tolist()), (WHITE,) * 3) == 0


def estimate_glass_color(rgb: np.ndarray) -> np.ndarray:
    """Return the median RGB of bright, smooth, nearly neutral areas, or white if they are at most 1%."""
    darkest, brightest = _compute_channel_range(rgb)
    is_smooth = cv2.morphologyEx(darkest, cv2.MORPH_GRADIENT, KERNEL_3X3, iterations=2) <= 3
    # Pure white is padding, not glass.
    is_glass = is_smooth & (darkest >= 180) & (darkest < WHITE) & (brightest - darkest <= 16)
    if np.count_nonzero(is_glass) <= 0.01 * np.count_nonzero(darkest < WHITE):
        return np.full(3, WHITE, np.float32)
    samples = rgb[is_glass]
    return np.median(samples[:: 1 + len(samples) // 10_000], axis=0).astype(np.float32)


class TissueArea:
    """A callable that returns the area of `mask`, which spans `extent`, in (..., 4) level-0 boxes."""

    def __init__(self, mask: np.ndarray, extent: Box) -> None:
        self._integral = cv2.integral(mask.astype(np.uint8))
        self._grid_size = np.array(mask.shape[::-1])
        self._origin, self._scale = extent[:2], self._grid_size / extent[2:]

    def __call__(self, boxes: np.ndarray) -> np.ndarray:
        corners = np.stack([boxes[..., :2], boxes[..., :2] + boxes[..., 2:]])
        cells = np.clip(np.rint((corners - self._origin) * self._scale), 0, self._grid_size).astype(int)
        (left, top), (right, bottom) = np.moveaxis(cells, -1, 1)
        sums = self._integral
        n_cells = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        return n_cells / self._scale.prod()


def _compute_channel_range(rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's minimum and maximum over the channels."""
    red, green, blue = cv2.split(rgb)
    return cv2.min(cv2.min(red, green), blue), cv2.max(cv2.max(red, green), blue)


def check_bright_field(rgb: np.ndarray, path: Path) -> None:
    """Raise InputError for a grayscale or fluorescence image saved as RGB, whose header is valid."""
    darkest, brightest = _compute_channel_range(rgb)
    is_midtone = (brightest > 12) & (darkest < WHITE)
    if (is_midtone & (darkest < 200)).mean() < 0.01:
        return
    if (brightest - darkest).max() <= 2:
        raise create_color_error(path, "a grayscale image saved as RGB")
    # In fluorescence, some channel is dark at nearly every pixel; stained tissue transmits all three.
    if (darkest[is_midtone] < 24).mean() > 0.8:
        raise create_color_error(path, "probably a fluorescence or dark-field image")
