import cv2
import numpy as np
import pytest

from ovlib.cohorts.cohort import Entry
from ovlib.plots.tissue import (
    get_path_to_node,
    make_mosaic,
    plot_image,
    read_crops,
    select_representative_path,
)
from ovlib.slides.pyramid import Geometry, plan
from ovlib.slides.reader import open_slide


def test_read_crops_preserves_aspect_ratio(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.full((200, 300, 3), 200, np.uint8))
    crops = read_crops(
        Entry(tmp_path / "a.png", "p", "A", "roi", 0.5), np.array([[0, 0, 300, 200], [0, 0, 50, 50]]), 150
    )
    assert [(image.shape, mpp) for image, mpp in crops] == [((100, 150, 3), 1), ((50, 50, 3), 0.5)]


def test_make_mosaic_uses_row_major_order():
    images = np.arange(5, dtype=np.uint8)[:, None, None, None] * np.ones((5, 2, 1, 3), np.uint8)
    first, gap, second = [0, 255, 1, 255, 2], [255] * 5, [3, 255, 4, 255, 255]
    assert make_mosaic(images, column_count=3)[..., 0].tolist() == [first, first, gap, second, second]


def test_select_representative_path_maximizes_dark_stain(tmp_path):
    pixels = np.full((224, 224, 3), (200, 160, 230), np.uint8)
    pixels[168:, :56] = (140, 50, 90)
    cv2.imwrite(str(tmp_path / "region.png"), pixels)
    with open_slide(tmp_path / "region.png") as slide:
        layout = plan(slide, "roi", Geometry())
    path = select_representative_path(Entry(tmp_path / "region.png", "p", "a", "roi"), layout)
    assert layout.box[path].tolist() == [[0, 0, 224, 224], [0, 112, 112, 112], [0, 168, 56, 56]]
    assert path == get_path_to_node(path[-1], layout.parent)


def test_make_mosaic_pads_smaller_images():
    images = [np.zeros((1, 2, 3), np.uint8), np.ones((2, 1, 3), np.uint8)]
    assert make_mosaic(images, gap=0)[..., 0].tolist() == [[0, 0, 1, 255], [255, 255, 1, 255]]


def test_plot_image_draws_scale_bar_only_if_scale_is_known():
    image = np.zeros((100, 300, 3), np.uint8)
    assert not plot_image(image).artists
    (bar,) = plot_image(image, box=(50, 50, 900, 300), mpp=2).artists
    assert bar.txt_label.get_text() == "200 µm"
    assert bar.size_bar.get_children()[0].get_width() == pytest.approx(1 / 3)  # of the 600 microns
