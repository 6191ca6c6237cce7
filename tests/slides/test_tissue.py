import numpy as np
import pytest

from ovlib.slides.pyramid import Geometry, plan
from ovlib.slides.reader import open_slide
from ovlib.slides.tissue import compute_tissue_mask
from tests.slide_files import GLASS, PINK, draw_glass

STAINS = {
    "pale": (238, 228, 238),
    "eosin": PINK,
    "dark": (45, 20, 80),
    "darker": (30, 12, 48),
    "blood": (205, 60, 80),
}
INKS = {
    "green": (40, 130, 100),
    "blue": (30, 60, 170),
    "sky": (110, 180, 225),
    "black": (35, 33, 38),
    "red": (220, 25, 30),
}


@pytest.mark.parametrize("name", [*STAINS, *INKS])
@pytest.mark.parametrize("background", [GLASS, (255, 255, 255), (232, 224, 230)])
def test_tissue_mask_includes_stains_and_excludes_inks(name, background):
    image = draw_glass(120, 120, background)
    image[10:50, 10:110] = (120, 60, 150)
    color = np.array((STAINS | INKS)[name]) * background / 255
    image[30:100, 40:70] = color + np.random.default_rng(0).integers(-2, 3, (70, 30, 1))
    mask = compute_tissue_mask(image)
    assert mask[30:100, 40:70].mean() == pytest.approx(float(name in STAINS), abs=0.01)
    assert mask[10:26, 10:110].all() and not mask[104:].any()


def test_tissue_mask_includes_real_tissue_and_excludes_overlaid_ink(mirror):
    for name in ("hgsc_nest.jpg", "hgsc_stromal_he.jpg"):
        with open_slide(mirror / "ovarian" / name) as slide:
            assert compute_tissue_mask(slide.read_thumbnail(400)).mean() > 0.95
            assert len(plan(slide, "roi", Geometry()).level) == 106
    with open_slide(mirror / "slides/CMU-1-Small-Region.svs") as slide:
        image = slide.read_thumbnail(300)
        assert plan(slide, "slide", Geometry()).n_roots == 1
    assert compute_tissue_mask(image)[image[..., 1] < 150].mean() > 0.99
    for name in ("green", "blue", "black"):
        inked_image = image.copy()
        inked_image[150:160] = image[150:160] * (np.array(INKS[name]) / 255)  # ink filters the light
        assert compute_tissue_mask(inked_image)[150:160].mean() < 0.05
