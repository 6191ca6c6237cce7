"""The size limits of a region: its minimum extent, and the parts into which a large one is split."""

import numpy as np

from ovlib.errors import InputError
from ovlib.slides._backends.pixels import Box
from ovlib.slides.reader import Slide

MAX_REGION_SIDE = 4_096  # of an image whose features are computed without tiling, after downsampling


def check_region_extent(slide: Slide, extent: Box, root_side: int, min_side: int) -> None:
    """Raise InputError if the width or height of `extent` is below `min_side`."""
    if min(extent[2:]) < min_side:
        raise InputError(
            f"{slide.path} is too small: its tissue spans {extent[2]} x {extent[3]} pixels, and "
            f"roots of {root_side:,} pixels require at least {min_side} per side."
        )


def split_region(extent: Box, downsample: float, leaf_boxes: np.ndarray) -> np.ndarray:
    """Split `extent` into equal boxes within MAX_REGION_SIDE. Of several, keep those with a leaf's center."""
    corner, size = np.reshape(extent, (2, 2))
    counts = np.ceil(np.rint(size / downsample) / MAX_REGION_SIDE).astype(int).clip(min=1)
    part_size = size // counts
    parts = np.array([[*corner + index * part_size, *part_size] for index in np.ndindex(*counts)])
    centers = leaf_boxes[:, None, :2] + leaf_boxes[:, None, 2:] / 2
    contains_leaf = ((centers >= parts[:, :2]) & (centers <= parts[:, :2] + part_size)).all(2).any(0)
    return parts[contains_leaf] if len(parts) > 1 else parts
