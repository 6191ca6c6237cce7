"""Synthetic images and slide files for the tests of ovlib.slides."""

import cv2
import numpy as np
import tifffile

from ovlib.slides.reader import open_slide

PINK, GLASS = (220, 140, 190), (243, 242, 244)


def draw_texture(width, height, seed=0, grain=8):
    """Smooth random pinks and purples, so that every place differs from every other."""
    rng = np.random.default_rng(seed)
    coarse = rng.uniform((140, 50, 150), (240, 120, 230), (height // grain + 2, width // grain + 2, 3))
    return cv2.resize(coarse.astype(np.uint8), (width, height), interpolation=cv2.INTER_LINEAR)


def draw_glass(width, height, color=GLASS):
    return np.full((height, width, 3), color, np.uint8)


def write_slide(path, pixels, mpp=0.625, downsamples=(1, 4), **options):
    options = {"tile": (128, 128), "photometric": "rgb", "metadata": None} | options
    with tifffile.TiffWriter(path) as file:
        for factor in downsamples:
            size = (pixels.shape[1] // factor, pixels.shape[0] // factor)
            level = cv2.resize(
                pixels[: size[1] * factor, : size[0] * factor], size, interpolation=cv2.INTER_AREA
            )
            scale = {"resolution": (1e4 / mpp / factor,) * 2, "resolutionunit": "CENTIMETER"} if mpp else {}
            file.write(level, subfiletype=int(factor > 1), **scale, **options)
    return path


def write_leica(path, pixels, offset, edit=("", "")):
    """A scan of part of a 1,024 px slide at 0.5 microns a pixel. OpenSlide gives it bounds, as for MIRAX."""
    height, width = pixels.shape[:2]
    description = f"""<?xml version="1.0"?>
    <scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
    <collection sizeX="512000" sizeY="512000"><barcode>YQ==</barcode><image>
    <creationDate>2020-01-01T00:00:00Z</creationDate><device model="synthetic" version="1"/>
    <pixels sizeX="{width}" sizeY="{height}">
    <dimension sizeX="{width}" sizeY="{height}" r="0" ifd="0"/></pixels>
    <view sizeX="{width * 500}" sizeY="{height * 500}"
    offsetX="{offset[0] * 500}" offsetY="{offset[1] * 500}"/>
    <scanSettings><objectiveSettings><objective>20</objective></objectiveSettings>
    <illuminationSettings><numericalAperture>0.4</numericalAperture>
    <illuminationSource>brightfield</illuminationSource>
    </illuminationSettings></scanSettings></image></collection></scn>"""
    return write_slide(path, pixels, 0.5, (1,), description=description.replace(*edit))


def read_full_image(path):
    with open_slide(path) as slide:
        return slide.read((0, 0, *slide.size), slide.size)


def compute_mean_difference(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(float) - second).mean()
