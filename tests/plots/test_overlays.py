import numpy as np
import pandas as pd
import pytest
from skimage.color import rgb2lab

from ovlib.models.bags import BOX_COLUMNS
from ovlib.plots.overlays import BLUE, GREEN, SELECTION_COLOR, blend_colors, overlay_saliency, render_mask
from ovlib.slides.pyramid import Geometry, plan
from ovlib.slides.reader import open_slide
from tests.slide_files import draw_glass, draw_texture, write_slide


def overlay_boxes(slide, boxes, scores, selected=False, max_side=1024, limits=None):
    patches = pd.DataFrame(boxes, columns=BOX_COLUMNS).assign(heat=scores, selected=selected)
    return overlay_saliency(slide.read_thumbnail(max_side), slide.size, patches, limits)


@pytest.fixture
def slide(tmp_path):
    image = draw_glass(800, 400)
    image[100:300, 100:300] = draw_texture(200, 200)
    with open_slide(write_slide(tmp_path / "a.tif", image)) as slide:
        yield slide


def test_render_mask_outlines_tissue_and_roots(slide):
    layout = plan(slide, "slide", Geometry(320, 64))
    for image in (render_mask(slide), render_mask(slide, layout)):
        assert np.array_equal(image[110:290, 110:290], slide.read_thumbnail()[110:290, 110:290])
        assert tuple(image[299, 200]) == GREEN
    assert tuple(image[350, layout.box[0, 0]]) == BLUE


def test_overlay_saliency_shows_highest_overlap_and_skips_unscored_pixels(slide):
    boxes = np.array([[x, 0, 100, 80] for x in (0, 100, 200, 300, 300, 400)])
    image = overlay_boxes(slide, boxes, [-1, 3, 1, -1, 3, np.nan], np.arange(6) == 1, max_side=400)
    low, high, middle, overlapped = image[20, [25, 75, 125, 175]].astype(int)
    assert low.sum() < middle.sum() < high.sum()
    assert np.array_equal(high, overlapped)
    assert np.array_equal(image[:, 200:], slide.read_thumbnail(400)[:, 200:])
    assert tuple(image[0, 75]) == SELECTION_COLOR != tuple(image[0, 25])


def test_overlay_saliency_accepts_constant_scores_and_empty_table(slide):
    image = overlay_boxes(slide, [[0, 0, 50, 50], [700, 350, 500, 500]], [2, 2])
    assert np.array_equal(image[10, 10], image[-1, -1])
    assert np.array_equal(overlay_boxes(slide, [], [], []), slide.read_thumbnail())


def test_overlay_saliency_scales_colors_to_limits(slide):
    boxes = [[0, 0, 50, 50], [100, 0, 50, 50]]
    expected = overlay_boxes(slide, boxes, [0, 4])
    for score, x in ((0, 10), (4, 110)):
        image = overlay_boxes(slide, boxes, [score, score], limits=(0, 4))
        assert np.array_equal(image[10, x], expected[10, x])


def test_blend_colors_has_uniformly_increasing_lightness():
    ramp = np.arange(0, 256, 15, dtype=np.uint8)[None]
    steps = np.diff(rgb2lab(blend_colors(ramp, np.full_like(ramp, 160)))[0, :, 0])
    assert steps.min() > 0.5 * steps.mean() > 0
