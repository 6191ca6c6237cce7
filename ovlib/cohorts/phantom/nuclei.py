"""Placement and rendering of nuclei.

A table of nuclei has shape (8, n): x, y, major radius, minor radius, angle, darkness, nucleolus and
irregularity.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from ovlib._utils.jit import njit
from ovlib.cohorts.phantom.fields import RENDER_MPP, Window

CELL_RADIUS = 16.0  # in microns; membranes are rendered within this distance of a nucleus


class CellType(NamedTuple):
    """The morphology of a population of cells."""

    radius: float  # of a round nucleus of the same area, in microns
    elongation: float = 1.2
    pleomorphism: float = 0.2  # variation of size, shape and darkness between nuclei
    darkness: float = 1.0
    nucleolus: float = 0.0
    spacing: float = 2.0  # minimum distance between nuclei, in short radii; below 2 they overlap
    polarity: float = 0.0  # from 0 (uniform positions) to 1 (one row along the stroma)
    clearing: float = 0.0  # glycogen: empty cytoplasm inside sharp membranes
    mucin: float = 0.0  # pale blue cytoplasm above the nuclei


class Epithelium(NamedTuple):
    """Coarse fields: `depth` is the distance from the stroma, and `lumen` is positive inside lumens."""

    cells: CellType
    depth: np.ndarray
    lumen: np.ndarray
    streaming: np.ndarray | None = None  # the nuclei's angle; by default, normal to the stroma


def create_nuclei(cells: CellType, points: np.ndarray, angle: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """Return a table of nuclei at `points`, with morphology randomized by `uniforms[:5]`."""
    size, shape, rotation, intensity, nucleolus = 2 * uniforms[:5] - 1
    radius = cells.radius * np.exp(cells.pleomorphism * (0.6 * size + 0.7 * size**5))
    stretch = np.sqrt(cells.elongation * np.exp((0.1 + cells.pleomorphism) * shape))
    angle = angle + rotation * 1.3 / cells.elongation**2
    darkness = cells.darkness * (1 + (0.12 + 0.6 * cells.pleomorphism) * intensity)
    nucleolus_stain = cells.nucleolus * (1 + nucleolus)
    radii, irregularity = (radius * stretch, radius / stretch), cells.pleomorphism * rotation
    return np.array([*points, *radii, angle, darkness, nucleolus_stain, irregularity])


def place_epithelial_nuclei(window: Window, epithelium: Epithelium, seed: int) -> np.ndarray:
    """Return the table of the nuclei of `epithelium` within `window`."""
    cells, depth, lumen, streaming = epithelium
    minor_radius = cells.radius / np.sqrt(cells.elongation)
    mask = (depth > 0) & (lumen < 0)
    points, uniforms = window.sample_points(0.6 * cells.spacing * minor_radius, seed, mask)
    dy, dx = np.gradient(depth)
    normal_angle = np.arctan2(window.sample_field(dy, points), window.sample_field(dx, points))
    row_offset = cells.radius * np.sqrt(cells.elongation) + 1 - window.sample_field(depth, points)
    is_polarized = uniforms[5] > max(1 - cells.polarity, 0) ** 3
    points = points + is_polarized * row_offset * np.array([np.cos(normal_angle), np.sin(normal_angle)])
    angle = normal_angle if streaming is None else window.sample_field(streaming, points)
    table, margin = create_nuclei(cells, points, angle, uniforms), 0.7 * minor_radius
    is_inside = (window.sample_field(depth, points) > margin) & (window.sample_field(lumen, points) < -margin)
    return remove_crowded_nuclei(table[:, is_inside], cells.spacing, uniforms[6, is_inside])


def remove_crowded_nuclei(table: np.ndarray, spacing: float, priority: np.ndarray) -> np.ndarray:
    """Remove each nucleus within `spacing` minor radii of one with a smaller `priority` value."""
    table = table[:, np.argsort(priority)]
    max_distance = spacing * table[3].max(initial=0)
    first, second = cKDTree(table[:2].T).query_pairs(max_distance, output_type="ndarray").T
    distance = np.hypot(*(table[:2, first] - table[:2, second]))
    is_crowded = distance < spacing * (table[3, first] + table[3, second]) / 2
    first, second = first[is_crowded], second[is_crowded]
    is_kept = np.ones(table.shape[1], bool)
    for _ in range(5):  # removed nuclei do not count; an odd iteration count leaves no crowded pair
        is_kept = np.bincount(second[is_kept[first]], minlength=len(is_kept)) == 0
    return table[:, is_kept]


def render_nuclei(window: Window, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the fraction of each pixel that the nuclei cover, and their stain density."""
    coverage, density = np.zeros((2, *window.shape), np.float32)
    pixel_table = np.vstack([window.to_pixels(table[:2]), table[2:4] / RENDER_MPP, table[4:]])
    _rasterize_nuclei(coverage, density, pixel_table.T.copy())
    return coverage, density


def render_membranes(window: Window, table: np.ndarray) -> np.ndarray:
    """Return an image that is 1 halfway between two nuclei and decays to 0 within about two pixels."""
    nearest, second = np.full((2, *window.shape), 1e4, np.float32)
    centers = window.to_pixels(table[:2]).T.copy()
    _update_nearest_distances(nearest, second, centers, int(CELL_RADIUS / RENDER_MPP))
    return (1 - 0.4 * (np.sqrt(second) - np.sqrt(nearest))).clip(0) * (second < 1e4)


@njit(cache=True, nogil=True, fastmath=True)
def _rasterize_nuclei(coverage: np.ndarray, density: np.ndarray, table: np.ndarray) -> None:
    for n in range(len(table)):
        x, y, major, minor, angle, darkness, nucleolus, irregularity = table[n]
        cos, sin, extent = np.cos(angle), np.sin(angle), 1.15 * max(major, minor) + 1
        for row in range(max(0, int(y - extent)), min(coverage.shape[0], int(y + extent) + 1)):
            for column in range(max(0, int(x - extent)), min(coverage.shape[1], int(x + extent) + 1)):
                u = (cos * (column - x) + sin * (row - y)) / major
                v = (cos * (row - y) - sin * (column - x)) / minor
                squared = u * u + v * v
                if squared < 2.2:
                    radius = np.sqrt(squared) + 0.4 * irregularity * v * (3 * u * u - v * v) / (squared + 0.3)
                    alpha = min(max((1 - radius) * minor + 0.5, 0.0), 1.0)
                    nucleolus_squared = ((u - 0.2) * major) ** 2 + ((v - 0.3 * irregularity) * minor) ** 2
                    nucleolus_weight = max(1 - nucleolus_squared / 5, 0.0)
                    stain = darkness * (0.75 + 0.5 * min(squared, 1.0) ** 2) + nucleolus * nucleolus_weight
                    # Overlapping nuclei are darker.
                    density[row, column] += alpha * (stain - 0.7 * density[row, column])
                    coverage[row, column] = max(coverage[row, column], alpha)


@njit(cache=True, nogil=True, fastmath=True)
def _update_nearest_distances(
    nearest: np.ndarray, second: np.ndarray, points: np.ndarray, radius: int
) -> None:
    """Update each pixel's two smallest squared distances to `points`, in place."""
    for n in range(len(points)):
        x, y = points[n]
        start, stop = max(0, int(x) - radius), max(0, int(x) + radius)
        for row in range(max(0, int(y) - radius), min(len(nearest), int(y) + radius)):
            nearest_row, second_row = nearest[row, start:stop], second[row, start:stop]
            for k in range(len(nearest_row)):
                squared = np.float32((start + k - x) ** 2 + (row - y) ** 2)
                second_row[k] = min(second_row[k], max(nearest_row[k], squared))
                nearest_row[k] = min(nearest_row[k], squared)
