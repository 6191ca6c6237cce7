"""An image's tissue: its exact bounding box, and the pixels in it that feature extractors may use."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ovlib.errors import InputError
from ovlib.slides import tissue
from ovlib.slides._backends.pixels import WHITE, Box
from ovlib.slides.reader import Slide

CELLS_PER_LEAF = 16  # mask pixels along a leaf's side
MAX_MASK_SIDE = 3000
MARGIN_LUMA = 253  # minimum luma of a white margin
GLASS_LUMA = 235  # minimum luma of the glass that is trimmed from the tissue's bounding box
STRIP_PADDING = 16  # context that `Slide.read` needs to detect an unscanned black area
STRIP_LENGTH = 2048  # level-0 pixels read at a time along an edge


@dataclass(frozen=True)
class TissueMap:
    """Boolean masks over `extent`, a box (x, y, width, height) in level-0 pixels."""

    extent: Box
    tissue: np.ndarray
    valid: np.ndarray | None = None  # cells that feature extractors may use; None is all, padding included
    ink_share: float = 0.0  # fraction of the stained area
    color: tuple[float, ...] = ()

    def measure_area(self, boxes: np.ndarray) -> np.ndarray:
        """Return the tissue area inside each of `boxes` (..., 4), in level-0 pixels."""
        return tissue.TissueArea(self.tissue, self.extent)(boxes)

    def measure_fraction(self, image_size: tuple[int, int]) -> float:
        """Return the fraction of an image of `image_size` that is tissue."""
        return float(self.tissue.mean()) * math.prod(self.extent[2:]) / math.prod(image_size)

    def measure_coverage(self, boxes: np.ndarray) -> float:
        """Return the fraction of the tissue inside any of these level-0 boxes, which may overlap."""
        scale = np.divide(self.tissue.shape[::-1], self.extent[2:])
        corners = np.stack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], axis=1) - self.extent[:2]
        is_covered = np.zeros_like(self.tissue)
        for (left, top), (right, bottom) in np.rint(corners * scale).astype(int).clip(min=0):
            is_covered[top:bottom, left:right] = True
        return float(is_covered[self.tissue].mean())


def map_tissue(slide: Slide, leaf_side: int, is_region: bool, crop: bool = True) -> TissueMap:
    """Detect the tissue and the ink of an image.

    Parameters
    ----------
    slide : Slide
        The open image.
    leaf_side : int
        Side of the finest patches in level-0 pixels, which sets the resolution of the masks.
    is_region : bool
        Whether to use the lenient thresholds for regions.
    crop : bool, default=True
        Align the masks with the tissue's bounding box, so that a margin around the image has no effect.
        If False, they span the whole image and exclude no pixel from the features.

    Returns
    -------
    TissueMap
        The boolean masks `tissue` and `valid`, their `extent`, and `ink_share`.
    """

    def read_thumbnail(box: Box, keep_black: bool = False) -> np.ndarray:
        length = max(box[2:])
        cell_count = math.ceil(length / max(leaf_side, 1) * CELLS_PER_LEAF)
        scale = min(1.0, min(max(cell_count, 32 if is_region else 256), MAX_MASK_SIDE) / length)
        return slide.read(box, (max(1, round(box[2] * scale)), max(1, round(box[3] * scale))), keep_black)

    def trim_extent(occupied: np.ndarray, blank_luma: int) -> tuple[Box, np.ndarray]:
        if not occupied.any():
            raise InputError(f"No tissue was found in {slide.path}. Exclude the file, or check its stain.")
        box = _trim_box(slide, extent, occupied, blank_luma) if crop else extent
        return box, thumbnail if box == extent else read_thumbnail(box)

    extent: Box = (0, 0, *slide.size)
    thumbnail = read_thumbnail(extent)
    # `Slide.read` whitens black areas, including the background of a fluorescence image.
    is_whitened = (thumbnail == WHITE).mean() > 0.1
    tissue.check_bright_field(read_thumbnail(extent, True) if is_whitened else thumbnail, slide.path)

    extent, thumbnail = trim_extent(_compute_luma(thumbnail) < MARGIN_LUMA, MARGIN_LUMA)
    glass = tissue.estimate_glass_color(thumbnail)
    if is_region:
        ink = tissue.compute_ink_mask(thumbnail, is_region=True)
        is_blank = thumbnail.min() >= 180 and thumbnail.std(axis=(0, 1)).max() < 3
        occupied = (_compute_luma(thumbnail) < GLASS_LUMA) & ~ink & (not is_blank)
    else:
        ink, occupied = tissue.compute_ink_mask(thumbnail), tissue.compute_tissue_mask(thumbnail, glass)
    ink_area = np.count_nonzero(ink & tissue.compute_content_mask(thumbnail, glass))
    ink_share = float(ink_area / (ink_area + occupied.sum() or 1))

    extent, thumbnail = trim_extent(occupied, GLASS_LUMA)
    mask = (tissue.compute_content_mask if is_region else tissue.compute_tissue_mask)(thumbnail, glass)
    if not crop:
        return TissueMap(extent, mask)
    ink = tissue.compute_ink_mask(thumbnail, is_region)
    # The glass in a region is part of the user's selection, such as a lumen that crosses the border.
    valid = ~ink if is_region else _compute_section_mask(mask, ink)
    return TissueMap(extent, mask & ~ink, valid, ink_share, _measure_color(thumbnail, mask & ~ink))


def _measure_color(rgb: np.ndarray, mask: np.ndarray) -> tuple[float, ...]:
    """Return the mean a* and b* (CIELAB) of the pixels in `mask`, and their standard deviations."""
    mean, std = cv2.meanStdDev(cv2.cvtColor(rgb, cv2.COLOR_RGB2LAB), mask=mask.view(np.uint8))
    return (*(mean[1:, 0] - 128).tolist(), *std[1:, 0].tolist())


def _compute_luma(rgb: np.ndarray) -> np.ndarray:
    """Return the luma, which JPEG's chroma subsampling does not blur across an edge."""
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)


def _compute_section_mask(mask: np.ndarray, ink: np.ndarray) -> np.ndarray:
    """Return the tissue and its ink-free holes, without the boundary cells, which contain glass."""
    _, labels = cv2.connectedComponents((~mask).view(np.uint8), connectivity=4)
    outside_labels = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1], labels[ink]])
    is_outside = np.isin(labels, outside_labels[outside_labels > 0])
    is_crop = not (is_outside & ~ink).any()  # tissue fills the box, so its border contains no glass
    return cv2.dilate(is_outside.view(np.uint8), tissue.KERNEL_3X3, borderValue=float(not is_crop)) == 0


def _trim_box(slide: Slide, box: Box, occupied: np.ndarray, blank_luma: int) -> Box:
    """Shrink `box` to the cells that are `occupied`, then by the level-0 rows and columns that are blank."""
    origin, cell = np.array(box[:2]), np.array(box[2:]) / occupied.shape[::-1]

    def get_bounds(cells: np.ndarray) -> np.ndarray:
        """Return [[left, top], [right, bottom]] of `cells`, with a margin of one cell."""
        x, y, width, height = cv2.boundingRect(cells.view(np.uint8))
        corners = np.clip([[x - 1, y - 1], [x + width + 1, y + height + 1]], 0, occupied.shape[::-1])
        return origin + np.rint(corners * cell).astype(int)

    bounds = get_bounds(occupied)
    trimmed = bounds.copy()
    for axis in range(2):
        indices = np.flatnonzero(occupied.any(axis=axis))
        thickness = min(math.ceil(3 * cell[axis]), bounds[1, axis] - bounds[0, axis])
        for end, direction in enumerate((1, -1)):
            is_near_edge = np.abs(np.arange(occupied.shape[1 - axis]) - indices[-end]) < 2
            first, last = get_bounds(occupied & np.expand_dims(is_near_edge, axis))[:, 1 - axis]
            blank_count = thickness - 1
            for start in range(first, last, STRIP_LENGTH):
                strip = np.array([[start] * 2, [min(STRIP_LENGTH, last - start)] * 2])
                strip[:, axis] = bounds[end, axis] - end * thickness, thickness
                strip += [[-STRIP_PADDING], [2 * STRIP_PADDING]]
                luma = _compute_luma(slide.read(strip.ravel(), tuple(strip[1])))
                inner = slice(STRIP_PADDING, -STRIP_PADDING)
                is_content = luma[inner, inner].min(axis) < blank_luma
                blank_count = np.flatnonzero(is_content[::direction]).min(initial=blank_count)
                if not blank_count:
                    break
            trimmed[end, axis] += direction * blank_count
    (x, y), (width, height) = trimmed[0].tolist(), (trimmed[1] - trimmed[0]).clip(min=1).tolist()
    return x, y, width, height
