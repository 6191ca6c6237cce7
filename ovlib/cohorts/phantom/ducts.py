"""Breast ducts filled by usual hyperplasia (UDH) or carcinoma in situ (DCIS), the classes of Dundar et al."""

import cv2
import numpy as np

from ovlib.cohorts.phantom.fields import RENDER_MPP, Window, compute_noise, compute_voronoi_field, warp_points
from ovlib.cohorts.phantom.nuclei import CellType, Epithelium
from ovlib.cohorts.phantom.ovary import perturb_traits
from ovlib.cohorts.phantom.rendering import Preparation, Scene, render_scene

REGION_PX = 224
REGION_MICRONS = 200.0
UDH = CellType(3.3, elongation=2.0, pleomorphism=0.32, darkness=0.95, nucleolus=0.1, spacing=2.5)
DCIS = CellType(3.7, elongation=1.05, pleomorphism=0.06, darkness=1.1, nucleolus=0.5, spacing=2.3)
MYOEPITHELIUM = CellType(2.0, elongation=1.5, darkness=1.4, spacing=5.0)


def render_case(lesions: list[str], rng: np.random.Generator) -> list[np.ndarray]:
    """Return one patient's regions, a uint8 image of shape (224, 224, 3) for each item of `lesions`."""
    preparation, mixing_weight = Preparation.sample(rng), 0.35 * rng.random() ** 3
    cells = perturb_traits(UDH, DCIS, 0, rng), perturb_traits(DCIS, UDH, 0, rng)
    regions = []
    for lesion in lesions:
        ambiguity = mixing_weight + rng.uniform(0, 0.25)  # above 0.5, a region resembles the other lesion
        atypia = 1 - ambiguity if lesion == "DCIS" else ambiguity
        region_cells = CellType(*(1 - atypia) * np.array(cells[0]) + atypia * np.array(cells[1]))
        preparation = preparation._replace(seed=int(rng.integers(1 << 40)))
        regions.append(_render_duct(region_cells, atypia, preparation, rng))
    return regions


def _render_duct(
    cells: CellType, atypia: float, preparation: Preparation, rng: np.random.Generator
) -> np.ndarray:
    """Render a duct, from `atypia` 0 (streaming cells, slits) to 1 (rigid cells, punched-out lumens)."""
    half_side, seed = REGION_MICRONS / 2, int(rng.integers(1 << 40))
    window = Window.from_microns(-half_side, -half_side, REGION_MICRONS, REGION_MICRONS)
    x, y = warp_points(window.grid, 130, 22, seed) + rng.uniform(-12, 12, (2, 1, 1))
    radius = rng.uniform(78, 105)
    depth = radius - np.hypot(x, y)

    warped_grid = warp_points(window.grid, 25, 14 * (1 - atypia), seed + 2)
    _, center_distance, cell_random = compute_voronoi_field(warped_grid, 58, seed + 4, jitter=0.55)
    holes = (3 + 13 * atypia) * (0.5 + cell_random) - center_distance
    distortion = compute_noise(window.grid, 55, seed + 5)
    slit_width = 7 - 13 * atypia + 7 * compute_noise(window.grid, 40, seed + 6)
    slits = slit_width - np.abs(depth - 24 - 22 * distortion)
    lumen = np.minimum(np.maximum(holes, slits), depth - 13)
    comedo = rng.uniform(25, 45) if atypia > 0.6 and rng.random() < 0.3 else -50
    necrosis = depth - radius + comedo + 6 * distortion

    streaming = np.arctan2(y, x) + np.pi / 2 + 1.2 * distortion
    epithelia = [
        Epithelium(cells, depth - 4, np.maximum(lumen, necrosis + 4), streaming),
        Epithelium(MYOEPITHELIUM, np.minimum(depth + 1, 6 - depth), np.full_like(depth, -9), streaming),
    ]
    image = render_scene(Scene(window, np.full_like(depth, 99), necrosis, epithelia), preparation)
    side = round(REGION_MICRONS / RENDER_MPP)
    start = (len(image) - side) // 2
    image = image[start : start + side, start : start + side]
    return cv2.resize(image, (REGION_PX, REGION_PX), interpolation=cv2.INTER_AREA)
