"""TIFF files, including Aperio SVS and OME-TIFF, read tile by tile with tifffile."""

import re
import threading
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffPage

from ovlib._utils.parallel import parallel_map
from ovlib.slides._backends import pixels, scenes, tiff_header
from ovlib.slides._backends.jpeg import EOI, SOI, SOS
from ovlib.slides._backends.pixels import WHITE, Box
from ovlib.slides._backends.tiff_header import JPEG_COMPRESSIONS, Planes, compute_downsample
from ovlib.slides._backends.tiff_scale import read_mpp

# The grayscale constants hold only the scale bits, so they combine with IMREAD_COLOR_RGB.
JPEG_REDUCTION_FLAGS = {
    1: cv2.IMREAD_GRAYSCALE,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}
ADOBE_RGB_SEGMENT = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"  # without it, decoders assume YCbCr
RAW_STRIP_HEIGHT = 64  # uncompressed data is read in strips of this height, whatever its RowsPerStrip


class TiffPixels:
    """The image in a TIFF file and its reduced copies. Strips are read as wide tiles."""

    offset = (0, 0)

    def __init__(self, path: Path) -> None:
        self._file = tifffile.TiffFile(path)
        self._lock = threading.Lock()
        self._last_strip: tuple[tuple[int, ...], np.ndarray | None] = ((), None)
        try:
            levels, unverified = tiff_header.classify_pages(self._file, path)
            self._base_planes = levels[0]
            self.base = self._base_planes[0]
            self.is_tiled = self.base.is_tiled
            self.size = (self.base.imagewidth, self.base.imagelength)
            self.mpp = read_mpp(self._file, self.base)
            limit, description = pixels.MAX_STRIP_PIXELS, "one compressed TIFF strip or tile"
            pixels.check_pixel_count(path, _get_tile_size(self.base), limit, description)
            self._check_single_scene(levels, unverified, path)
        except BaseException:
            self.close()
            raise
        # JPEG decodes directly at 1/2, 1/4 or 1/8 scale, which provides additional levels.
        self._levels = [(planes, 1) for planes in levels]
        for reduction in (2, 4, 8):
            self._levels += [(planes, reduction) for planes in levels if _is_reducible(planes[0], reduction)]

    @property
    def needs_openslide(self) -> bool:
        """Whether the file has tiles that OpenSlide decodes and tifffile does not."""
        return any(_requires_openslide(planes[0]) for planes, reduction in self._levels if reduction == 1)

    def get_downsamples(self) -> list[float]:
        return [compute_downsample(self.base, planes[0]) * reduction for planes, reduction in self._levels]

    def read_region(self, level: int, box: Box) -> np.ndarray:
        return self._read_planes(*self._levels[level], box)

    def read_bands(self, band_height: int) -> Iterator[np.ndarray]:
        width, height = self.size
        for top in range(0, height, band_height):
            yield self.read_region(0, (0, top, width, min(band_height, height - top)))

    def close(self) -> None:
        self._last_strip = ((), None)
        self._file.close()

    def _check_single_scene(self, levels: list[Planes], unverified: list[Planes], path: Path) -> None:
        """Compare each page that the header leaves ambiguous with the next larger level."""
        verified = list(levels)
        for planes in sorted(unverified, key=lambda planes: -planes[0].imagewidth):
            page = planes[0]
            larger_levels = (level for level in verified if level[0].imagewidth > page.imagewidth)
            larger = min(larger_levels, key=lambda level: level[0].imagewidth)
            scale = (larger[0].imagewidth / page.imagewidth, larger[0].imagelength / page.imagelength)
            if (factor := compute_downsample(larger[0], page)).is_integer():  # the sides were rounded
                scale = (factor, factor)
            if min(scale) <= scenes.MAX_VERIFIED_DOWNSAMPLE:
                box = _select_sample_box(page)
                sample = self._read_planes(planes, 1, box)
                if not scenes.is_reduced_copy(sample, box[:2], scale, partial(self._read_planes, larger, 1)):
                    raise tiff_header.create_scenes_error(path, self.base, page)
            verified.append(planes)

    def _read_planes(self, planes: Planes, reduction: int, box: Box) -> np.ndarray:
        page = planes[0]
        x, y, width, height = box
        tile_width, tile_height = (side // reduction for side in _get_tile_size(page))
        right, bottom = -(-page.imagewidth // reduction), -(-page.imagelength // reduction)
        column_count = -(-right // tile_width)
        columns = range(max(x, 0) // tile_width, -(-min(x + width, right) // tile_width))
        rows = range(max(y, 0) // tile_height, -(-min(y + height, bottom) // tile_height))
        canvas = pixels.create_canvas(width, height)
        read_tile = self._read_tile if page.is_tiled else self._read_strip

        def paste_rows(row_batch: range) -> None:
            for row, column in product(row_batch, columns):
                left, top = column * tile_width, row * tile_height
                tile = read_tile(planes, row * column_count + column, reduction)
                if tile is not None:
                    pixels.paste_image(canvas, tile[: bottom - top, : right - left], left - x, top - y)

        step = max(1, 64 // max(1, len(columns)))  # about 64 tiles per task, to amortize thread overhead
        parallel_map(paste_rows, [rows[start : start + step] for start in range(0, len(rows), step)])
        return canvas

    def _read_strip(self, planes: Planes, index: int, reduction: int) -> np.ndarray | None:
        """Call `_read_tile` with a one-entry cache, since one strip can hold the whole image."""
        key, (last_key, strip) = (planes[0].offset, index, reduction), self._last_strip
        if key != last_key:
            strip = self._read_tile(planes, index, reduction)
            self._last_strip = key, strip
        return strip

    def _read_bytes(self, offset: int, byte_count: int) -> bytes:
        with self._lock:
            self._file.filehandle.seek(offset)
            data = self._file.filehandle.read(byte_count)
        if len(data) < byte_count:
            raise ValueError(f"the file is cut short: read {len(data)} of {byte_count} bytes at {offset}")
        return data

    def _read_segment(self, page: TiffPage, index: int) -> bytes:
        data = self._read_bytes(page.dataoffsets[index], page.databytecounts[index])
        # JPEG decoders fill truncated data with gray and report no error.
        if data and page.compression == COMPRESSION.JPEG and (data[:2] != SOI or EOI not in data):
            raise ValueError(f"JPEG tile {index} has no SOI or no EOI marker")
        return data

    def _read_tile(self, planes: Planes, index: int, reduction: int) -> np.ndarray | None:
        """Return one tile as uint8 RGB, or None if it is not stored."""
        page = planes[0]
        if not _is_raw(page) and not page.databytecounts[index]:
            return None
        if _is_plain_jpeg(page):
            return _decode_jpeg(page, self._read_segment(page, index), reduction)
        tile = self._read_samples(planes, index)
        if page.photometric == PHOTOMETRIC.PALETTE:
            colors = page.colormap.T
            return (colors // (257 if colors.max() > WHITE else 1)).astype(np.uint8)[tile[..., 0]]
        has_alpha = tile.shape[2] == 4 and EXTRASAMPLE.UNSPECIFIED not in page.extrasamples
        white_level = WHITE if tile.dtype == np.uint8 else self._white_level
        premultiplied = EXTRASAMPLE.ASSOCALPHA in page.extrasamples
        tile = tile[..., : 3 + has_alpha]
        return pixels.convert_to_rgb8(tile, white_level, 2**page.bitspersample - 1, premultiplied)

    def _read_samples(self, planes: Planes, index: int) -> np.ndarray:
        """Return a tile as (height, width, channels) at its stored bit depth, in any planar layout."""
        page = planes[0]
        sources = product(planes, range(page.shaped[0]))
        parts = [self._decode_plane(plane_page, plane, index) for plane_page, plane in sources]
        samples = parts[0] if len(parts) == 1 else _stack_planes(parts)
        is_converted = len(parts) == 1 and page.compression in JPEG_COMPRESSIONS  # by the JPEG decoder
        is_ycbcr = page.photometric == PHOTOMETRIC.YCBCR and not is_converted
        return pixels.convert_ycbcr_to_rgb(samples) if is_ycbcr else samples

    def _decode_plane(self, page: TiffPage, plane: int, index: int) -> np.ndarray:
        """Return tile `index` of one sample plane, as (height, width, interleaved channels)."""
        if _is_raw(page):
            dtype, top = page.dtype.newbyteorder(self._file.byteorder), index * RAW_STRIP_HEIGHT
            row_bytes = page.imagewidth * page.shaped[4] * dtype.itemsize
            offset = page.dataoffsets[0] + (plane * page.imagelength + top) * row_bytes
            data = self._read_bytes(offset, min(RAW_STRIP_HEIGHT, page.imagelength - top) * row_bytes)
            return np.frombuffer(data, dtype).reshape(-1, page.imagewidth, page.shaped[4])
        index += plane * len(page.dataoffsets) // page.shaped[0]
        data = self._read_segment(page, index)
        if page.compression == COMPRESSION.JPEG and page.bitspersample == 8 and page.shaped[4] == 1:
            return _decode_jpeg(page, data, 1)[..., :1]
        return page.decode(data, index, jpegtables=page.jpegtables)[0][0]

    @cached_property
    def _white_level(self) -> int:
        """The full scale of a 16-bit file, estimated from evenly spaced tiles."""
        stored_indices = np.flatnonzero(_get_tile_byte_counts(self.base))
        sample = np.unique(stored_indices[np.linspace(0, len(stored_indices) - 1, 61).astype(int)]).tolist()
        return pixels.infer_white_level(self._read_samples(self._base_planes, index) for index in sample)


def _requires_openslide(page: TiffPage) -> bool:
    if page.parent.is_svs and page.is_tiled:  # tiles in YCbCr, or omitted and derived from a finer level
        return page.compression == COMPRESSION.APERIO_JP2000_YCBC or 0 in page.databytecounts
    return page.photometric == PHOTOMETRIC.YCBCR and page.compression not in JPEG_COMPRESSIONS


def _is_raw(page: TiffPage) -> bool:
    """Whether the samples are untiled, uncompressed and contiguous, so that any row can be read alone."""
    return not page.is_tiled and page.is_final


def _get_tile_size(page: TiffPage) -> tuple[int, int]:
    if page.is_tiled:
        return page.tilewidth, page.tilelength
    return page.imagewidth, RAW_STRIP_HEIGHT if _is_raw(page) else page.rowsperstrip


def _get_tile_byte_counts(page: TiffPage) -> np.ndarray:
    """Return the stored size of the first plane's tiles, as (rows, columns). Raw strips count as 1."""
    tile_width, tile_height = _get_tile_size(page)
    shape = (-(-page.imagelength // tile_height), -(-page.imagewidth // tile_width))
    return np.ones(shape) if _is_raw(page) else np.reshape(page.databytecounts[: shape[0] * shape[1]], shape)


def _select_sample_box(page: TiffPage) -> Box:
    """Return a box around the largest stored tile, which has the most detail. Ties use the median index."""
    byte_counts = _get_tile_byte_counts(page)
    candidates = np.argwhere(byte_counts == byte_counts.max())
    center = (candidates[len(candidates) // 2][::-1] + 0.5) * _get_tile_size(page)
    page_size = np.array([page.imagewidth, page.imagelength])
    box_size = np.minimum(page_size, scenes.SAMPLE_SIDE)
    origin = np.clip(center.astype(int) - box_size // 2, 0, page_size - box_size)
    return tuple(np.concatenate([origin, box_size]).tolist())


def _is_plain_jpeg(page: TiffPage) -> bool:
    return page.compression == COMPRESSION.JPEG and page.bitspersample == 8 and page.shaped[4] == 3


def _is_reducible(page: TiffPage, reduction: int) -> bool:
    return _is_plain_jpeg(page) and not any(side % reduction for side in _get_tile_size(page))


def _decode_jpeg(page: TiffPage, data: bytes, reduction: int) -> np.ndarray:
    color_space = ADOBE_RGB_SEGMENT if page.photometric == PHOTOMETRIC.RGB else b""
    stream = b"".join([SOI, color_space, (page.jpegtables or b"")[2:-2], data[2:]])
    flags = JPEG_REDUCTION_FLAGS[reduction] | cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
    tile = cv2.imdecode(np.frombuffer(stream, np.uint8), flags)
    if tile is None or _has_zeroed_data(stream):
        raise ValueError(f"a JPEG tile of {len(data):,} bytes is corrupt")
    return tile


def _stack_planes(planes: list[np.ndarray]) -> np.ndarray:
    """Stack planes as channels, enlarging subsampled chroma planes to the size of the first."""
    size = planes[0].shape[1::-1]
    resized = [plane if plane.shape == planes[0].shape else cv2.resize(plane, size) for plane in planes]
    return np.dstack(resized)


def _has_zeroed_data(jpeg: bytes) -> bool:
    """Whether an incomplete copy left a run of zeros, which decoders render as stripes without an error.

    A valid tile has such a run only if it is uniform and zero bits encode symbol 0 in every Huffman table.
    """
    scan = jpeg.find(SOS)
    if jpeg.find(bytes(256), scan, jpeg.rfind(EOI)) < 0:
        return False
    return any(first_symbol != b"\0" for first_symbol in re.findall(rb"(?s)\xff\xc4.{19}(.)", jpeg[:scan]))
