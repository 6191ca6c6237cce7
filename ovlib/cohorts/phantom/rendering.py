"""H&E rendering: composite each stain's concentration, then apply the Beer-Lambert law."""

from typing import NamedTuple

import cv2
import numpy as np

from ovlib.cohorts.phantom import nuclei
from ovlib.cohorts.phantom.fields import RENDER_MPP, Window, compute_noise, compute_voronoi_field
from ovlib.cohorts.phantom.nuclei import CellType, Epithelium

FIBROBLAST = CellType(2.6, elongation=4.0, pleomorphism=0.35, darkness=1.0)
LYMPHOCYTE = CellType(2.5, elongation=1.1, pleomorphism=0.15, darkness=1.6)
DEBRIS = CellType(1.1, elongation=1.3, pleomorphism=0.6, darkness=1.2)
RED_CELL = CellType(2.5, elongation=1.3, pleomorphism=0.2)
# Red, green and blue absorbance of hematoxylin, eosin and red cells.
ABSORBANCE = np.array([[0.95, 1.35, 0.52], [0.14, 0.74, 0.33], [0.12, 1.6, 1.15]])
DENSITY_STEPS = 60  # lookup table entries per unit of optical density


class Preparation(NamedTuple):
    """The parameters that vary by patient independently of the label: stain, scanner and stroma."""

    absorbance: np.ndarray
    illumination: np.ndarray
    blur: float
    collagen: float
    cytoplasm: np.ndarray  # its hematoxylin and eosin
    chromatin: float
    edema: float
    secretion: float
    cellularity: float
    inflammation: float
    seed: int

    @classmethod
    def sample(cls, rng: np.random.Generator) -> Preparation:
        strength = np.exp(rng.uniform(-0.35, 0.2) + rng.uniform(-0.2, 0.2, (3, 1)))
        return cls(
            absorbance=ABSORBANCE * strength * np.exp(rng.uniform(-0.18, 0.18, (3, 3))),
            illumination=rng.uniform(240, 248) + rng.uniform(-2, 2, 3),
            blur=rng.uniform(0.45, 0.7),
            collagen=rng.uniform(0.7, 1.25),
            cytoplasm=rng.uniform((0.14, 0.45), (0.36, 0.9)),
            chromatin=rng.uniform(0.8, 1.35),
            edema=rng.uniform(-0.1, 0.25),
            secretion=rng.uniform(-0.4, 1.2),
            cellularity=rng.uniform(0.3, 1.0),
            inflammation=rng.uniform(-0.5, 0.2),
            seed=int(rng.integers(1 << 40)),
        )


class Scene(NamedTuple):
    """Coarse fields over a window. Tissue that is neither epithelium, lumen nor necrosis is stroma."""

    window: Window
    tissue: np.ndarray
    necrosis: np.ndarray
    epithelia: list[Epithelium]


def render_scene(scene: Scene, preparation: Preparation) -> np.ndarray:
    """Return `scene.window` as a uint8 RGB image at `RENDER_MPP` microns per pixel."""
    window, seed = scene.window, preparation.seed
    depth = np.max([epithelium.depth for epithelium in scene.epithelia], axis=0)
    lumen = np.max([epithelium.lumen for epithelium in scene.epithelia], axis=0)
    fine_noise, coarse_noise = window.generate_texture(0.5, seed), window.generate_texture(1.8, seed + 1)

    def compute_mask(field: np.ndarray, roughness: float) -> np.ndarray:
        return (window.upsample_field(field) + roughness * coarse_noise + 0.5).clip(0, 1)

    # Each layer covers those before it. `stains` holds hematoxylin and eosin; red cells are added last.
    stroma = np.minimum(-depth, np.minimum(scene.tissue, -scene.necrosis))
    vessels = _compute_vessel_field(window, stroma, seed + 2)
    fiber_angles = _compute_fiber_angles(window, depth, seed + 4)
    collagen = _render_collagen(window, stroma, fiber_angles, preparation.edema, seed + 6)
    collagen *= preparation.collagen + 0.09 * fine_noise
    stains = [0.17 * collagen, collagen]

    def blend_layer(mask: np.ndarray, hematoxylin: np.ndarray | float, eosin: np.ndarray | float) -> None:
        for stain, amount in zip(stains, (hematoxylin, eosin), strict=True):
            stain += mask * (amount - stain)

    tables = [nuclei.place_epithelial_nuclei(window, e, seed + 10 + k) for k, e in enumerate(scene.epithelia)]
    cells = np.hstack(tables)
    cells = cells[:, window.sample_field(np.minimum(scene.tissue, -scene.necrosis), cells[:2]) > 2]
    membranes = nuclei.render_membranes(window, cells)
    cytoplasm = _compute_cytoplasm_stains(scene, membranes, fine_noise, coarse_noise, preparation)
    blend_layer(compute_mask(depth, 0.4), *cytoplasm)
    fluid = (preparation.secretion + compute_noise(window.grid, 70, seed + 20)).clip(0)
    secretion = window.upsample_field(0.3 * fluid * (lumen / 2.5 - 0.5).clip(0, 1))
    lumen_mask = compute_mask(np.maximum(lumen, vessels), 0.9)
    blend_layer(lumen_mask, 0.3 * secretion, secretion * (1 + 0.3 * fine_noise))
    necrotic_stain = window.upsample_field(0.75 + 0.22 * compute_noise(window.grid, 90, seed + 22, octaves=3))
    necrotic_stain *= (1 + 0.22 * coarse_noise + 0.24 * fine_noise) * (coarse_noise + 2.3).clip(0, 1)
    blend_layer(compute_mask(scene.necrosis, 2.0), 0.14 * necrotic_stain, necrotic_stain)
    blend_layer(compute_mask(-scene.tissue, 1.5), 0.0, 0.0)

    other_nuclei = _place_stromal_nuclei(scene, np.minimum(stroma, -vessels), fiber_angles, preparation)
    coverage, nuclear_stain = nuclei.render_nuclei(window, np.hstack([other_nuclei, cells]))
    blend_layer(coverage, 0.1, 0.4)
    stains[0] += nuclear_stain * (1 + 0.24 * fine_noise) * preparation.chromatin
    points, uniforms = window.sample_points(4.5, seed + 21, vessels > 1.5)
    _, blood = nuclei.render_nuclei(window, nuclei.create_nuclei(RED_CELL, points, 6 * uniforms[5], uniforms))

    density = cv2.transform(cv2.merge([*stains, blood]), preparation.absorbance.T * DENSITY_STEPS)
    illumination = preparation.illumination * np.exp(-np.arange(256)[:, None, None] / DENSITY_STEPS)
    image = cv2.LUT(cv2.convertScaleAbs(density), illumination.round().astype(np.uint8))
    return cv2.GaussianBlur(image, (3, 3), preparation.blur)


def _compute_cytoplasm_stains(
    scene: Scene,
    membranes: np.ndarray,
    fine_noise: np.ndarray,
    coarse_noise: np.ndarray,
    preparation: Preparation,
) -> tuple[np.ndarray, np.ndarray]:
    """Return hematoxylin and eosin. Glycogen and mucin are unstained, unlike the cell membranes."""
    clearing = sum((e.depth > -2) * e.cells.clearing for e in scene.epithelia)
    mucin = sum((e.depth / 5 - 1.2).clip(0, 1) * e.cells.mucin for e in scene.epithelia)
    rim = np.max([(1 + e.lumen / 3).clip(0, 1) for e in scene.epithelia], axis=0)
    pallor = scene.window.upsample_field(np.minimum(clearing + mucin, 1) * (1 - 0.8 * rim))
    texture = 1 + 0.11 * fine_noise + 0.13 * coarse_noise + 0.12 * membranes
    amount = (1 - pallor * (0.9 - 1.3 * membranes)) * texture
    hematoxylin, eosin = preparation.cytoplasm.tolist()
    return amount * hematoxylin + scene.window.upsample_field(0.08 * np.asarray(mucin)), amount * eosin


def _compute_fiber_angles(window: Window, depth: np.ndarray, seed: int) -> np.ndarray:
    """Return the angles of stromal fibers: a smooth random field, tangent to any nearby epithelium."""
    dy, dx = np.gradient(depth)
    angle = 2.2 * compute_noise(window.grid, 170, seed) + 0.35 * compute_noise(window.grid, 14, seed + 1)
    tangent = -np.exp(2j * np.arctan2(dy, dx))
    return np.angle(np.exp(2j * angle) + 2.5 * (1 + depth / 30).clip(0, 1) * tangent) / 2


def _render_collagen(
    window: Window, stroma: np.ndarray, fiber_angles: np.ndarray, edema: float, seed: int
) -> np.ndarray:
    """Return the eosin of collagen fibers and the clefts between them, traced along `fiber_angles`."""
    points, uniforms = window.sample_points(6.0, seed, stroma > -8)
    path = [points]
    heading = np.exp(1j * window.sample_field(fiber_angles, points)) * np.copysign(1, uniforms[0] - 0.5)
    for _ in range(5):
        step = np.exp(1j * window.sample_field(fiber_angles, path[-1]))
        heading = step * np.copysign(1, (step / heading).real)
        path.append(path[-1] + 5 * np.array([heading.real, heading.imag]))
    fibers = window.to_pixels(np.stack(path, axis=1)).T.round().astype(np.int32)
    edema_field = compute_noise(window.grid, 260, seed + 1, octaves=3)
    local_edema = uniforms[1] + edema + 0.2 * window.sample_field(edema_field, points)
    stroke_indices = np.digitize(local_edema, [0.15, 0.4, 0.6, 0.8, 0.95])
    canvas = np.full(window.shape, 105, np.uint8)
    strokes = [(0, 165, 2), (5, 5, 2), (2, 140, 1), (3, 45, 1), (1, 205, 1), (4, 10, 1)]
    for index, intensity, thickness in strokes:
        cv2.polylines(canvas, list(fibers[stroke_indices == index]), False, intensity, thickness)
    smooth = cv2.GaussianBlur(canvas.astype(np.float32), (3, 3), 0.45 / RENDER_MPP)
    return smooth * window.upsample_field((1 - 0.25 * edema_field) / 150)


def _compute_vessel_field(window: Window, stroma: np.ndarray, seed: int) -> np.ndarray:
    vessels, is_stroma = np.full(stroma.shape, -9.0), stroma > 0
    points = window.grid[:, is_stroma]
    _, center_distance, cell_random = compute_voronoi_field(points, 130, seed)
    radius = 40 * (cell_random - 0.65) + 6 * compute_noise(points, 16, seed + 1)
    vessels[is_stroma] = np.minimum(radius - center_distance, stroma[is_stroma] - 4)
    return vessels


def _place_stromal_nuclei(
    scene: Scene, stroma: np.ndarray, fiber_angles: np.ndarray, preparation: Preparation
) -> np.ndarray:
    """Return a table of fibroblasts and lymphocytes in the stroma, and nuclear debris in necrosis."""
    window, seed = scene.window, preparation.seed
    inflammation = compute_noise(window.grid, 330, seed + 30, octaves=3) + preparation.inflammation - 0.2
    cellularity = preparation.cellularity + 0.4 * compute_noise(window.grid, 110, seed + 31)
    debris_density = 0.35 + 0.4 * compute_noise(window.grid, 30, seed)
    populations = [
        (FIBROBLAST, 12.0, (stroma > 2) * cellularity),
        (LYMPHOCYTE, 5.0, (stroma > 2) * (0.015 + 1.2 * inflammation.clip(0))),
        (DEBRIS, 6.0, (scene.necrosis > 0) * (scene.tissue > 4) * debris_density),
    ]
    tables = []
    for k, (cells, spacing, probability) in enumerate(populations):
        points, uniforms = window.sample_points(spacing, seed + 32 + k, probability > 0)
        is_present = uniforms[5] < window.sample_field(probability, points)
        points, uniforms = points[:, is_present], uniforms[:, is_present]
        table = nuclei.create_nuclei(cells, points, window.sample_field(fiber_angles, points), uniforms)
        tables.append(nuclei.remove_crowded_nuclei(table, cells.spacing, uniforms[6]))
    return np.hstack(tables)
