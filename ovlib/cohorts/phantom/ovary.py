"""The five ovarian subtypes, after section 1 of BenTaieb et al. 2017, and one patient's section."""

from typing import NamedTuple

import numpy as np

from ovlib.cohorts.phantom.fields import Window, compute_noise, compute_voronoi_field, warp_points
from ovlib.cohorts.phantom.nuclei import CellType, Epithelium
from ovlib.cohorts.phantom.rendering import Preparation, Scene, render_scene


class Architecture(NamedTuple):
    """Tissue architecture, in microns. Glands are lumens within stroma; papillae are cores within lumen."""

    size: float  # of one gland or papilla
    lining: float  # thickness of the epithelium
    gap: float  # half the distance between neighbors
    folding: float


class Pattern(NamedTuple):
    papillary: bool
    architecture: Architecture
    cells: CellType


MICROPAPILLAE = Architecture(size=55, lining=24, gap=1.0, folding=0.3)
MACROPAPILLAE = Architecture(size=90, lining=15, gap=3.5, folding=0.25)
GLANDS = Architecture(size=90, lining=20, gap=2.0, folding=0.15)
SEROUS = CellType(4.0, 1.35, pleomorphism=0.36, darkness=0.95, nucleolus=0.8, spacing=2.3, polarity=0.1)
MUCINOUS = CellType(3.2, 1.5, 0.18, 1.05, spacing=2.1, polarity=1, mucin=1.1)
BENIGN_EPITHELIAL = CellType(2.7, 1.4, 0.1, 1.1, spacing=2.4, polarity=1)
MACROPHAGE = CellType(2.5, 1.2, 0.15, 1.0, spacing=4.4, clearing=0.7)
SUBTYPES = {
    "HGSC": Pattern(True, MICROPAPILLAE, SEROUS),
    "EN": Pattern(False, GLANDS, CellType(3.6, 2.2, 0.18, 0.8, nucleolus=0.3, spacing=2.3, polarity=0.6)),
    "MC": Pattern(False, GLANDS._replace(folding=0.3), MUCINOUS),
    "LGSC": Pattern(True, MACROPAPILLAE, SEROUS),
    "CC": Pattern(True, MACROPAPILLAE, CellType(3.7, 1.05, 0.12, 1.15, 0.8, spacing=2.8, clearing=0.85)),
}
INCLUSION_GLANDS = Pattern(False, Architecture(105, 11, 11, 0.15), BENIGN_EPITHELIAL)
FOAM_CELLS = Pattern(False, Architecture(70, 60, 4, 0.3), MACROPHAGE)


def perturb_traits[Traits: (Architecture, CellType)](
    typical: Traits, other: Traits, weight: float, rng: np.random.Generator
) -> Traits:
    """Interpolate from `typical` to `other` by `weight`, then perturb each trait by about 10%."""
    traits = (1 - weight) * np.array(typical) + weight * np.array(other)
    return type(typical)(*traits * np.exp(rng.normal(0, 0.1, len(traits)).clip(-0.2, 0.2)))


def _mix_patterns(typical: Pattern, other: Pattern, weight: float, rng: np.random.Generator) -> Pattern:
    architecture = perturb_traits(typical.architecture, other.architecture, weight, rng)
    return Pattern(typical.papillary, architecture, perturb_traits(typical.cells, other.cells, weight, rng))


class Section:
    """One patient's tissue, `width` by `height` microns, of which any window can be rendered."""

    def __init__(self, subtype: str, width: float, height: float, rng: np.random.Generator) -> None:
        self.extent = np.array([width, height])
        self.preparation = Preparation.sample(rng)
        self.seed = int(rng.integers(1 << 40))
        self.nest_size = max(230.0, min(width, height) / 6)
        tumor_fraction, necrosis_fraction = rng.uniform(0.3, 0.5), rng.uniform(0.03, 0.15)
        benign_fraction = rng.uniform(0.08, 0.25)

        pattern = SUBTYPES[subtype]
        others = [candidate for name, candidate in SUBTYPES.items() if name != subtype]
        other, weight = others[rng.integers(len(others))], rng.uniform(0, 0.3)
        benign = FOAM_CELLS if rng.random() < 0.35 else INCLUSION_GLANDS
        self.patterns = [_mix_patterns(pattern, other, weight, rng), _mix_patterns(benign, benign, 0.0, rng)]

        # The thresholds are computed once, on a grid over the whole section, so that all blocks share them.
        grid = (np.mgrid[:96, :96] + 0.5) / 96 * self.extent[:, None, None]
        tissue_points = grid[:, self._compute_tissue_field(grid) > 0]
        tumor_field, necrosis_field = self._compute_region_fields(tissue_points)
        self.necrosis_threshold = np.quantile(necrosis_field, 1 - necrosis_fraction)
        tumor_field = tumor_field[necrosis_field <= self.necrosis_threshold]
        quantiles = [benign_fraction, 1 - tumor_fraction]
        self.benign_threshold, self.tumor_threshold = np.quantile(tumor_field, quantiles)

    def is_salient(self, points: np.ndarray) -> np.ndarray:
        """Return whether each of `points` (2, ...) is in viable tumor, including its lumens and cores."""
        tumor_field, necrosis_field = self._compute_region_fields(points)
        is_viable = (necrosis_field < self.necrosis_threshold) & (self._compute_tissue_field(points) > 0)
        return (tumor_field > self.tumor_threshold) & is_viable

    def render_window(self, window: Window) -> np.ndarray:
        tissue = self._compute_tissue_field(window.grid)
        tumor_field, necrosis_field = self._compute_region_fields(window.grid)
        necrosis = necrosis_field - self.necrosis_threshold
        zones = [tumor_field - self.tumor_threshold, self.benign_threshold - tumor_field]
        epithelia = [
            _create_epithelium(window, np.minimum(zone, tissue - 6), pattern, self.seed + 10 * k)
            for k, (zone, pattern) in enumerate(zip(zones, self.patterns, strict=True), 1)
        ]
        return render_scene(Scene(window, tissue, necrosis, epithelia), self.preparation)

    def _compute_tissue_field(self, points: np.ndarray) -> np.ndarray:
        x, y = (2 * axis / side - 1 for axis, side in zip(points, self.extent, strict=True))
        radius, min_side = np.sqrt(np.hypot(x * x, y * y)), self.extent.min()
        noise = compute_noise(points, min_side / 3, self.seed, octaves=4)
        return min_side / 2 * (0.94 - radius + 0.16 * noise)

    def _compute_region_fields(self, points: np.ndarray) -> list[np.ndarray]:
        """Return the fields that are thresholded into tumor and necrosis. Their slopes are near 1."""
        size = self.nest_size
        return [0.8 * size * compute_noise(points, size, self.seed + k, octaves=3) for k in (1, 2)]


def _create_epithelium(window: Window, zone: np.ndarray, pattern: Pattern, seed: int) -> Epithelium:
    """Fill a zone with glands or papillae."""
    size, lining, gap, folding = pattern.architecture
    depth, is_near = zone.copy(), zone > -30
    points = warp_points(window.grid[:, is_near], 1.3 * size, 0.35 * size, seed)
    points = warp_points(points, 0.4 * size, 0.4 * folding * size, seed + 2)
    boundary_distance, _, cell_random = compute_voronoi_field(points, size, seed + 4)
    if pattern.papillary:
        local_depth = lining + gap + 3 * compute_noise(points, 35, seed + 5) - boundary_distance
    else:
        local_depth = boundary_distance - gap * (0.5 + cell_random)
    depth[is_near] = np.minimum(local_depth, zone[is_near])
    return Epithelium(pattern.cells, depth, depth - lining)
