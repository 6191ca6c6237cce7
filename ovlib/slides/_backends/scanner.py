"""Scanner formats (NDPI, MIRAX, DICOM, Leica, Philips, Ventana, Zeiss and others), read with OpenSlide."""

from configparser import ConfigParser
from contextlib import suppress
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import openslide

from ovlib.errors import InputError
from ovlib.slides._backends import dicom, pixels
from ovlib.slides._backends.pixels import Box, convert_ycbcr_to_rgb

BLOCK_SIDE = 2048  # OpenSlide makes several RGBA copies of each requested block


class ScannerPixels:
    is_tiled = True

    def __init__(self, path: Path) -> None:
        self._path = _find_main_file(path)
        if detect_vendor(self._path) == "leica":
            _check_leica_header(self._path)
        self._slide = openslide.OpenSlide(self._path)
        self._is_ycbcr: dict[int, bool] = {}
        properties = self._slide.properties
        self.size = self._slide.dimensions
        if min(self.size) < 1:
            raise ValueError(f"the image size in the header must be positive, got {self.size}")
        self.offset = _get_bounds_offset(self._slide)
        x_mpp, y_mpp = (float(properties.get(f"openslide.mpp-{axis}", 0)) for axis in "xy")
        self.mpp = (x_mpp, y_mpp or x_mpp) if x_mpp else None

    def get_downsamples(self) -> list[float]:
        return list(self._slide.level_downsamples)

    def read_region(self, level: int, box: Box) -> np.ndarray:
        x, y, width, height = box
        downsample = self._slide.level_downsamples[level]
        if level not in self._is_ycbcr:
            self._is_ycbcr[level] = self._returns_ycbcr(level)
        canvas = pixels.create_canvas(width, height)
        for top, left in product(range(max(-y, 0), height, BLOCK_SIDE), range(max(-x, 0), width, BLOCK_SIDE)):
            corner = (round((x + left) * downsample), round((y + top) * downsample))
            block_size = (min(BLOCK_SIDE, width - left), min(BLOCK_SIDE, height - top))
            block = np.asarray(self._slide.read_region(corner, level, block_size))
            rgba = convert_ycbcr_to_rgb(block) if self._is_ycbcr[level] else block
            pixels.paste_image(canvas, pixels.composite_on_white(rgba), left, top)
        return canvas

    def close(self) -> None:
        self._slide.close()

    def _returns_ycbcr(self, level: int) -> bool:
        """Whether this version of OpenSlide returns unconverted YCbCr for a mislabeled DICOM `level`."""
        if self._slide.properties["openslide.vendor"] != "dicom":
            return False
        width, height = self._slide.level_dimensions[level]
        for file in list_slide_files(self._path):
            if (frame := dicom.read_mislabeled_frame(file, width)) is not None:
                frame = frame[:height, :width].astype(int)
                samples = np.asarray(self._slide.read_region((0, 0), level, frame.shape[1::-1]))
                converted_error = np.abs(convert_ycbcr_to_rgb(samples)[..., :3] - frame).mean()
                return bool(converted_error < np.abs(samples[..., :3] - frame).mean())
        return False


def detect_vendor(path: Path) -> str | None:
    return openslide.OpenSlide.detect_format(path)


def read_bounds_offset(path: Path, size: tuple[int, int]) -> tuple[int, int]:
    """Return the origin of OpenSlide's bounds, or (0, 0) if it does not open `path` as an image of `size`."""
    with suppress(openslide.OpenSlideError), openslide.OpenSlide(path) as slide:
        if slide.dimensions == size:
            return _get_bounds_offset(slide)
    return 0, 0


def _get_bounds_offset(slide: openslide.OpenSlide) -> tuple[int, int]:
    x, y = (int(slide.properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
    return x, y


def _check_leica_header(path: Path) -> None:
    """Raise ValueError for two missing header elements on which OpenSlide crashes the process."""
    import tifffile

    for collection in ElementTree.fromstring(tifffile.tiffcomment(path)):
        width, height = collection.get("sizeX"), collection.get("sizeY")
        full_view = {"offsetX": "0", "offsetY": "0", "sizeX": width, "sizeY": height}
        for image in collection.iterfind("{*}image"):
            is_overview = any(full_view.items() <= view.attrib.items() for view in image.iterfind("{*}view"))
            if not is_overview and not image.findtext("{*}scanSettings/{*}objectiveSettings/{*}objective"):
                raise ValueError("an <image> element in the header has no <objective>")
            if not any(level.get("z", "0") == "0" for level in image.iterfind("{*}pixels/{*}dimension")):
                raise ValueError("an <image> element in the header has no <dimension> with z=0")


def list_slide_files(path: Path) -> list[Path]:
    """Return every file that OpenSlide reads for this slide."""
    path = _find_main_file(path)
    companions: list[Path] = []
    if path.suffix.lower() == ".mrxs":
        companions = list(path.with_suffix("").iterdir())
    elif path.suffix.lower() in (".vms", ".vmu"):
        config = ConfigParser(interpolation=None, strict=False)
        config.read(path, encoding="utf-8")
        companions = [path.parent / value for section in config.values() for value in section.values()]
    elif detect_vendor(path) == "dicom":
        with openslide.OpenSlide(path) as slide:
            series_uid = slide.properties["dicom.SeriesInstanceUID"]
        companions = [file for file in _list_dicom_files(path.parent) if dicom.is_in_series(file, series_uid)]
    return sorted({path, *(file for file in companions if file.is_file())})


def _list_dicom_files(directory: Path) -> list[Path]:
    return [file for file in sorted(directory.iterdir()) if file.is_file() and detect_vendor(file) == "dicom"]


def _find_main_file(path: Path) -> Path:
    """Return the file to pass to OpenSlide: `path`, or the first file of a DICOM directory."""
    if not path.is_dir():
        return path
    files = _list_dicom_files(path)
    if not files:
        raise InputError(f"{path} is a directory that contains no DICOM slide. Specify an image file.")
    if list_slide_files(files[0]) != files:
        raise InputError(f"{path} contains more than one DICOM series. Specify one file of the slide.")
    return files[0]
