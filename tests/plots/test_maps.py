from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb

from ovlib.cohorts import Entry
from ovlib.plots import Case, plot_cases
from ovlib.plots.maps import render_map
from ovlib.plots.style import DARK_GRAY


@pytest.fixture
def pixels(tmp_path):
    image = np.random.default_rng(0).integers(100, 200, (400, 1000, 3), np.uint8)
    cv2.imwrite(tmp_path / "a.png", image[..., ::-1])
    return image


def make_patches(heat):
    table = pd.DataFrame({"x": 200 * np.arange(len(heat)), "heat": heat})
    return table.assign(y=100, width=200, height=200, file=0, level=0, parent=-1, selected=False)


def test_render_map_shows_unchanged_tissue_and_top_patches_at_full_resolution(pixels, tmp_path):
    entry = Entry(tmp_path / "a.png", "p", "", "roi")
    image, crops = render_map(entry, make_patches([0.0, 3, 1, 4, 2]), "<b>$x_$\n", (0, 4))
    for crop, x in zip(crops, (600, 200, 800), strict=True):
        np.testing.assert_array_equal(crop, pixels[100:300, x : x + 200])
    assert cv2.matchTemplate(image, pixels[:90], cv2.TM_SQDIFF_NORMED).min() < 1e-6


def test_render_map_colors_equal_heat_equally_only_with_limits(pixels, tmp_path):
    entry = Entry(tmp_path / "a.png", "p", "", "roi")
    for limits, is_equal in ((0, 4), True), (None, False):
        a, b = (render_map(entry, make_patches([0, 1, top]), "A", limits)[0] for top in (2.0, 4.0))
        second_patch = np.s_[200:300, 1300:1400]
        assert np.array_equal(a[second_patch], b[second_patch]) == is_equal


@pytest.mark.parametrize(("mpp", "expected_px"), [(0.25, 200), (0.7, 143), (None, 200)])
def test_render_map_draws_scale_bar_of_round_length(mpp, expected_px, pixels, tmp_path):
    image, _ = render_map(Entry(tmp_path / "a.png", "p", "", "roi", mpp), make_patches([0.0]), "A", (0, 1))
    is_ink = (image[:, :400] == np.rint(np.multiply(to_rgb(DARK_GRAY), 255))).all(axis=2)
    assert is_ink.sum(axis=1).max() == expected_px  # 50 and 100 microns, and 200 pixels


def test_plot_cases_shows_map_of_file_with_highest_heat(pixels, tmp_path):
    entries = [Entry(tmp_path / name, "p", "A", "roi") for name in ("missing.png", "a.png")]
    patches = make_patches([0.0, 2, 1]).assign(file=[0, 1, 1])
    (ax,) = plot_cases([Case(entries, "B", patches)], (0, 2)).axes
    np.testing.assert_array_equal(
        ax.images[0].get_array(), render_map(entries[1], patches[1:], "B", (0, 2), 330)[0]
    )
    assert "mistaken for B" in ax.get_title("left")


def test_render_map_skips_top_patches_of_glass_and_outlines_true_tumor(tmp_path):
    image, mask = np.full((400, 1000, 3), 245, np.uint8), np.zeros((40, 100), np.uint8)
    image[:, 220:] = np.random.default_rng(0).normal((200, 120, 190), 8, (400, 780, 3))
    image[:, 600:620] = 245
    mask[10:30, 50:70] = 255
    cv2.imwrite(tmp_path / "a.png", image[..., ::-1])
    cv2.imwrite(tmp_path / "mask.png", mask)
    entry, patches = Entry(tmp_path / "a.png", "p", "", "slide", 0.5), make_patches([9.0, 3, 1, 4, 2])

    plain, crops = render_map(entry, patches, "A", (0, 9))
    np.testing.assert_array_equal(crops, [image[100:300, x : x + 200] for x in (600, 200, 800)])
    outlined, _ = render_map(replace(entry, mask_path=tmp_path / "mask.png"), patches, "A", (0, 9))
    y, x = np.nonzero((outlined != plain)[:440].any(axis=2))
    assert [np.ptp(x), np.ptp(y)] == pytest.approx([200, 200], abs=3)
