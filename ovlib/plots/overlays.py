"""Slide thumbnails with a tissue mask or a saliency map overlaid, as uint8 RGB arrays."""

from collections.abc import Sequence

import cv2
import numpy as np
import pandas as pd

from ovlib.models.bags import BOX_COLUMNS
from ovlib.slides import Layout, Slide, map_tissue
from ovlib.slides.tissue import compute_tissue_mask

GREEN, BLUE, SELECTION_COLOR = (0, 150, 70), (20, 70, 200), (215, 25, 28)
OPACITY = 0.65


def render_mask(slide: Slide, layout: Layout | None = None, max_side: int = 1024) -> np.ndarray:
    """Render a thumbnail with the tissue outlined in green and the background dimmed.

    Parameters
    ----------
    slide : Slide
        An open slide.
    layout : Layout, optional
        If given, the mask is the one that its tiling used, and its roots are outlined in blue.
    max_side : int, default=1024
        Maximum width and height of the result, in pixels.

    Returns
    -------
    uint8 ndarray of shape (height, width, 3)
    """
    image = slide.read_thumbnail(max_side)
    if layout is None:
        mask = compute_tissue_mask(image).astype(np.uint8)
    else:
        leaf_side = int(layout.box[:, 2].min())
        tissue_map = map_tissue(slide, leaf_side, layout.is_region, crop=layout.mask.bits is not None)
        ((left, top, right, bottom),) = compute_corners(image, slide.size, np.array(tissue_map.extent))
        mask = np.zeros(image.shape[:2], np.uint8)
        if (window := mask[top:bottom, left:right]).size:
            tissue = tissue_map.tissue.astype(np.uint8)
            window[:] = cv2.resize(tissue, window.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    image[mask == 0] = image[mask == 0] // 2 + 96
    contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(image, contours, -1, GREEN, 1)
    if layout is not None:
        _draw_rectangles(image, compute_corners(image, slide.size, layout.box[layout.level == 0]), BLUE)
    return image


def overlay_saliency(
    thumbnail: np.ndarray, size: Sequence[int], patches: pd.DataFrame, limits: Sequence[float] | None = None
) -> np.ndarray:
    """Return a copy of a thumbnail with each patch's heat overlaid, from dark blue (low) to yellow (high).

    Where patches overlap, the highest heat is shown. Pixels with no patch or no finite heat are unchanged.

    Parameters
    ----------
    thumbnail : uint8 ndarray of shape (height, width, 3)
        The whole slide at any scale.
    size : (int, int)
        Width and height of the slide in level-0 pixels.
    patches : DataFrame
        Has `BOX_COLUMNS` in level-0 pixels, "heat" and "selected". Selected patches are outlined.
    limits : (float, float), optional
        The ends of the color scale. By default, the range of `patches`.

    Returns
    -------
    uint8 ndarray of shape (height, width, 3)
    """
    corners = compute_corners(thumbnail, size, patches[BOX_COLUMNS].to_numpy())
    heat = patches["heat"].to_numpy(float)
    order = np.argsort(heat)[: np.isfinite(heat).sum()]  # NaN is sorted last
    low, high = limits or (heat[order[[0, -1]]] if len(order) else (0, 0))
    is_constant = high - low <= 1e-9 * max(abs(low), abs(high))
    indices = np.full(len(heat), 127) if is_constant else np.interp(heat, [low, high], [0, 255])
    index_image, covered = np.zeros((2, *thumbnail.shape[:2]), np.uint8)
    for (left, top, right, bottom), index in zip(corners[order].tolist(), indices[order], strict=True):
        index_image[top:bottom, left:right], covered[top:bottom, left:right] = index, 1
    # The tissue is blended as grayscale, because the stain's hue would distort the color scale.
    gray = cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY)
    image = cv2.copyTo(blend_colors(index_image, gray), covered, thumbnail.copy())
    _draw_rectangles(image, corners[patches["selected"].to_numpy(bool)], SELECTION_COLOR)
    return image


def blend_colors(indices: np.ndarray, gray: np.ndarray) -> np.ndarray:
    """Return the colors of viridis, which is perceptually uniform, over `gray`. Both are uint8 (h, w)."""
    colors = cv2.cvtColor(cv2.applyColorMap(indices, cv2.COLORMAP_VIRIDIS), cv2.COLOR_BGR2RGB)
    return cv2.addWeighted(colors, OPACITY, cv2.cvtColor(gray, cv2.COLOR_GRAY2RGB), 1 - OPACITY, 0)


def compute_corners(image: np.ndarray, size: Sequence[int], boxes: np.ndarray) -> np.ndarray:
    """Convert level-0 boxes of a slide of `size` to (left, top, right, bottom) in the pixels of `image`."""
    boxes = np.asarray(boxes, float).reshape(-1, 4)
    limits = np.tile(image.shape[1::-1], 2)
    corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]) * limits / np.tile(size, 2)
    return np.clip(np.rint(corners), 0, limits).astype(int)


def _draw_rectangles(image: np.ndarray, corners: np.ndarray, color: tuple[int, int, int]) -> None:
    thickness = 1 + (max(image.shape) > 250)
    for left, top, right, bottom in corners.tolist():
        cv2.rectangle(image, (left, top), (right - 1, bottom - 1), color, thickness)
