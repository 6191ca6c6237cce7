"""Reading any box of a slide or a region image at any scale, for every supported file format."""

import errno
import math
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import pairwise, product
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from ovlib.errors import InputError, Unavailable, is_allocation_failure
from ovlib.slides._backends import pixels
from ovlib.slides._backends.file_types import detect_file_type
from ovlib.slides._backends.untiled import Decoder, UntiledPixels

FLAT_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".webp"})
TIFF_SUFFIXES = frozenset({".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff", ".svs"})
SCANNER_SUFFIXES = frozenset(
    {".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide", ".czi", ".avs", ".dcm"}
)
IMAGE_SUFFIXES = FLAT_SUFFIXES | TIFF_SUFFIXES | SCANNER_SUFFIXES

PLAUSIBLE_MPP = (0.05, 5.0)  # excludes print resolutions: 72 dpi is 353 microns per pixel
ALLOWED_MPP = (0.01, 100.0)
SCALE_TOLERANCE = 1.02  # scales within this ratio are treated as equal, such as downsamples of 4.0003 and 4
MAX_REGION_PIXELS = 100_000_000
MAX_CHUNK_SIDE = 5200  # the longest side decoded at once, about 80 MB


class Slide:
    """An open image, returned by `open_slide`. It is a context manager, and reading is thread-safe.

    Attributes
    ----------
    path : Path
        The image file or DICOM directory.
    size : tuple of 2 int
        Width and height in level-0 (full-resolution) pixels.
    offset : tuple of 2 int
        Top left corner of the scanned area, which QuPath uses as its origin.
    mpp : float or None
        Microns per level-0 pixel, if known.
    """

    def __init__(self, path: Path, source: pixels.PixelSource, mpp: float | None) -> None:
        self.path = path
        self.size = source.size
        self.offset = source.offset
        self.mpp = mpp
        self._source = source

    def read(
        self, box: Sequence[int] | np.ndarray, out_size: int | tuple[int, int], keep_black: bool = False
    ) -> np.ndarray:
        """Read a box, resized by area averaging.

        Parameters
        ----------
        box : sequence of 4 int
            x, y, width and height in level-0 pixels. It may extend outside the image.
        out_size : int or tuple of 2 int
            Side, or width and height, of the result.
        keep_black : bool, default=False
            Keep black (unscanned) areas instead of converting them to white.

        Returns
        -------
        uint8 ndarray of shape (out_height, out_width, 3)
            RGB. Transparent pixels and those outside the image are white.
        """
        x, y, width, height = (int(value) for value in box)
        out_width, out_height = (int(side) for side in np.broadcast_to(out_size, 2))
        if min(width, height, out_width, out_height) < 1:
            raise InputError(f"Sizes must be positive, got a {width} x {height} box and out_size={out_size}.")
        with _translate_errors(self.path):
            downsamples = self._source.get_downsamples()
            max_downsample = max(1.0, min(width / out_width, height / out_height) * SCALE_TOLERANCE)
            downsample = max(value for value in downsamples if value <= max_downsample)
            level = downsamples.index(downsample)
            out = np.empty((out_height, out_width, 3), np.uint8)
            for (rows, top, chunk_height), (columns, left, chunk_width) in product(
                _split_axis(y / downsample, height / downsample, out_height),
                _split_axis(x / downsample, width / downsample, out_width),
            ):
                target = out[rows, columns]
                if left * downsample >= self.size[0] or top * downsample >= self.size[1]:
                    target[:] = pixels.WHITE
                    continue
                chunk = self._source.read_region(level, (left, top, chunk_width, chunk_height))
                if not keep_black:
                    pixels.whiten_unscanned(chunk)
                cv2.resize(chunk, target.shape[1::-1], dst=target, interpolation=cv2.INTER_AREA)
        return out

    def read_thumbnail(self, max_side: int = 1024) -> np.ndarray:
        """Read the whole image at a reduced size.

        Parameters
        ----------
        max_side : int, default=1024
            Maximum width and height of the result. A smaller image is not upsampled.

        Returns
        -------
        uint8 ndarray of shape (height, width, 3)
            RGB.
        """
        scale = min(1.0, max_side / max(self.size))
        width, height = (max(1, round(side * scale)) for side in self.size)
        return self.read((0, 0, *self.size), (width, height))

    def close(self) -> None:
        """Release the file handle and any decoded pixels."""
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        scale = f"{self.mpp:.4g} microns per pixel" if self.mpp else "no scale"
        return f"<Slide {self.path.name}: {self.size[0]:,} x {self.size[1]:,} pixels, {scale}>"


def open_slide(path: str | Path, mpp: float | None = None) -> Slide:
    """Open an image, reading only its header.

    Parameters
    ----------
    path : str or Path
        An image file or a DICOM directory.
    mpp : float in [0.01, 100] or None, default=None
        Microns per pixel. None uses the scale that the file records, if it is plausible.

    Returns
    -------
    Slide
        The open image, which the caller closes.

    Raises
    ------
    InputError
        If the file is missing, corrupt, too large or unsupported, or `mpp` is out of range.
    """
    path = Path(path)
    check_mpp(mpp)
    with _translate_errors(path):
        source = _open_source(path)
    width, height = source.size
    if max(width, height) > pixels.MAX_SIDE or width * height > pixels.MAX_PIXELS:
        source.close()
        raise InputError(
            f"{path} is {width:,} x {height:,} pixels; the limit is {pixels.MAX_SIDE:,} per side and "
            f"{pixels.MAX_PIXELS:,} in total. Crop it to the tissue."
        )
    return Slide(path, source, _get_plausible_mpp(source.mpp) if mpp is None else float(mpp))


def check_mpp(mpp: float | None, source_text: str = "") -> None:
    """Raise InputError if `mpp` is outside ALLOWED_MPP. The message quotes `source_text` if given."""
    low, high = ALLOWED_MPP
    if mpp is not None and not low <= mpp <= high:
        raise InputError(
            f"mpp is {source_text or mpp}, but must be from {low:g} to {high:g} microns per pixel "
            "(about 0.25 at 40x, 0.5 at 20x)"
        )


def detect_kind(path: str | Path) -> str:
    """Return "slide" for scanner formats, tiled TIFFs and images over MAX_REGION_PIXELS, else "roi"."""
    path = Path(path)
    if path.is_dir() or path.suffix.lower() in SCANNER_SUFFIXES | {".svs"}:
        return "slide"
    with _translate_errors(path), closing(_open_source(path)) as source:
        return "slide" if source.is_tiled or math.prod(source.size) > MAX_REGION_PIXELS else "roi"


def list_source_files(path: str | Path) -> list[Path]:
    """Return every file that stores part of the slide, in a deterministic order."""
    path = Path(path)
    with _translate_errors(path):
        if path.is_file() and path.suffix.lower() in FLAT_SUFFIXES | TIFF_SUFFIXES:
            return [path]
        from ovlib.slides._backends import scanner

        return scanner.list_slide_files(path)


def _open_source(path: Path) -> pixels.PixelSource:
    """Select the backend by file signature, since suffixes are often wrong."""
    is_scanner_file = path.is_dir() or path.suffix.lower() in SCANNER_SUFFIXES
    file_type = None if is_scanner_file else detect_file_type(path)
    if file_type not in (None, "tiff"):
        from ovlib.slides._backends.flat import BmpDecoder, VipsDecoder

        return _open_untiled(path, BmpDecoder(path) if file_type == "bmp" else VipsDecoder(path, file_type))
    from ovlib.slides._backends import scanner

    # Other vendors' TIFFs have overlapping tiles or several scenes, which only OpenSlide stitches.
    if file_type == "tiff" and scanner.detect_vendor(path) in (None, "aperio", "generic-tiff"):
        return _open_tiff(path)
    return scanner.ScannerPixels(path)


def _open_tiff(path: Path) -> pixels.PixelSource:
    from ovlib.slides._backends import scanner
    from ovlib.slides._backends.tiff import TiffPixels

    tiff = TiffPixels(path)
    if not tiff.is_tiled:
        return tiff if math.prod(tiff.size) <= pixels.MAX_IN_MEMORY_PIXELS else _open_untiled(path, tiff)
    if not tiff.needs_openslide:
        if 0 in tiff.base.databytecounts:  # only a sparse TIFF has bounds
            tiff.offset = scanner.read_bounds_offset(path, tiff.size)
        return tiff
    tiff.close()
    source = scanner.ScannerPixels(path) if scanner.detect_vendor(path) else None
    if source is None or source.size != tiff.size:
        raise InputError(
            f"{path} has tiles that only OpenSlide decodes (YCbCr without JPEG), but OpenSlide requires the "
            "full-resolution image to be the first page. Export it as an RGB TIFF."
        )
    source.mpp = tiff.mpp or source.mpp  # OpenSlide ignores OME and ImageJ metadata
    return source


def _open_untiled(path: Path, decoder: Decoder) -> pixels.PixelSource:
    try:
        pixels.check_pixel_count(path, decoder.size, pixels.MAX_UNTILED_PIXELS, "an untiled image")
    except InputError:
        decoder.close()
        raise
    return UntiledPixels(path, decoder)


def _get_plausible_mpp(recorded_mpp: tuple[float, float] | None) -> float | None:
    """Return the recorded scale if the pixels are square and within PLAUSIBLE_MPP, otherwise None."""
    if recorded_mpp is None:
        return None
    low, high = sorted(recorded_mpp)
    is_plausible = PLAUSIBLE_MPP[0] <= low and high <= min(PLAUSIBLE_MPP[1], low * SCALE_TOLERANCE)
    return recorded_mpp[0] if is_plausible else None


def _split_axis(start: float, length: float, out_length: int) -> list[tuple[slice, int, int]]:
    """Split one axis of a read into (output slice, source start, source length) chunks."""
    n_chunks = min(math.ceil(length / MAX_CHUNK_SIDE), out_length)
    boundaries = [out_length * i // n_chunks for i in range(n_chunks + 1)]
    edges = [(index, math.floor(start + index * length / out_length + 0.5)) for index in boundaries]
    return [(slice(a, b), first, max(1, last - first)) for (a, first), (b, last) in pairwise(edges)]


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    """Convert decoder exceptions, which have arbitrary types for a corrupt file, to InputError."""
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} does not exist. Check the path.")
    try:
        yield
    except InputError, MemoryError:
        raise
    except ImportError as error:
        raise Unavailable(f"A library required to read {path} cannot be loaded: {error}") from error
    except PermissionError as error:
        raise InputError(f"{path} cannot be read: {error}. Check the permissions.") from error
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        if is_allocation_failure(error):
            raise MemoryError(str(error)) from error
        reason = " ".join(str(error).split())
        raise InputError(
            f"{path} cannot be read: it is damaged or in an unsupported format ({reason}). "
            "Copy or export it again."
        ) from error
