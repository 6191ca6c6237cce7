"""Decoders of PNG, JPEG and WebP (libvips) and of BMP (Pillow, since libvips has no BMP loader)."""

import os
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyvips

from ovlib.slides._backends import pixels
from ovlib.slides._backends.jpeg import normalize_jpeg
from ovlib.slides._backends.pixels import create_color_error

MICRONS_PER_INCH = 25_400
_CACHE_LIMIT_LOCK = threading.Lock()


class VipsDecoder:
    def __init__(self, path: Path, file_type: str) -> None:
        """`file_type` is "png", "jpeg" or "webp"."""
        self._path, self._file_type = path, file_type
        image = self._load_image()
        self.size = (image.width, image.height)
        self.mpp = (1000 / image.xres, 1000 / image.yres) if image.xres * image.yres else None
        if image.bands < 3:
            raise create_color_error(path, "a grayscale image")
        if image.interpretation == "cmyk":
            raise create_color_error(path, "in the color space CMYK")
        if image.get_n_pages() > 1:
            raise create_color_error(path, f"a stack of {image.get_n_pages()} images")
        if image.get_typeof("interlaced"):  # the decoder buffers the whole image
            pixels.check_pixel_count(path, self.size, pixels.MAX_INTERLACED_PIXELS, "an interlaced image")
        self._is_16_bit = image.format == "ushort"
        self._unread_images = [image]  # a sequential image can be decoded only once

    def read_bands(self, band_height: int) -> Iterator[np.ndarray]:
        white_level = pixels.WHITE
        if self._is_16_bit:
            white_level = pixels.infer_white_level(self._decode_bands(band_height))
        for band in self._decode_bands(band_height):
            yield pixels.convert_to_rgb8(band, white_level)

    def close(self) -> None:
        self._unread_images = []

    def _decode_bands(self, band_height: int) -> Iterator[np.ndarray]:
        """Yield bands of stored samples. After a decoding error, continue with the next variant."""
        (width, height), next_row = self.size, 0
        for image in self._load_variants():
            region = pyvips.Region.new(image)
            try:
                for top in range(0, height, band_height):
                    data = region.fetch(0, top, width, min(band_height, height - top))
                    if top == next_row:
                        samples = np.frombuffer(data, np.uint16 if self._is_16_bit else np.uint8)
                        yield samples.reshape(-1, width, image.bands)
                        next_row += band_height
                return
            except pyvips.Error as error:
                # libvips's error buffer also holds warnings about earlier files.
                reason = error.detail.strip().rpartition("\n")[2] or "the image data is corrupt"
            finally:
                _flush_operation_cache()
        raise ValueError(reason)

    def _load_variants(self) -> Iterator[pyvips.Image]:
        """Yield the unmodified image and then, for JPEG, its normalized forms."""
        yield self._unread_images.pop() if self._unread_images else self._load_image()
        if self._file_type == "jpeg":
            for strip_padding in (False, True):
                data = normalize_jpeg(self._path.read_bytes(), strip_padding)
                yield pyvips.Image.jpegload_buffer(data, access="sequential", fail_on="warning")

    def _load_image(self) -> pyvips.Image:
        # Source loaders bypass libvips's operation cache, whose key for file loaders is only the file name.
        source = pyvips.Source.new_from_file(os.fsencode(self._path))
        fail_on = "warning" if self._file_type == "jpeg" else "error"  # libjpeg only warns of corrupt data
        loader = getattr(pyvips.Image, f"{self._file_type}load_source")
        return loader(source, access="sequential", fail_on=fail_on)


def _flush_operation_cache() -> None:
    """Release the decoder buffers that libvips's cached operations retain, and keep the process's limit."""
    with _CACHE_LIMIT_LOCK:
        limit = pyvips.cache_get_max()
        pyvips.cache_set_max(0)
        pyvips.cache_set_max(limit)


class BmpDecoder:
    def __init__(self, path: Path) -> None:
        from PIL.BmpImagePlugin import BmpImageFile  # `Image.open` would apply Pillow's own size limit

        with BmpImageFile(path) as image:
            self.size, dpi = image.size, image.info.get("dpi", (0, 0))
            if image.mode in ("1", "L"):
                raise create_color_error(path, "a grayscale image")
        pixels.check_pixel_count(path, self.size, pixels.MAX_INTERLACED_PIXELS, "a BMP image")
        self._path = path
        self.mpp = (MICRONS_PER_INCH / dpi[0], MICRONS_PER_INCH / dpi[1]) if all(dpi) else None

    def read_bands(self, band_height: int) -> Iterator[np.ndarray]:
        from PIL.BmpImagePlugin import BmpImageFile

        with BmpImageFile(self._path) as image:
            for top in range(0, image.height, band_height):
                band = image.crop((0, top, image.width, min(top + band_height, image.height)))
                yield pixels.composite_on_white(np.asarray(band.convert("RGBA")))

    def close(self) -> None:
        """No file stays open between calls."""
