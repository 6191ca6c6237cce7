"""The image pyramid of BenTaieb et al. 2017 (section 4.1, figure 2): a slide as a set of trees of patches.

A root is a large square of tissue. Its five children are its quadrants and its center, and every other
node has four, its quadrants. All patches are resized to the same size, so each level doubles the
magnification::

    level                 0     1     2     3
    name in the paper    4x   10x   20x   40x
    patches per root      1     5    20    80     (106; the paper's three roots give 318)

`plan` computes the patches' coordinates, a `Layout`, and `read_root` reads their pixels. A region ("roi")
is an image that was cropped from a slide; it is tiled in the same way, with smaller roots.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from ovlib.errors import InputError
from ovlib.slides._padded import tile_padded
from ovlib.slides._pixel_mask import PixelMask
from ovlib.slides._regions import check_region_extent, split_region
from ovlib.slides._tissue_map import TissueMap, map_tissue
from ovlib.slides.geometry import (
    Geometry,
    check_patch_count,
    get_region_downsample,
    get_region_root,
    get_slide_root,
)
from ovlib.slides.reader import Slide
from ovlib.slides.tissue import TissueArea

PAPER_LEVEL_NAMES = ("4x", "10x", "20x", "40x")
MIN_SLIDE_TISSUE = 0.05  # fraction of a leaf's area
MIN_REGION_TISSUE = 0.01  # fraction of a leaf's area
MIN_UNMASKED = 0.25  # fraction of a leaf's area that is not ink or padding
MAX_UNCOVERED = 0.02  # fraction of a root's side; a smaller remainder gets no further row of roots


class _Tree(NamedTuple):
    level: np.ndarray  # (n_nodes,), in breadth-first order
    parent: np.ndarray  # (n_nodes,); -1 for the root
    box: np.ndarray  # (n_nodes, 4): x, y, width, height as fractions of the root's side


@cache
def _build_tree(levels: int) -> _Tree:
    """Return the complete tree with `levels` levels."""
    quadrants, center = [(0.0, 0.0), (1.0, 0.0), (0.0, 1.0), (1.0, 1.0)], (0.5, 0.5)  # in child sides
    nodes = [(0, -1, 0.0, 0.0, 1.0)]
    for index, (level, _, x, y, side) in enumerate(nodes):  # a queue: children are appended and visited
        if level + 1 < levels:
            half = side / 2
            offsets = [*quadrants, center] if level == 0 else quadrants
            nodes.extend((level + 1, index, x + dx * half, y + dy * half, half) for dx, dy in offsets)
    table = np.array(nodes)  # columns: level, parent, x, y, side
    return _Tree(table[:, 0].astype(np.int64), table[:, 1].astype(np.int64), table[:, [2, 3, 4, 4]])


@dataclass(frozen=True, eq=False)
class Layout:
    """The patches of one image. Nodes are ordered by root, then by level.

    Attributes
    ----------
    level, parent, root : ndarray of shape (n_nodes,)
        Each node's level (0 for a root), parent index (-1 for a root) and root number.
    box : ndarray of shape (n_nodes, 4)
        x, y, width and height in full-resolution (level-0) pixels of the image.
    patch_px : int
        Side in pixels to which patches are resized.
    size, offset, mpp
        Those of the `Slide`.
    tissue_share, coverage, ink_share : float
        Fraction of the image that is tissue, of the tissue inside roots, and of the stained area that is ink.
    mask : PixelMask
        The pixels that feature extractors may use.
    is_region : bool, default=False
        Whether the image is a region.
    region_downsample : float, default=1.0
        Downsampling factor at which a region's `instance_boxes` are read.
    color : tuple of float, default=()
        The tissue's mean a* and b* (CIELAB), and their standard deviations.
    """

    level: np.ndarray
    parent: np.ndarray
    box: np.ndarray
    root: np.ndarray
    patch_px: int
    size: tuple[int, int]
    offset: tuple[int, int]
    mpp: float | None
    tissue_share: float
    coverage: float
    ink_share: float
    mask: PixelMask
    is_region: bool = False
    region_downsample: float = 1.0
    color: tuple[float, ...] = ()

    @property
    def n_roots(self) -> int:
        """The number of trees."""
        return int(self.root[-1]) + 1

    @property
    def instance_boxes(self) -> np.ndarray:
        """The (n, 4) instances of a flat bag: a slide's leaves, or a whole region (in parts if large)."""
        leaves = self.box[self.level == self.level.max()]
        return split_region(self.mask.extent, self.region_downsample, leaves) if self.is_region else leaves


def plan(slide: Slide, kind: str, geometry: Geometry, n_roots: int | None = None, seed: int = 0) -> Layout:
    """Compute the coordinates of an image's patches from its thumbnail (section 4.1).

    Parameters
    ----------
    slide : Slide
        The open image.
    kind : {"slide", "roi"}
        Whether the image is a whole slide or a region.
    geometry : Geometry
        Root size, patch size and depth.
    n_roots : int or None, default=None
        Number of a slide's roots to sample; the paper uses 3. None keeps all, as a region always does.
    seed : int, default=0
        Seed of that sample.

    Returns
    -------
    Layout
        The patches that contain tissue. Unlike the paper's, adjacent roots may overlap.
    """
    if kind not in ("slide", "roi"):
        raise InputError(f"{slide.path}: kind must be 'slide' or 'roi', got {kind!r}.")
    if n_roots is not None and n_roots < 1:
        raise InputError(f"n_roots must be at least 1, got {n_roots}.")
    is_region = kind == "roi"

    # 1. Convert the root's side to this image's pixels.
    root_side, levels = (get_region_root if is_region else get_slide_root)(slide, geometry)
    leaf_side, tree = root_side >> (levels - 1), _build_tree(levels)
    check_patch_count(slide, root_side, len(tree.level))

    # 2. Cover the tissue with roots, and translate a copy of the tree to each: (roots, nodes, 4).
    tile = tile_padded if geometry.padded else _tile_tissue
    tissue_map, corners = tile(slide, root_side, leaf_side, is_region)
    boxes = np.rint(tree.box * root_side).astype(np.int64) + np.pad(corners, ((0, 0), (0, 2)))[:, None]

    # 3. Remove the patches without tissue.
    min_tissue = MIN_REGION_TISSUE if is_region else MIN_SLIDE_TISSUE
    is_kept = _prune_trees(tree, boxes, tissue_map, leaf_side**2, min_tissue)
    roots = np.flatnonzero(is_kept[:, 0])
    if not len(roots):
        raise InputError(
            f"No tissue was found in {slide.path} that fills {min_tissue:.0%} of a patch of {leaf_side} "
            "pixels. Exclude the file, or check its stain and its scale (the sheet's `mpp` column)."
        )

    # 4. Sample the roots.
    if not is_region and n_roots is not None and n_roots < len(roots):
        roots = _sample_roots(roots, tissue_map.measure_area(boxes[roots, 0]), n_roots, seed)
    boxes, is_kept = boxes[roots], is_kept[roots]

    # 5. Concatenate the trees, renumbering the parents.
    root, node = np.nonzero(is_kept)
    new_index = np.cumsum(is_kept).reshape(is_kept.shape) - 1
    return Layout(
        level=tree.level[node],
        parent=np.where(node == 0, -1, new_index[root, tree.parent[node]]),
        box=boxes[is_kept],
        root=root,
        patch_px=geometry.region_patch_px if is_region else geometry.patch_px,
        size=slide.size,
        offset=slide.offset,
        mpp=slide.mpp,
        tissue_share=tissue_map.measure_fraction(slide.size),
        coverage=tissue_map.measure_coverage(boxes[:, 0]),
        ink_share=tissue_map.ink_share,
        mask=PixelMask.pack_grid(tissue_map.extent, tissue_map.valid),
        is_region=is_region,
        region_downsample=get_region_downsample(slide, geometry),
        color=tissue_map.color,
    )


def _tile_tissue(slide: Slide, side: int, leaf_side: int, is_region: bool) -> tuple[TissueMap, np.ndarray]:
    """Return the tissue map and the (n, 2) corners of the fewest roots that cover its extent."""
    tissue_map = map_tissue(slide, leaf_side, is_region)
    if is_region:
        check_region_extent(slide, tissue_map.extent, side, min_side=leaf_side // 2)
    starts = []
    for start, length in zip(tissue_map.extent[:2], tissue_map.extent[2:], strict=True):
        count, max_offset = math.ceil(length / side - MAX_UNCOVERED), max(0, length - side)
        offsets = np.linspace(0, max_offset, count) if count > 1 else [max_offset / 2]
        starts.append(start + np.rint(offsets).astype(int))
    return tissue_map, np.stack(np.meshgrid(*starts), axis=-1).reshape(-1, 2)


def _prune_trees(
    tree: _Tree, boxes: np.ndarray, tissue_map: TissueMap, leaf_area: int, min_tissue: float
) -> np.ndarray:
    """Return a (roots, nodes) mask of the leaves with enough tissue and of their ancestors."""
    leaf_level = tree.level.max()
    is_kept = (tree.level == leaf_level) & (tissue_map.measure_area(boxes) >= min_tissue * leaf_area)
    if tissue_map.valid is not None:
        # If no leaf reaches MIN_UNMASKED, the threshold drops to the largest unmasked area.
        unmasked = TissueArea(tissue_map.valid, tissue_map.extent)(boxes) * is_kept
        is_kept &= unmasked >= np.clip(unmasked.max(), MIN_SLIDE_TISSUE * leaf_area, MIN_UNMASKED * leaf_area)
    for level in range(leaf_level, 0, -1):
        roots, nodes = np.nonzero(is_kept & (tree.level == level))
        is_kept[roots, tree.parent[nodes]] = True
    return is_kept


def _sample_roots(roots: np.ndarray, tissue_area: np.ndarray, n_roots: int, seed: int) -> np.ndarray:
    """Sample without replacement; a full root is eight times as likely as a half-full one."""
    weights = tissue_area**3
    rng = np.random.default_rng(seed)
    return np.sort(rng.choice(roots, n_roots, replace=False, p=weights / weights.sum()))


def read_root(slide: Slide, layout: Layout, root: int) -> tuple[np.ndarray, np.ndarray]:
    """Read the patches of one tree.

    The root is read once at the finest scale and halved for each coarser level. Within each patch, the
    pixels that `layout.mask` excludes are replaced with reflections of the others.

    Parameters
    ----------
    slide, layout : Slide, Layout
        The open image and the result of `plan` for it.
    root : int
        Root number, in ``range(layout.n_roots)``.

    Returns
    -------
    patches : uint8 ndarray of shape (n_distinct, patch_px, patch_px, 3)
        RGB, ordered by level. The center's descendants coincide with other nodes, so 106 nodes give 86.
    index : ndarray of shape (n_root_nodes,)
        ``patches[index]`` has one row per node of this root.
    """
    nodes = np.flatnonzero(layout.root == root)
    x, y, side, _ = layout.box[nodes[0]]
    px = int(layout.patch_px)
    # A patch is identified by (level, top, left), relative to the root.
    keys = np.column_stack([layout.level[nodes], layout.box[nodes, 1] - y, layout.box[nodes, 0] - x])
    distinct, first_node, index = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    finest_level = int(distinct[-1, 0])
    image = slide.read((x, y, side, side), px << finest_level)
    patches = np.empty((len(distinct), px, px, 3), np.uint8)
    for level in range(finest_level, -1, -1):
        if level < finest_level:
            image = cv2.resize(image, (px << level, px << level), interpolation=cv2.INTER_AREA)
        for row in np.flatnonzero(distinct[:, 0] == level):
            top, left = distinct[row, 1:] * len(image) // side
            patches[row] = image[top : top + px, left : left + px]
    layout.mask.fill_excluded(patches, layout.box[nodes[first_node]])
    return patches, index.ravel()


def read_masked(slide: Slide, layout: Layout, box: np.ndarray, out_size: int | tuple[int, int]) -> np.ndarray:
    """Call `Slide.read`, and replace the pixels that `layout.mask` excludes as `read_root` does."""
    image = slide.read(box, out_size)
    layout.mask.fill_excluded(image[None], box[None])
    return image


def get_level_names(levels: int = 4) -> list[str]:
    """Return the paper's nominal magnifications of the first `levels` levels (default 4), such as "4x"."""
    return list(PAPER_LEVEL_NAMES[:levels])


def get_true_magnifications(geometry: Geometry) -> list[float]:
    """Return the effective magnification of each level of `geometry`, where 40x is 0.25 microns per pixel."""
    return [10 / mpp for mpp in geometry.level_mpp]
