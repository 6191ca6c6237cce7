"""Random crops of a patient's patches: the training data of dictionaries and networks."""

import math

import numpy as np

from ovlib._utils.parallel import parallel_map
from ovlib.slides.pyramid import Layout, read_root
from ovlib.slides.reader import Slide

SAMPLE_PATCHES = 32  # per patient and level
SAMPLE_SIDE = 128  # larger patches are cropped to this

Crops = list[tuple[int, np.ndarray]]  # (level, uint8 RGB crop) pairs


def sample_crops(slide: Slide, layout: Layout, seed: int, n_files: int) -> Crops:
    """Read every root, and return `ceil(SAMPLE_PATCHES / n_files)` random crops per level."""
    rng, side = np.random.default_rng(seed), min(SAMPLE_SIDE, layout.patch_px)
    sample_count = math.ceil(SAMPLE_PATCHES / n_files)
    is_sampled = np.zeros(len(layout.level), bool)
    for level in np.unique(layout.level):
        is_sampled[rng.permutation(np.flatnonzero(layout.level == level))[:sample_count]] = True
    top, left = rng.integers(layout.patch_px - side + 1, size=(2, len(is_sampled)))

    def crop_root(root: int) -> Crops:
        patches, rows = read_root(slide, layout, root)
        return [
            (int(layout.level[node]), patches[row, top[node] :, left[node] :][:side, :side].copy())
            for node, row in zip(np.flatnonzero(layout.root == root), rows, strict=True)
            if is_sampled[node]
        ]

    return [pair for pairs in parallel_map(crop_root, range(layout.n_roots)) for pair in pairs]


def group_by_level(crops: Crops, seed: int) -> dict[int, np.ndarray]:
    """Return at most SAMPLE_PATCHES shuffled crops per level, as uint8 (n, side, side, 3)."""
    groups: dict[int, list[np.ndarray]] = {}
    for level, crop in crops:
        groups.setdefault(level, []).append(crop)
    rng = np.random.default_rng(seed)
    return {level: rng.permutation(stack_crops(group))[:SAMPLE_PATCHES] for level, group in groups.items()}


def stack_crops(crops: list[np.ndarray]) -> np.ndarray:
    """Stack `crops`, truncated to the smallest side: slides and regions have different patch sizes."""
    side = min(len(crop) for crop in crops)
    return np.stack([crop[:side, :side] for crop in crops])
