"""Classification of a TIFF file's pages: the main image, its levels, associated images and other scenes."""

import math
import re
from pathlib import Path

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TIFF, TiffFile, TiffPage

from ovlib.errors import InputError
from ovlib.slides._backends.pixels import create_color_error
from ovlib.slides._backends.tiff_scale import find_ome_pixels, read_mpp

JPEG_COMPRESSIONS = (COMPRESSION.JPEG, COMPRESSION.OJPEG)
GRAYSCALE = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
ASSOCIATED_NAME = re.compile(r"(?<![a-z])(label|macro|overview|thumbnail|preview)(image)?(?![a-z])", re.I)
MAX_NAME_LENGTH = 200  # a longer description is metadata, which may contain those words for any page
MAX_ASSOCIATED_SIDE = 4_096
MAX_UNNAMED_AREA_FRACTION = 0.01
MAX_ICON_SIDE = 64

Planes = list[TiffPage]  # one page with all channels, or three grayscale pages in RGB order


def classify_pages(file: TiffFile, path: Path) -> tuple[list[Planes], list[Planes]]:
    """Return the pyramid's levels, largest first, and the pages that the header leaves ambiguous.

    Those have the main image's aspect ratio, so they are reduced copies of it or other scenes. Raise
    InputError for a page that can only be another scene.
    """
    pages = [page.aspage() for page in file.pages]
    pages += [child for page in pages for child in _get_subpages(page) if _get_area(child) > _get_area(page)]
    named_offsets = _find_named_pages(file, pages)
    base = _select_base(file, pages, named_offsets)
    if base.offset in named_offsets:  # so the names do not distinguish associated images
        named_offsets = set()
    planes = [base] if file.is_svs else _group_planes(pages, base)
    channel_order = _find_rgb_order(file, planes)
    if channel_order is None:
        _check_color_space(base, max(len(planes), (file.imagej_metadata or {}).get("images", 1)), path)

    def get_level(page: TiffPage, siblings: list[TiffPage]) -> Planes:
        group = _group_planes(siblings, page)
        return [group[index] for index in channel_order] if channel_order and len(group) == 3 else [page]

    subpages = [child for plane in planes for child in _get_subpages(plane)]
    levels, unverified = {base.shape: get_level(base, planes)}, []
    for page in subpages:
        if _is_usable_level(base, page):
            levels.setdefault(page.shape, get_level(page, subpages))
    for page in pages:
        is_mask = page.is_mask or (page.photometric in GRAYSCALE and not channel_order)
        if page.shape == base.shape or is_mask or page.offset in named_offsets:
            continue
        if _has_same_aspect_ratio(base, page) and page.imagewidth < base.imagewidth:
            if not subpages and _is_usable_level(base, page):
                levels.setdefault(page.shape, get_level(page, pages))
            if not (page.is_reduced or file.is_svs):
                unverified.append(get_level(page, pages))
        elif not _is_unnamed_associated_image(file, base, page):
            raise create_scenes_error(path, base, page)
    complete_levels = [level for level in levels.values() if len(level) == len(planes)]
    for page in (page for level in complete_levels for page in level):
        _check_decodable(file, page, path)
    return sorted(complete_levels, key=lambda level: -level[0].imagewidth), unverified


def create_scenes_error(path: Path, *pages: TiffPage) -> InputError:
    sizes = " and ".join(f"{page.imagewidth:,} x {page.imagelength:,}" for page in pages)
    return InputError(
        f"{path} contains several scenes ({sizes} pixels). Export each as its own file, and list them "
        "under one patient."
    )


def compute_downsample(base: TiffPage, page: TiffPage) -> float:
    """Return the factor between two levels: a power of two if rounding of the size explains the rest."""
    sides = np.array([base.imagewidth, base.imagelength]), np.array([page.imagewidth, page.imagelength])
    ratio = float(np.mean(sides[0] / sides[1]))
    power_of_two = 2.0 ** round(math.log2(sides[0].max() / sides[1].max()))
    return power_of_two if np.abs(sides[0] / power_of_two - sides[1]).max() < 1 else ratio


def _get_area(page: TiffPage) -> int:
    return page.imagewidth * page.imagelength


def _get_subpages(page: TiffPage) -> list[TiffPage]:
    return [child.aspage() for child in page.pages] if page.subifds else []


def _group_planes(pages: list[TiffPage], reference: TiffPage) -> Planes:
    return [page for page in pages if page.shape == reference.shape]


def _find_named_pages(file: TiffFile, pages: list[TiffPage]) -> set[int]:
    """Return the file offsets of the pages named as a label, macro, overview, thumbnail or preview."""
    ome_names = {
        page.offset: series.name for series in (file.series if file.is_ome else []) for page in series if page
    }

    def get_name(page: TiffPage) -> str:
        if image_type := re.search(r"<ImageType>(\w+)<", page.description):  # QPTIFF
            return image_type[1]
        description = page.description.partition("|")[0]  # Aperio appends key-value pairs
        return f"{page.tags.valueof('PageName', '')} {description * (len(description) <= MAX_NAME_LENGTH)}"

    return {
        page.offset for page in pages if ASSOCIATED_NAME.search(ome_names.get(page.offset) or get_name(page))
    }


def _select_base(file: TiffFile, pages: list[TiffPage], named_offsets: set[int]) -> TiffPage:
    """Return the largest page that is not an associated image. A macro image can be larger than a crop."""
    has_tiles = any(page.is_tiled and not page.is_reduced for page in pages)

    def is_associated(page: TiffPage) -> bool:
        is_named = page.offset in named_offsets
        if max(page.imagewidth, page.imagelength) > MAX_ASSOCIATED_SIDE:
            return False
        if has_tiles and not page.is_tiled:
            return is_named or page.is_reduced or file.is_svs
        return is_named and (page.is_reduced or file.is_ome)

    return max(pages, key=lambda page: (not is_associated(page), _get_area(page)))


def _is_unnamed_associated_image(file: TiffFile, base: TiffPage, page: TiffPage) -> bool:
    """Whether `page`, which has no name and cannot be a level of `base`, is not a scene."""
    if page.is_reduced:
        return True
    if file.is_svs:  # tiled pages are levels, whose sizes some converters pad
        return not page.is_tiled or _has_same_aspect_ratio(base, page, tolerance=0.05)
    side = max(page.imagewidth, page.imagelength)
    if page.is_tiled or not base.is_tiled or side > MAX_ASSOCIATED_SIDE:
        return False
    has_base_scale = (mpp := read_mpp(file, page)) is not None and mpp == read_mpp(file, base)
    is_small = _get_area(page) <= MAX_UNNAMED_AREA_FRACTION * _get_area(base)
    return side <= MAX_ICON_SIDE or (is_small and not has_base_scale)


def _find_rgb_order(file: TiffFile, planes: Planes) -> list[int] | None:
    """Return the indices of the red, green and blue pages if the metadata names three grayscale pages so."""
    base = planes[0]
    if len(planes) != 3 or (base.photometric, base.samplesperpixel) != (PHOTOMETRIC.MINISBLACK, 1):
        return None
    if (element := find_ome_pixels(file, base)) is not None:
        names = [channel.get("Name", "") for channel in element.iterfind("{*}Channel")]
    else:
        names = (file.imagej_metadata or {}).get("Labels", [])
    names = [name.strip().lower() for name in names]
    for expected_names in (["red", "green", "blue"], ["r", "g", "b"]):
        if sorted(names) == sorted(expected_names) and base.dtype in (np.uint8, np.uint16):
            return [names.index(name) for name in expected_names]
    return None


def _check_color_space(page: TiffPage, n_planes: int, path: Path) -> None:
    is_grayscale = page.photometric in GRAYSCALE
    if is_grayscale and n_planes * page.samplesperpixel == 3:
        description = (
            "a multi-channel or fluorescence image, or has separate planes that are not named Red, Green and "
            "Blue (if so, merge them into one RGB image, as ImageJ's Stack to RGB does)"
        )
    elif page.samplesperpixel > 4 or (is_grayscale and (n_planes > 1 or page.samplesperpixel > 2)):
        description = "a multi-channel or fluorescence image"
    elif is_grayscale:
        description = "a grayscale image"
    elif n_planes > 1 or page.imagedepth > 1:
        description = f"a stack of {max(n_planes, page.imagedepth)} images"
    elif page.dtype not in (np.uint8, np.uint16):
        description = f"an image of {page.dtype} samples, not of 8 or 16 bits"
    elif page.photometric != PHOTOMETRIC.PALETTE and np.min(page.bitspersample) < 8:
        description = f"an image of {page.bitspersample} bits per sample, not of 8 or 16"
    elif page.photometric not in (PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE) and not (
        page.photometric == PHOTOMETRIC.YCBCR and (page.is_tiled or page.compression in JPEG_COMPRESSIONS)
    ):
        description = f"in the color space {PHOTOMETRIC(page.photometric).name}"
    else:
        return
    raise create_color_error(path, description)


def _check_decodable(file: TiffFile, page: TiffPage, path: Path) -> None:
    if page.compression not in TIFF.DECOMPRESSORS:
        name = getattr(page.compression, "name", page.compression)
        raise InputError(f"{path} uses the unsupported TIFF compression {name}. Export it as JPEG or LZW.")
    if np.add(page.dataoffsets, page.databytecounts).max() > file.filehandle.size:
        raise ValueError(f"the file is cut short: the image data extends past byte {file.filehandle.size:,}")
    page.decode  # noqa: B018 (building the decoder may read the file, so do it before any threads start)


def _is_usable_level(base: TiffPage, page: TiffPage) -> bool:
    if not page.is_tiled or page.imagewidth >= base.imagewidth:
        return False
    has_same_samples = page.samplesperpixel == base.samplesperpixel and page.dtype == base.dtype
    return has_same_samples and _has_same_aspect_ratio(base, page)


def _has_same_aspect_ratio(base: TiffPage, page: TiffPage, tolerance: float = 0.0) -> bool:
    """Whether the aspect ratios are equal up to rounding of the sides and the relative `tolerance`."""
    height = base.imagelength * page.imagewidth / base.imagewidth
    return abs(page.imagelength - height) <= 1 + base.imagelength / base.imagewidth + tolerance * height
