"""Writing a section as a JPEG-tiled pyramidal TIFF, one strip at a time to bound memory use."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from ovlib._utils.files import write_atomically
from ovlib._utils.parallel import parallel_map
from ovlib.cohorts.phantom.fields import RENDER_MPP, Window
from ovlib.cohorts.phantom.ovary import SUBTYPES, Section
from ovlib.errors import InputError

CREDIT = "Synthetic tissue drawn by ovlib"
TILE_PX = 256
STRIP_PX = 4 * TILE_PX  # one row of tiles at the next level
BLOCK_MICRONS = 1000
MAX_MASK_PX = 1024
MIN_PX, MAX_PX = 64, 100_000  # of each side of a slide
MPP_RANGE = (0.1, 2.5)


def check_geometry(size_px: Sequence[int], mpp: float) -> None:
    """Raise `InputError` if `size_px` or `mpp` is out of range."""
    if not MPP_RANGE[0] <= mpp <= MPP_RANGE[1]:
        raise InputError(f"mpp must be from {MPP_RANGE[0]} to {MPP_RANGE[1]}, got {mpp}")
    if len(size_px) != 2 or not all(MIN_PX <= side <= MAX_PX and side == int(side) for side in size_px):
        raise InputError(f"size_px must be two integers from {MIN_PX} to {MAX_PX:,}, got {size_px}")


def write_slide(
    path: Path | str,
    subtype: str,
    size_px: tuple[int, int] = (1536, 1024),
    mpp: float = RENDER_MPP,
    seed: int | Sequence[int] = 0,
) -> np.ndarray:
    """Write a synthetic ovarian slide as a pyramidal TIFF.

    Parameters
    ----------
    path : str or Path
        The file to create. It must not exist.
    subtype : {"HGSC", "EN", "MC", "LGSC", "CC"}
        The tumor's subtype.
    size_px : tuple of int, default=(1536, 1024)
        Width and height in pixels, each from 64 to 100,000.
    mpp : float, default=0.625
        Microns per pixel, from 0.1 to 2.5.
    seed : int or sequence of int, default=0
        Seed of the random number generator.

    Returns
    -------
    ndarray of uint8, shape (mask_height, mask_width)
        The tumor mask (0 or 255), downsampled at least 8 times and to at most 1,024 pixels per side.
    """
    path = Path(path)
    check_geometry(size_px, mpp)
    if subtype not in SUBTYPES:
        raise InputError(f"subtype must be one of {', '.join(SUBTYPES)}, got {subtype!r}")
    if path.exists():
        raise InputError(f"{path} already exists. Remove it, or give another path")
    width, height = map(int, size_px)
    section = Section(subtype, width * mpp, height * mpp, np.random.default_rng(seed))
    with write_atomically(path) as temporary_path:
        _write_pyramid(temporary_path, _render_strips(section, width, height, mpp), width, height, mpp)
    downsample = max(8, max(width, height) / MAX_MASK_PX)
    mask_size = [max(1, round(side / downsample)) for side in size_px]
    x, y = ((np.arange(n) + 0.5) / n * side * mpp for n, side in zip(mask_size, size_px, strict=True))
    return section.is_salient(np.array(np.meshgrid(x, y))).astype(np.uint8) * 255


def render_block(section: Section, left: int, top: int, width: int, height: int, mpp: float) -> np.ndarray:
    """Return a rectangle of `section`, given in pixels at `mpp`, as a uint8 RGB image."""
    window = Window.from_microns(left * mpp, top * mpp, width * mpp, height * mpp)
    image, scale = section.render_window(window), mpp / RENDER_MPP
    x, y = window.to_pixels((np.array([left, top]) + 0.5) * mpp)
    if scale == 1:
        return image[round(y) : round(y) + height, round(x) : round(x) + width]
    if scale > 1:
        image = cv2.GaussianBlur(image, (0, 0), 0.4 * scale)
    transform = np.array([[scale, 0, x], [0, scale, y]])
    return cv2.warpAffine(image, transform, (width, height), flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)


def _render_strips(section: Section, width: int, height: int, mpp: float) -> Iterator[np.ndarray]:
    step = round(BLOCK_MICRONS / mpp)

    def fill_block(strip: np.ndarray, top: int, left: int) -> None:
        block_width = min(step, width - left)
        strip[:, left : left + step] = render_block(section, left, top, block_width, len(strip), mpp)

    for top in range(0, height, STRIP_PX):
        strip = np.empty((min(STRIP_PX, height - top), width, 3), np.uint8)
        parallel_map(partial(fill_block, strip, top), range(0, width, step))
        yield strip


def _write_pyramid(path: Path, strips: Iterator[np.ndarray], width: int, height: int, mpp: float) -> None:
    """Write levels downsampled by 4, as scanners do. Level 1 is buffered as JPEG, and level 2 as pixels."""
    import tifffile

    level1_tiles: list[bytes] = []
    level2_strips: list[np.ndarray] = []

    def encode_level0() -> Iterator[bytes]:
        for strip in strips:
            level1_strip = _downsample_image(strip)
            level1_tiles.extend(_encode_jpeg_tiles(level1_strip))
            level2_strips.append(_downsample_image(level1_strip))
            yield from _encode_jpeg_tiles(strip)

    with tifffile.TiffWriter(path, bigtiff=width * height > 1 << 30) as tiff:

        def write_level(tiles: Iterator[bytes], downsample: int) -> None:
            tiff.write(
                tiles,
                shape=(height // downsample, width // downsample, 3),
                dtype=np.uint8,
                tile=(TILE_PX, TILE_PX),
                compression="jpeg",
                photometric="ycbcr",
                subsampling=(2, 2),
                resolution=(1e4 / (mpp * downsample),) * 2,
                resolutionunit="centimeter",
                subfiletype=int(downsample > 1),
                description=CREDIT,
                metadata=None,
            )

        write_level(encode_level0(), 1)
        write_level(iter(level1_tiles), 4)
        image, downsample = np.vstack(level2_strips), 16
        while min(image.shape[:2]) >= TILE_PX // 4:
            write_level(_encode_jpeg_tiles(image), downsample)
            image, downsample = _downsample_image(image), 4 * downsample


def _downsample_image(image: np.ndarray) -> np.ndarray:
    """Downsample `image` by 4, dropping the remainder of each side."""
    height, width = len(image) // 4, image.shape[1] // 4
    if not height:
        return image[:0, :width]
    return cv2.resize(image[: 4 * height, : 4 * width], (width, height), interpolation=cv2.INTER_AREA)


def _encode_jpeg_tiles(image: np.ndarray) -> Iterator[bytes]:
    for top in range(0, len(image), TILE_PX):
        for left in range(0, image.shape[1], TILE_PX):
            tile = cv2.cvtColor(image[top : top + TILE_PX, left : left + TILE_PX], cv2.COLOR_RGB2BGR)
            bottom, right = TILE_PX - len(tile), TILE_PX - tile.shape[1]
            tile = cv2.copyMakeBorder(tile, 0, bottom, 0, right, cv2.BORDER_REPLICATE)
            yield cv2.imencode(".jpg", tile, [cv2.IMWRITE_JPEG_QUALITY, 88])[1].tobytes()
