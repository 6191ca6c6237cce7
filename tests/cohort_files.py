"""Small synthetic cohorts as a user would bring them. A `tumour` has a spotted area; a `benign` has none."""

import cv2
import h5py
import numpy as np
import pandas as pd

from ovlib.cli import main
from tests.slide_files import draw_glass, draw_texture, write_slide

CLASSES = ("benign", "tumour")
MPP = 2.5  # with --levels 2, a root is 1,000 px
SMOKE = ("--profile", "smoke")
SLIDES = (*SMOKE, "--levels", 2)


def run_ovlib(*arguments):
    return main([str(argument) for argument in arguments])


def read_result_table(path):
    return pd.read_csv(path, dtype={"patient": str})


def draw_tissue(width, height, seed, spotted):
    pixels = draw_texture(width, height, seed, grain=24)
    if spotted:
        spots = np.random.default_rng(seed).random((height // 4 + 1, width // 4 + 1)) < 0.3
        pixels[spots.repeat(4, 0).repeat(4, 1)[:height, :width]] = (110, 50, 150)
    return pixels


def write_region(path, seed, spotted, size=(112, 112)):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), draw_tissue(*size, seed, spotted)[..., ::-1])
    return path


def write_spotted_slide(path, seed, spotted, mpp=MPP):
    """One root of tissue on glass. The spots, if any, fill the quadrant from (600, 0) to (1100, 500)."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = draw_glass(1200, 1000)
    pixels[:, 120:1080] = draw_tissue(960, 1000, seed, False)
    pixels[:500, 600:1080] = draw_tissue(480, 500, seed + 1000, spotted)
    return write_slide(path, pixels, mpp, compression="jpeg")


def write_feature_file(path, seed, spotted, tool="trident", size=256, width=6):
    """A grid over 1,024 px at 0.5 microns a pixel. The spots raise a feature from (512, 0) to (1024, 512)."""
    path.parent.mkdir(parents=True, exist_ok=True)
    corners = np.mgrid[:1024:size, :1024:size].reshape(2, -1).T
    values = np.random.default_rng((seed, size)).normal(size=(len(corners), width))
    values[(corners[:, 0] >= 512) & (corners[:, 1] < 512), 0] += 12 * spotted
    with h5py.File(path, "w") as file:
        if tool == "stamp":
            file["feats"], file["coords"] = values.astype(np.float16), corners * 0.5
            file.attrs.update(tile_size_um=size * 0.5, tile_size_px=224, unit="um")
        else:
            file["features"], file["coords"] = values.astype(np.float32), corners
        if tool == "trident":
            file["coords"].attrs["patch_size_level0"] = size
    return path


def write_cohort(directory, make, suffix, n=8, **options):
    """`n` patients of a file each, benign and tumour in turn. Returns the rows of their sheet."""
    names = [f"{number:03}" for number in range(n)]
    for number, name in enumerate(names):
        make(directory / f"{name}{suffix}", number, number % 2, **options)
    paths = [str(directory / f"{name}{suffix}") for name in names]
    return pd.DataFrame({"path": paths, "label": [CLASSES[i % 2] for i in range(n)], "patient": names})


def write_sheet(rows, path):
    rows.to_csv(path, index=False)
    return path
