"""A file's saliency map: its tissue, the heat overlay, the top patches, a legend and a scale bar.

It is drawn with Pillow, since a Matplotlib figure would take longer than the prediction itself.
"""

import math
import threading
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import matplotlib as mpl
import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFont

from ovlib.cohorts import Entry
from ovlib.models.bags import BOX_COLUMNS
from ovlib.models.explanations import select_leaves
from ovlib.plots.overlays import (
    SELECTION_COLOR,
    blend_colors,
    compute_corners,
    overlay_saliency,
)
from ovlib.plots.style import DARK_GRAY, choose_scale_bar
from ovlib.slides import open_slide
from ovlib.slides.tissue import TissueArea, compute_tissue_mask

TOP_PATCH_COUNT = 3
MIN_TOP_PATCH_TISSUE = 0.5  # the fraction of a top patch of a slide; others are used only if too few have it
TUMOR_COLOR = (0, 230, 255)
MAX_CROP_PX = 4096
PANEL_PX_RANGE = (330, 1024)  # of the longer side
_TEXT_LOCK = threading.Lock()


def render_map(
    entry: Entry,
    patches: pd.DataFrame,
    label: str,
    limits: Sequence[float] | None,
    panel_px: int | None = None,
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Render one file's saliency map.

    Parameters
    ----------
    entry : Entry
        An image, or a feature file, which has no tissue to show.
    patches : DataFrame
        That file's rows of `explain`.
    label : str
        The class that they explain.
    limits : (float, float) or None
        The ends of the color scale. None is the range of this file's heat, and the legend says so.
    panel_px : int, optional
        The longer side of the tissue panel. By default, the image's, within `PANEL_PX_RANGE`.

    Returns
    -------
    image : uint8 ndarray of shape (height, width, 3)
    crops : list of uint8 ndarray
        The leaves of highest heat, at full resolution. Those of a slide that are mostly glass are skipped.
    """
    leaves = select_leaves(patches)
    boxes = leaves[BOX_COLUMNS].to_numpy(int)
    ranked = boxes[np.argsort(-leaves["heat"].to_numpy(), kind="stable")]
    ranked = np.array(list(dict.fromkeys(map(tuple, ranked.tolist()))))
    thumbnail, size, mpp, ranks, crops = _read_tissue(entry, ranked, panel_px)
    caption = f"Evidence for {label}" + ("" if limits else " (this file's range)")
    limits = limits or (leaves["heat"].min(), leaves["heat"].max())
    panels = [thumbnail] * bool(crops) + [overlay_saliency(thumbnail, size, leaves, limits)]
    if entry.mask_path:
        _outline_tumor(panels[0], entry.mask_path)

    height, width = thumbnail.shape[:2]
    unit = max(14, max(height, width) // 50)  # the font size, which also sets the margins
    column_width, crop_side = max(width, 23 * unit), max(height, 15 * unit) // TOP_PATCH_COUNT - unit // 3
    body_height = max(height, 15 * unit)
    total_width = len(panels) * (column_width + unit) + bool(crops) * max(crop_side, 6 * unit) + unit
    canvas = Image.new("RGB", (max(total_width, 47 * unit), body_height + 11 * unit // 2), "white")
    for index, panel in enumerate(panels):
        left = unit // 2 + index * (column_width + unit)
        canvas.paste(Image.fromarray(panel), (left, 2 * unit))
        _draw_text(canvas, (left, unit // 2), caption if panel is panels[-1] else "Tissue", unit)
    corners = compute_corners(thumbnail, size, ranked[ranks]).tolist()
    for rank, (x, y, right, bottom) in zip(ranks + 1, corners, strict=True):
        if right - x < 3 * unit:  # the number would hide a small patch, so it goes above or below
            y = y - 5 * unit // 4 if y > unit else bottom
        _draw_text(canvas, (left + x, 2 * unit + y), str(rank), unit, has_background=True)
    crop_left = left + column_width + unit
    for index, crop in enumerate(crops):
        corner = crop_left, 2 * unit + index * (crop_side + unit // 2)
        canvas.paste(Image.fromarray(_resize_image(crop, crop_side)), corner)
        _draw_text(canvas, corner, str(ranks[index] + 1), unit, has_background=True)
    if crops:
        _draw_text(canvas, (crop_left, unit // 2), "Top patches", unit)
    footer = body_height + 3 * unit
    _draw_scale_bar(canvas, (unit // 2, footer), size[0] / width, mpp, unit)
    if entry.mask_path:
        _draw_key(canvas, (13 * unit, footer), "True tumor", TUMOR_COLOR, unit)
    _draw_legend(canvas, (max(left, 24 * unit), footer), limits, unit)
    return np.asarray(canvas), crops


def _read_tissue(entry: Entry, boxes: np.ndarray, panel_px: int | None) -> tuple:
    """Return the thumbnail, the level-0 size, the microns per pixel, and the top boxes' ranks and crops."""
    indices = np.arange(len(boxes))
    if entry.kind == "features":
        size = (boxes[:, :2] + boxes[:, 2:]).max(axis=0).clip(min=1)
        width, height = np.ceil(size * (panel_px or PANEL_PX_RANGE[1]) / size.max()).astype(int)
        return np.full((height, width, 3), 245, np.uint8), size, entry.mpp, indices[:TOP_PATCH_COUNT], []
    with open_slide(entry.path, entry.mpp) as slide:
        side = panel_px or int(np.clip(max(slide.size), *PANEL_PX_RANGE))
        thumbnail = _resize_image(slide.read_thumbnail(side), side)
        if entry.kind == "slide":
            area = TissueArea(compute_tissue_mask(thumbnail), (0, 0, *slide.size))(boxes)
            indices = np.argsort(area < MIN_TOP_PATCH_TISSUE * boxes[:, 2:].prod(axis=1), kind="stable")
        indices = np.sort(indices[:TOP_PATCH_COUNT])
        crops = [
            slide.read(box, tuple(box[2:] // math.ceil(box[2:].max() / MAX_CROP_PX)))
            for box in boxes[indices]
        ]
        return thumbnail, slide.size, slide.mpp, indices, crops


def _outline_tumor(image: np.ndarray, mask_path: Path) -> None:
    """Draw the outline of a phantom's tumor mask on `image`, in place."""
    with Image.open(mask_path) as mask:
        is_tumor = np.asarray(mask.resize(image.shape[1::-1], Image.Resampling.BILINEAR)) > 127
    contours, _ = cv2.findContours(is_tumor.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(image, contours, -1, TUMOR_COLOR, 2)


def _resize_image(image: np.ndarray, longer_side: int) -> np.ndarray:
    scale = longer_side / max(image.shape[:2])
    size = [max(1, round(length * scale)) for length in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


def _draw_scale_bar(
    canvas: Image.Image, corner: tuple[int, int], downsample: float, mpp: float | None, unit: int
) -> None:
    """Draw the longest round length that fits in ten units: in microns, or else in the file's pixels."""
    step = downsample * (mpp or 1)  # per pixel of the canvas
    length, text = choose_scale_bar(10 * unit * step)
    x, y = corner
    ImageDraw.Draw(canvas).rectangle((x, y, x + round(length / step) - 1, y + unit // 3), DARK_GRAY)
    _draw_text(canvas, (x, y + unit), text if mpp else f"{length:g} px (scale unknown)", unit)


def _draw_legend(canvas: Image.Image, corner: tuple[int, int], limits: Sequence[float], unit: int) -> None:
    (x, y), width = corner, 13 * unit
    ramp = np.tile(np.linspace(0, 255, width).astype(np.uint8), (2 * unit // 3, 1))
    canvas.paste(Image.fromarray(blend_colors(ramp, np.full_like(ramp, 160))), corner)
    high_text = f"{limits[1]:.2g}"
    _draw_text(canvas, (x, y + unit), f"{limits[0]:.2g}", unit)
    _draw_text(canvas, (x + width - _render_text(high_text, unit).width, y + unit), high_text, unit)
    _draw_key(canvas, (x + 15 * unit, y), "Selected", SELECTION_COLOR, unit)


def _draw_key(canvas: Image.Image, corner: tuple[int, int], text: str, color: tuple, unit: int) -> None:
    x, y = corner
    ImageDraw.Draw(canvas).rectangle((x, y, x + unit, y + unit), None, color, 2)
    _draw_text(canvas, (x + 3 * unit // 2, y - 1), text, unit)


def _draw_text(
    canvas: Image.Image, corner: tuple[int, int], text: str, size: int, has_background: bool = False
) -> None:
    mask = _render_text(text, size)
    if has_background:
        canvas.paste("white", (*corner, corner[0] + mask.width, corner[1] + mask.height))
    canvas.paste(DARK_GRAY, corner, mask)


@lru_cache(maxsize=256)
def _render_text(text: str, size: int) -> Image.Image:
    """Return the coverage mask of one line. A model's maps all have the same few lines."""
    text = " ".join(text[:100].encode(errors="replace").decode().split())
    with _TEXT_LOCK:  # FreeType is not thread-safe
        font = ImageFont.truetype(Path(mpl.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)
        mask = Image.new("L", (math.ceil(font.getlength(text)) + 2, 6 * size // 5 + 1))
        ImageDraw.Draw(mask).text((1, 0), text, 255, font)
    return mask
