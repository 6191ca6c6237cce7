"""The root positions that models of formats 1 and 2 were trained on. Pixels outside the image are white."""

import math

import numpy as np

from ovlib.slides._regions import check_region_extent
from ovlib.slides._tissue_map import TissueMap, map_tissue
from ovlib.slides.reader import Slide

MIN_REGION_SIDE = 8


def tile_padded(slide: Slide, side: int, leaf_side: int, is_region: bool) -> tuple[TissueMap, np.ndarray]:
    """Return the tissue map and the (n, 2) corners of the fewest adjacent roots centered on the tissue."""
    tissue_map = map_tissue(slide, leaf_side, is_region, crop=False)
    if is_region:
        check_region_extent(slide, tissue_map.extent, side, MIN_REGION_SIDE)
        return tissue_map, np.zeros((1, 2), int)
    starts = []
    for axis, length in enumerate(slide.size):
        occupied = tissue_map.tissue.max(axis=axis)
        first, last = (np.flatnonzero(occupied)[[0, -1]] + [0, 1]) * length / len(occupied)
        count = math.ceil((last - first) / side)
        origin = np.clip((first + last - count * side) / 2, 0, max(0, length - count * side))
        starts.append(int(origin) + side * np.arange(count))
    return tissue_map, np.stack(np.meshgrid(*starts), axis=-1).reshape(-1, 2)
