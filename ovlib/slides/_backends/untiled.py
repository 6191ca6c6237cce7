"""Random access to an image that decodes top to bottom: in memory if small, otherwise via a tiled copy."""

import math
import threading
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np
from filelock import FileLock

from ovlib._utils.eviction import record_write, retain_entry
from ovlib._utils.files import compute_file_digest, get_cache_directory, write_atomically
from ovlib.errors import InputError
from ovlib.slides._backends import pixels
from ovlib.slides._backends.pixels import Box, PixelSource

TILE_SIZE = 512
COPY_FORMAT_VERSION = 2  # part of the cache key; increment it when decoding changes


class Decoder(Protocol):
    size: tuple[int, int]
    mpp: tuple[float, float] | None

    def read_bands(self, band_height: int) -> Iterator[np.ndarray]:
        """Yield the image from the top as uint8 RGB arrays of `band_height` rows; the last may have fewer."""

    def close(self) -> None: ...


class UntiledPixels:
    offset = (0, 0)
    is_tiled = False

    def __init__(self, path: Path, decoder: Decoder) -> None:
        self._path, self._decoder = path, decoder
        self.size, self.mpp = decoder.size, decoder.mpp
        self._lock = threading.Lock()
        self._content: np.ndarray | PixelSource | None = None
        self._initial_signature = _get_stat_signature(path)

    def get_downsamples(self) -> list[float]:
        content = self._get_content()
        return [1.0] if isinstance(content, np.ndarray) else content.get_downsamples()

    def read_region(self, level: int, box: Box) -> np.ndarray:
        content = self._get_content()
        if not isinstance(content, np.ndarray):
            return content.read_region(level, box)
        canvas = pixels.create_canvas(box[2], box[3])
        pixels.paste_image(canvas, content, -box[0], -box[1])
        return canvas

    def close(self) -> None:
        if self._content is not None and not isinstance(self._content, np.ndarray):
            self._content.close()
        self._content = None
        self._decoder.close()

    def _get_content(self) -> np.ndarray | PixelSource:
        with self._lock:
            if self._content is None:
                fits_in_memory = math.prod(self.size) <= pixels.MAX_IN_MEMORY_PIXELS
                self._content = self._decode_array() if fits_in_memory else self._open_tiled_copy()
                self._decoder.close()
            return self._content

    def _decode_array(self) -> np.ndarray:
        image = np.empty((*self.size[::-1], 3), np.uint8)
        for index, band in enumerate(self._decoder.read_bands(TILE_SIZE)):
            image[index * TILE_SIZE : (index + 1) * TILE_SIZE] = band
        return image

    def _open_tiled_copy(self) -> PixelSource:
        from ovlib.slides._backends.tiff import TiffPixels

        cache_key = f"{compute_file_digest(self._path)}-{COPY_FORMAT_VERSION}"
        copy_path = get_cache_directory("tiled") / f"{cache_key}.tif"
        digest_path = copy_path.with_suffix(".sha256")  # distinguishes a corrupt copy from a corrupt source
        retain_entry(copy_path)  # each root of a slide opens it again
        with FileLock(copy_path.with_suffix(".lock")):
            is_cached = copy_path.exists() and digest_path.exists()
            if not (is_cached and digest_path.read_bytes() == compute_file_digest(copy_path).encode()):
                with write_atomically(copy_path) as partial_path:
                    _write_pyramid(self._decoder, partial_path)
                    # Otherwise one version's pixels could be cached under another version's digest.
                    if _get_stat_signature(self._path) != self._initial_signature:
                        raise InputError(f"{self._path} changed while it was open. Open it again.")
                digest_path.write_text(compute_file_digest(copy_path))
                record_write(copy_path.stat().st_size)
            return TiffPixels(copy_path)


def _get_stat_signature(path: Path) -> tuple[int, ...]:
    stat = path.stat()
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _write_pyramid(decoder: Decoder, path: Path) -> None:
    """Write the image as a tiled TIFF, then append levels of half the size until one fits in a tile."""
    from ovlib.slides._backends.tiff import TiffPixels

    width, height = decoder.size
    _append_level(path, decoder.read_bands(TILE_SIZE), (width, height))
    while max(width, height) > TILE_SIZE and min(width, height) > 1:
        width, height = width // 2, height // 2
        with closing(TiffPixels(path)) as pyramid:
            _append_level(path, _read_half_scale(pyramid, width, height), (width, height))


def _read_half_scale(pyramid: PixelSource, width: int, height: int) -> Iterator[np.ndarray]:
    """Yield the bands of the last level of `pyramid`, downsampled by 2 to `width` x `height`."""
    level = len(pyramid.get_downsamples()) - 1
    for top in range(0, height, TILE_SIZE):
        band_height = min(TILE_SIZE, height - top)
        band = pyramid.read_region(level, (0, 2 * top, 2 * width, 2 * band_height))
        yield cv2.resize(band, (width, band_height), interpolation=cv2.INTER_AREA)


def _append_level(path: Path, bands: Iterator[np.ndarray], size: tuple[int, int]) -> None:
    import tifffile

    width, height = size
    # Lossless, so that level 0 does not depend on whether the image exceeds MAX_IN_MEMORY_PIXELS.
    tifffile.imwrite(
        path,
        (band[:, left : left + TILE_SIZE] for band in bands for left in range(0, width, TILE_SIZE)),
        shape=(height, width, 3),
        dtype=np.uint8,
        tile=(TILE_SIZE, TILE_SIZE),
        photometric="rgb",
        compression="zstd",
        compressionargs={"level": 1},
        predictor=True,
        subfiletype=int(path.exists()),
        metadata=None,
        bigtiff=True,
        append=True,
        maxworkers=1,
    )
