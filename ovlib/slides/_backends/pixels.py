"""The backends' common interface, size limits and pixel conversions."""

from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np

from ovlib.errors import InputError

WHITE = 255
MAX_SIDE = 1_000_000
MAX_PIXELS = 100_000_000_000
MAX_UNTILED_PIXELS = 20_000_000_000
MAX_INTERLACED_PIXELS = 200_000_000
MAX_STRIP_PIXELS = 1_000_000_000  # a compressed strip is decoded whole
MAX_IN_MEMORY_PIXELS = 50_000_000  # a larger untiled image is copied into tiles first

Box = tuple[int, int, int, int]


class PixelSource(Protocol):
    """An open file. Opening reads only the header, and `read_region` is thread-safe."""

    size: tuple[int, int]
    offset: tuple[int, int]
    is_tiled: bool
    mpp: tuple[float, float] | None  # (x, y), as recorded in the file

    def get_downsamples(self) -> list[float]:
        """Return the downsampling factor of each level that can be read directly, starting with 1."""

    def read_region(self, level: int, box: Box) -> np.ndarray:
        """Return a new uint8 RGB array for `box`, in pixels of `level`; white outside the image."""

    def close(self) -> None: ...


def check_pixel_count(path: Path, size: tuple[int, int], limit: int, description: str) -> None:
    """Raise InputError if `size` exceeds `limit` pixels. `description` is the type of image it applies to."""
    if size[0] * size[1] > limit:
        raise InputError(
            f"{path} is {size[0]:,} x {size[1]:,} pixels; the limit for {description} is {limit:,} pixels. "
            "Crop it, or save it as a tiled pyramidal TIFF."
        )


def create_color_error(path: Path, description: str) -> InputError:
    """Return the error for an image that is `description` instead of bright-field RGB."""
    return InputError(f"{path} is {description}; ovlib requires bright-field RGB images, such as H&E scans.")


def create_canvas(width: int, height: int) -> np.ndarray:
    return np.full((height, width, 3), WHITE, np.uint8)


def paste_image(canvas: np.ndarray, image: np.ndarray, x: int, y: int) -> None:
    """Copy the part of `image` that intersects `canvas` when its top left corner is at (x, y)."""
    left, top = max(x, 0), max(y, 0)
    right, bottom = min(x + image.shape[1], canvas.shape[1]), min(y + image.shape[0], canvas.shape[0])
    if left < right and top < bottom:
        canvas[top:bottom, left:right] = image[top - y : bottom - y, left - x : right - x]


def composite_on_white(rgba: np.ndarray, premultiplied: bool = False) -> np.ndarray:
    """Alpha-composite uint8 RGBA over a white background."""
    rgb = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)
    alpha = cv2.extractChannel(rgba, 3)
    if alpha.min() == WHITE:
        return rgb
    alpha = cv2.merge([alpha] * 3)
    return cv2.add(rgb if premultiplied else cv2.multiply(rgb, alpha, scale=1 / WHITE), WHITE - alpha)


def convert_to_rgb8(
    samples: np.ndarray, white_level: int, alpha_level: int = 65535, premultiplied: bool = False
) -> np.ndarray:
    """Convert RGB or RGBA to uint8 RGB on white. The levels are the full scale of uint16 `samples`."""
    if samples.dtype != np.uint8:
        levels = np.array([white_level] * 3 + [alpha_level], np.float32)[: samples.shape[2]]
        samples = np.minimum(samples * (WHITE / levels) + 0.5, WHITE).astype(np.uint8)
    return composite_on_white(samples, premultiplied) if samples.shape[2] == 4 else samples


def convert_ycbcr_to_rgb(samples: np.ndarray) -> np.ndarray:
    """Convert the first three channels from full-range YCbCr to RGB, keeping any alpha channel."""
    return np.dstack([cv2.cvtColor(samples[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB), samples[..., 3:]])


def infer_white_level(blocks: Iterable[np.ndarray]) -> int:
    """Return the full scale of uint16 `blocks`: cameras store 8 to 14 bits unscaled, and glass is bright."""
    max_sample = max(block[..., :3].max() for block in blocks)
    return next(level for level in (255, 1023, 4095, 16383, 65535) if max_sample <= level)


def whiten_unscanned(rgb: np.ndarray) -> None:
    """Set black areas of at least 7 x 7 pixels to white, in place. Smaller ones may be nuclei."""
    lower, upper = (0, 0, 0), (6, 6, 6)
    if not cv2.inRange(rgb[::7], lower, upper).any():  # a 7 x 7 square must cross one of these rows
        return
    core = cv2.erode(cv2.inRange(rgb, lower, upper), np.ones((7, 7), np.uint8))
    # The dilation exceeds the erosion, to include the gray border that resampling leaves.
    cv2.bitwise_or(rgb, (WHITE,) * 3, dst=rgb, mask=cv2.dilate(core, np.ones((11, 11), np.uint8)))
