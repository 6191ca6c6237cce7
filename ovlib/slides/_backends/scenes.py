"""A comparison of pixels that distinguishes a reduced copy of an image from another scene."""

from collections.abc import Callable

import cv2
import numpy as np

from ovlib.slides._backends.pixels import Box

MAX_VERIFIED_DOWNSAMPLE = 32  # a page with under 0.1% of the pixels is assumed to be a reduced copy
SAMPLE_SIDE = 1024
WINDOW_SIDE = 32
WINDOW_COUNT = 6
CELLS_PER_SIDE = 8  # windows are averaged to this size, which hides the choice of resampling filter
MAX_MEAN_DIFFERENCE = 12.0
MAX_NOISE_RMS = 3.0
MIN_CORRELATION = 0.5


def is_reduced_copy(
    sample: np.ndarray,
    origin: tuple[int, int],
    scale: tuple[float, float],
    read_original: Callable[[Box], np.ndarray],
) -> bool:
    """Whether the highest-contrast windows of `sample` match the same locations of the original.

    `sample` is the RGB region of the smaller image at `origin`, and `scale` is the (x, y) number of the
    original's pixels per pixel of `sample`.
    """
    side = min(WINDOW_SIDE, *sample.shape[:2])
    windows = {
        (x, y): _average_cells(sample[y : y + side, x : x + side])
        for y in range(0, sample.shape[0] - side + 1, side)
        for x in range(0, sample.shape[1] - side + 1, side)
    }
    corners = sorted(windows, key=lambda corner: -windows[corner].var((0, 1)).sum())[:WINDOW_COUNT]
    starts = np.add(corners, origin)
    boxes = np.hstack([np.rint(starts * scale), np.floor(np.full_like(starts, side) * scale)]).astype(int)
    reduced = np.array([windows[corner] for corner in corners])
    regions = [read_original(tuple(box.tolist())) for box in boxes]
    # Writers either filter or decimate, and decimation of fine texture does not resemble its mean.
    for interpolation in (cv2.INTER_AREA, cv2.INTER_NEAREST):
        resized = (cv2.resize(region, (side, side), interpolation=interpolation) for region in regions)
        if _is_similar(reduced, np.array([_average_cells(window) for window in resized])):
            return True
    return False


def _is_similar(reduced: np.ndarray, original: np.ndarray) -> bool:
    """Compare two arrays of shape (windows, cells, cells, 3) by mean color and by structure."""
    if np.abs((reduced - original).mean((1, 2))).mean() > MAX_MEAN_DIFFERENCE:
        return False
    reduced, original = (cells - cells.mean((1, 2), keepdims=True) for cells in (reduced, original))
    if np.sqrt(np.mean((reduced - original) ** 2)) <= MAX_NOISE_RMS:
        return True
    norm_product = np.linalg.norm(reduced) * np.linalg.norm(original)
    return bool(np.vdot(reduced, original) > MIN_CORRELATION * norm_product)


def _average_cells(window: np.ndarray) -> np.ndarray:
    return cv2.resize(window, (CELLS_PER_SIDE,) * 2, interpolation=cv2.INTER_AREA).astype(float)
