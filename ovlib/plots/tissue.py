"""Plots of tissue: slides, pyramids and patch mosaics, with scale bars."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import ConnectionPatch, Rectangle
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from ovlib.cohorts import Entry
from ovlib.plots.overlays import render_mask
from ovlib.plots.style import DARK_GRAY, GRAY, choose_scale_bar
from ovlib.slides import Layout, Slide, open_slide
from ovlib.slides.tissue import TissueArea, compute_ink_mask

HIGHLIGHT_COLOR = "#00B84A"  # green does not occur in H&E staining
TILE_PX = 200


class Crop(NamedTuple):
    """A uint8 RGB `image`, and its microns per pixel if they are known."""

    image: np.ndarray
    mpp: float | None


class Zoom(NamedTuple):
    """One row of `plot_zooms`: its label, a file, nested boxes (n, 4) from coarse to fine, and n titles."""

    name: str
    entry: Entry
    boxes: np.ndarray
    titles: Sequence[str]


def make_mosaic(images: Sequence | np.ndarray, column_count: int | None = None, gap: int = 1) -> np.ndarray:
    """Tile images on a white background in row-major order.

    Parameters
    ----------
    images : sequence of uint8 ndarray of shape (height, width, 3)
        The cells have the largest height and width among them.
    column_count : int, optional
        By default, the grid is as square as possible.
    gap : int, default=1
        Spacing between cells, in pixels.

    Returns
    -------
    uint8 ndarray of shape (mosaic_height, mosaic_width, 3)
    """
    column_count = column_count or math.ceil(math.sqrt(len(images)))
    row_count = math.ceil(len(images) / column_count)
    stride = np.max([image.shape[:2] for image in images], axis=0) + gap
    mosaic = np.full((*(stride * (row_count, column_count) - gap), 3), 255, np.uint8)
    for index, image in enumerate(images):
        top, left = stride * divmod(index, column_count)
        mosaic[top : top + image.shape[0], left : left + image.shape[1]] = image
    return mosaic


def plot_image(
    image: np.ndarray, ax: Axes | None = None, title: str = "", box: Any = None, mpp: float | None = None
) -> Axes:
    """Plot an image without ticks or spines.

    Parameters
    ----------
    image : ndarray of shape (height, width) or (height, width, 3)
    ax : Axes, optional
        By default, the axes of a new figure.
    title : str, default=""
    box : array-like of shape (4,), optional
        The image's (x, y, width, height) in data coordinates. By default, its own pixel coordinates.
    mpp : float, optional
        Microns per pixel of `image`. If given, a scale bar is drawn.

    Returns
    -------
    Axes
    """
    ax = ax or plt.subplots()[1]
    ax.imshow(image, extent=None if box is None else (box[0], box[0] + box[2], box[1] + box[3], box[1]))
    ax.set(xticks=[], yticks=[], title=title)
    ax.spines[:].set_visible(False)
    if mpp:
        width = image.shape[1] * mpp
        length, text = choose_scale_bar(0.4 * width)
        style = {"sep": 2, "pad": 0.25, "size_vertical": 0.012, "fontproperties": {"size": 7}}
        bar = AnchoredSizeBar(ax.transAxes, length / width, text, "lower left", **style)
        bar.patch.set(alpha=0.8, linewidth=0)
        ax.add_artist(bar)
    return ax


def get_path_to_node(node: int, parent: np.ndarray) -> list[int]:
    """Return the path from a root to a node.

    Parameters
    ----------
    node : int
        Index of the node.
    parent : ndarray of shape (n_nodes,)
        Index of each node's parent, or -1 for a root.

    Returns
    -------
    list of int
        The node's ancestors, root first, and then `node`.
    """
    return [*get_path_to_node(parent[node], parent), node] if node >= 0 else []


def select_representative_path(entry: Entry, layout: Layout) -> list[int]:
    """Return the root-to-leaf path with the most tumor (on a phantom) or the most hematoxylin (otherwise)."""
    if entry.mask_path:
        from ovlib.cohorts.phantom import salient_share

        fraction = salient_share(entry, layout.box, layout.size)
    else:
        with open_slide(entry.path, entry.mpp) as slide:
            thumbnail = slide.read_thumbnail()
        red = thumbnail[..., 0]  # hematoxylin absorbs red strongly, and eosin weakly
        is_dark = (red < np.quantile(red, 0.25)) & ~compute_ink_mask(thumbnail)
        fraction = TissueArea(is_dark, (0, 0, *layout.size))(layout.box) / layout.box[:, 2] ** 2
    leaves = np.flatnonzero(layout.level == layout.level.max()).tolist()
    paths = [get_path_to_node(leaf, layout.parent) for leaf in leaves]
    return max(paths, key=lambda path: fraction[path].sum())


def make_zoom(name: str, entry: Entry, layout: Layout) -> Zoom:
    """Make a row of `plot_zooms` from a file's representative root-to-leaf path.

    Parameters
    ----------
    name : str
        The row's label.
    entry : Entry
        An image file.
    layout : Layout
        The file's patch pyramid.

    Returns
    -------
    Zoom
        Each title gives the patch's level and width.
    """
    path = select_representative_path(entry, layout)
    return Zoom(name, entry, layout.box[path], [_describe_node(layout, node) for node in path])


def get_patch_mpp(layout: Layout, level: int) -> float | None:
    """Return the microns per pixel of a file's patches at `level`, or None if it has no scale."""
    return layout.mpp and layout.mpp * layout.box[layout.level == level][0, 2] / layout.patch_px


def _describe_node(layout: Layout, node: int) -> str:
    side = layout.box[node, 2]
    width = f"{side * layout.mpp:,.0f} µm" if layout.mpp else f"{side:,} px"
    return f"Level {layout.level[node]}: {width}"


def read_crops(entry: Entry, boxes: np.ndarray, side: int = TILE_PX) -> list[Crop]:
    """Read regions of a file, preserving their aspect ratios.

    Parameters
    ----------
    entry : Entry
        An image file.
    boxes : ndarray of shape (n_boxes, 4)
        (x, y, width, height) in level-0 pixels.
    side : int, default=200
        Maximum width and height of a crop, in pixels. Larger regions are downsampled.

    Returns
    -------
    list of Crop
    """
    sizes = [np.maximum(1, np.rint(box[2:] * min(1, side / max(box[2:])))) for box in np.asarray(boxes)]
    with open_slide(entry.path, entry.mpp) as slide:
        return [
            _make_crop(slide, slide.read(box, tuple(size)), box[2])
            for box, size in zip(boxes, sizes, strict=True)
        ]


def _make_crop(slide: Slide, image: np.ndarray, width: float) -> Crop:
    """Pair `image`, which spans `width` level-0 pixels of `slide`, with its microns per pixel."""
    return Crop(image, slide.mpp and slide.mpp * width / image.shape[1])


def plot_thumbnail(entry: Entry, ax: Axes | None = None, title: str = "") -> Axes:
    """Plot a file's thumbnail in level-0 coordinates, so that boxes can be drawn without scaling."""
    with open_slide(entry.path, entry.mpp) as slide:
        image, mpp = _make_crop(slide, slide.read_thumbnail(2 * TILE_PX), slide.size[0])
        return plot_image(image, ax, title, (0, 0, *slide.size), mpp)


def plot_mask(entry: Entry, layout: Layout, ax: Axes | None = None) -> Axes:
    """Plot a file with its background dimmed, its tissue outlined in green and its roots in blue.

    Parameters
    ----------
    entry : Entry
        An image file.
    layout : Layout
        The file's patch pyramid.
    ax : Axes, optional
        By default, the axes of a new figure.

    Returns
    -------
    Axes
    """
    with open_slide(entry.path, entry.mpp) as slide:
        image, mpp = _make_crop(slide, render_mask(slide, layout, max_side=640), slide.size[0])
        return plot_image(image, ax, mpp=mpp)


def draw_boxes(ax: Axes, boxes: np.ndarray, color: str = HIGHLIGHT_COLOR, linewidth: float = 1.6) -> None:
    """Outline `boxes`, each (x, y, width, height) in the data coordinates of `ax`."""
    for x, y, width, height in np.reshape(boxes, (-1, 4)):
        ax.add_artist(Rectangle((x, y), width, height, fill=False, edgecolor=color, linewidth=linewidth))


def plot_zooms(rows: Sequence[Zoom]) -> Figure:
    """Plot files at increasing magnification. Each panel outlines the box of the next.

    Parameters
    ----------
    rows : sequence of Zoom
        If any is of a whole slide, a first column shows thumbnails. A region's root already covers it.

    Returns
    -------
    Figure
    """
    first_column = int(any(row.entry.kind == "slide" for row in rows))
    widths = [1.4] * first_column + [1] * max(len(row.boxes) for row in rows)
    size = (0.3 + 1.7 * sum(widths), 1.85 * len(rows))
    figure, grid = plt.subplots(len(rows), len(widths), figsize=size, width_ratios=widths, squeeze=False)
    for row, axes in zip(rows, grid, strict=True):
        if first_column:
            plot_thumbnail(row.entry, axes[0])
        axes[0].set_ylabel(row.name, fontweight="bold")
        for index, (image, mpp) in enumerate(read_crops(row.entry, row.boxes)):
            plot_image(image, axes[first_column + index], row.titles[index], row.boxes[index], mpp)
            if first_column + index > 0:
                draw_boxes(axes[first_column + index - 1], row.boxes[index])
        for ax in axes[first_column + len(row.boxes) :]:
            ax.set_axis_off()
    return figure


def plot_pyramid(entry: Entry, layout: Layout) -> Figure:
    """Plot a file's roots, and the children of one patch at each level (BenTaieb et al., Figure 2).

    Parameters
    ----------
    entry : Entry
        An image file.
    layout : Layout
        The file's patch pyramid.

    Returns
    -------
    Figure
    """
    path = select_representative_path(entry, layout)
    figure, (overview, ax) = plt.subplots(1, 2, figsize=(9.6, max(3.2, 1.2 * len(path))), width_ratios=[1, 2])
    plot_thumbnail(entry, overview, "The region" if layout.is_region else "The slide and its roots")
    draw_boxes(overview, layout.box[layout.parent < 0], DARK_GRAY, 1)
    draw_boxes(overview, layout.box[path])
    ax.set(xlim=(-3, 4.8), ylim=(1.4 * len(path) - 0.3, -0.1), aspect=1)
    ax.set_axis_off()
    parent_anchor = None
    for level, node in enumerate(path):
        siblings = np.flatnonzero(layout.parent == layout.parent[node])
        top, lefts = 1.4 * level, 1.15 * (np.arange(len(siblings)) - (len(siblings) - 1) / 2) - 0.5
        crops = read_crops(entry, layout.box[siblings], min(layout.patch_px, TILE_PX // 2))
        for left, crop in zip(lefts, crops, strict=True):
            ax.imshow(crop.image, extent=(left, left + 1, top + 1, top))
            if parent_anchor:
                ax.add_artist(ConnectionPatch(parent_anchor, (left + 0.5, top), "data", color=GRAY))
        left = lefts[siblings.searchsorted(node)]
        draw_boxes(ax, np.array([left, top, 1, 1]), linewidth=2.5)
        parent_anchor = (left + 0.5, top + 1)
        patch_count = np.count_nonzero(layout.level == level)
        ax.text(3, top + 0.5, f"{_describe_node(layout, node)} wide\n{patch_count} in all", va="center")
    return figure
