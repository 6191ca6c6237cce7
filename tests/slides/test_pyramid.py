from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from PIL import Image

from ovlib.errors import InputError
from ovlib.slides.pyramid import Geometry, get_level_names, get_true_magnifications, plan, read_root
from ovlib.slides.reader import open_slide
from tests.slide_files import GLASS, PINK, compute_mean_difference, draw_glass, draw_texture, write_slide

SMALL = Geometry(root_microns=320, patch_px=64)


def read_patches(slide, layout):
    roots = (read_root(slide, layout, root) for root in range(layout.n_roots))
    return np.concatenate([patches[rows] for patches, rows in roots])


@pytest.fixture
def tile_image(tmp_path):
    def plan_and_read(image, kind="slide", mpp=0.625, geometry=SMALL, **options):
        with open_slide(write_slide(tmp_path / "a.tif", image, mpp)) as slide:
            layout = plan(slide, kind, geometry, **options)
            return layout, read_patches(slide, layout)

    return plan_and_read


def test_plan_with_three_roots_gives_318_patches(tile_image):
    image = draw_texture(1536, 1024)
    layout, patches = tile_image(image, n_roots=3)
    assert np.bincount(layout.level).tolist() == [3, 15, 60, 240]
    assert (layout.tissue_share, layout.coverage) == (1, pytest.approx(0.5))
    for (x, y, side, _), patch in zip(layout.box, patches, strict=True):
        k = side // 64
        assert (
            compute_mean_difference(
                patch, image[y : y + side, x : x + side].reshape(64, k, 64, k, 3).mean((1, 3))
            )
            < 0.6
        )
    children = layout.box[layout.parent == 0] - [*layout.box[0, :2], 0, 0]
    assert children[:, :2].tolist() == [[0, 0], [256, 0], [0, 256], [256, 256], [128, 128]]


def test_read_root_deduplicates_boxes_and_is_thread_safe(tmp_path):
    with open_slide(write_slide(tmp_path / "a.tif", draw_texture(1024, 1024), compression="jpeg")) as slide:
        layout = plan(slide, "slide", SMALL)
        expected = read_patches(slide, layout)
        roots = [0, 1, 2, 3] * 4
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda root: read_root(slide, layout, root), roots))
    for root, (patches, index) in zip(roots, results, strict=True):
        level_of_row = np.zeros(len(patches), int)
        level_of_row[index] = layout.level[layout.root == root]
        assert level_of_row.tolist() == [0] + [1] * 5 + [2] * 16 + [3] * 64
        assert np.array_equal(patches[index], expected[layout.root == root])


@pytest.mark.parametrize("seed", range(8))
def test_plan_returns_valid_trees_that_cover_tissue(tile_image, seed):
    rng = np.random.default_rng(seed)
    width, height = rng.integers(300, 1300, 2)
    expected_mask = np.zeros((height, width), np.uint8)
    for x, y, radius in rng.integers((0, 0, 60), (width, height, 200), (3, 3)).tolist():
        cv2.circle(expected_mask, (x, y), radius, 1, -1)
    image = np.where(expected_mask[..., None], draw_texture(width, height), draw_glass(width, height))
    geometry = Geometry(160, 31, levels=1 + seed % 4)
    layout, patches = tile_image(image, mpp=rng.uniform(0.3, 0.6), geometry=geometry)

    child = np.flatnonzero(layout.parent >= 0)
    parent = layout.parent[child]
    corner, end = layout.box[:, :2], layout.box[:, :2] + layout.box[:, 2:]
    assert (parent < child).all() and (layout.level[child] == layout.level[parent] + 1).all()
    assert (layout.root[child] == layout.root[parent]).all()
    assert (corner[child] >= corner[parent]).all() and (end[child] <= end[parent]).all()
    leaves = np.setdiff1d(np.arange(len(patches)), parent)
    assert (layout.level[leaves] == geometry.levels - 1).all()
    assert all(expected_mask[y : y + h, x : x + w].any() for x, y, w, h in layout.box)
    assert (patches[..., 1].min(axis=(1, 2)) < 200).all()
    is_covered = np.zeros_like(expected_mask)
    for x, y, w, h in layout.box[layout.level == 0]:
        is_covered[y : y + h, x : x + w] = 1
    assert layout.coverage == pytest.approx(is_covered[expected_mask > 0].mean(), abs=0.03)
    assert layout.coverage > (0.93 if geometry.levels > 1 else 0.85)
    assert layout.tissue_share == pytest.approx(expected_mask.mean(), abs=0.1)


def test_plan_samples_roots_by_seed_and_tissue_area(tmp_path):
    image = draw_texture(1536, 512)
    image[128:, 1024:] = GLASS
    with open_slide(write_slide(tmp_path / "a.tif", image)) as slide:
        sampled_x = [[plan(slide, "slide", SMALL, 1, seed).box[0, 0] for seed in range(20)] for _ in range(2)]
        assert plan(slide, "slide", SMALL, 9).n_roots == 3
    assert sampled_x[0] == sampled_x[1]
    assert sampled_x[0].count(1024) <= 2 < min(sampled_x[0].count(0), sampled_x[0].count(512))


def test_read_root_gives_equal_patches_for_20x_and_40x_scans(tile_image):
    fine = draw_texture(1280, 1280, grain=32)
    _, at_40x = tile_image(fine, mpp=0.25)
    _, at_20x = tile_image(cv2.resize(fine, (640, 640), interpolation=cv2.INTER_AREA), mpp=0.5)
    assert compute_mean_difference(at_40x, at_20x) < 1


def test_read_root_pads_small_image_by_reflection(tile_image):
    layout, patches = tile_image(draw_texture(128, 64))
    assert layout.box[layout.level == 3].tolist() == [[0, 0, 64, 64], [64, 0, 64, 64]]
    core = draw_texture(128, 64).reshape(32, 2, 64, 2, 3).mean((1, 3))
    assert compute_mean_difference(patches[2], np.pad(core, ((0, 32), (0, 0), (0, 0)), "reflect")) < 0.5
    assert (patches[..., 1] < 130).all()


def test_plan_rejects_coarse_scale_missing_scale_and_blank_image(tile_image):
    image = draw_texture(512, 512)
    assert tile_image(image, mpp=0.635)[0].level.max() == 3
    with pytest.raises(InputError, match="never upsampled. Train or evaluate with --levels 3"):
        tile_image(image, mpp=0.65)
    assert tile_image(image, mpp=0.65, geometry=Geometry(320, 64, levels=3))[0].level.max() == 2
    with pytest.raises(InputError, match="`mpp` column or with --mpp"):
        tile_image(image, mpp=None)
    for color in (GLASS, 0):
        with pytest.raises(InputError, match="No tissue"):
            tile_image(draw_glass(512, 512, color))


def test_plan_rejects_more_than_max_patches(tile_image, monkeypatch):
    monkeypatch.setattr("ovlib.slides.geometry.MAX_PATCHES", 200)
    with pytest.raises(InputError, match="over 200 patches"):
        tile_image(draw_texture(1024, 512))


@pytest.mark.parametrize(
    "options", [{"levels": 0}, {"levels": 5}, {"patch_px": 5000}, {"root_microns": np.nan}]
)
def test_geometry_rejects_out_of_range_fields(options):
    with pytest.raises(InputError):
        Geometry(**options)


def test_default_geometry_has_expected_level_names_and_scales():
    assert get_level_names() == ["4x", "10x", "20x", "40x"]
    assert get_true_magnifications(Geometry()) == [2, 4, 8, 16]
    assert Geometry().level_mpp == [5, 2.5, 1.25, 0.625]


@pytest.mark.parametrize(
    ("size", "counts"),
    [((224, 224), [1, 5, 20]), ((223, 223), [1, 5]), ((900, 900), [1, 5, 20, 80]), ((300, 120), [3, 15])],
)
def test_plan_limits_region_levels_by_shorter_side(tile_image, size, counts):
    layout, patches = tile_image(draw_texture(*size), "roi", None)
    assert np.bincount(layout.level).tolist() == counts
    assert patches.shape[1:] == (56, 56, 3)


def test_padded_geometry_pads_with_white(tile_image):
    geometry = Geometry(320, 64, padded=True)
    (patch,) = tile_image(draw_texture(20, 30), "roi", None, geometry)[1]
    assert np.array_equal(patch[:30, :20], draw_texture(20, 30))
    assert (patch[30:] == 255).all() and (patch[:, 20:] == 255).all()
    assert np.bincount(tile_image(draw_texture(224, 50), "roi", None, geometry)[0].level).tolist() == [
        1,
        2,
        4,
    ]
    layout, _ = tile_image(draw_texture(700, 300), geometry=geometry)
    assert layout.box[layout.level == 0].tolist() == [[0, 0, 512, 512], [512, 0, 512, 512]]


@pytest.mark.parametrize("kind", ["slide", "roi"])
@pytest.mark.parametrize("background", [0, 9])
def test_plan_rejects_grayscale_and_fluorescence_saved_as_rgb(tile_image, kind, background):
    with pytest.raises(InputError, match="grayscale image"):
        tile_image(draw_texture(512, 512)[..., [1, 1, 1]], kind)
    image = draw_glass(512, 512, background)
    for index, center in enumerate(np.random.default_rng(0).integers(0, 512, (150, 2)).tolist()):
        cv2.circle(image, center, 7, (10, 20, 230) if index % 3 else (15, 200, 30), -1)
    with pytest.raises(InputError, match="probably a fluorescence"):
        tile_image(image, kind)


@pytest.mark.parametrize("unscanned_rgba", [(0, 0, 0, 255), (0, 0, 0, 0), (*PINK, 0)])
def test_plan_excludes_unscanned_areas_from_mask_and_patches(tmp_path, unscanned_rgba):
    image = np.full((512, 512, 4), unscanned_rgba, np.uint8)
    image[:, :256] = np.dstack([draw_texture(256, 512), np.full((512, 256), 255)])
    Image.fromarray(image).save(tmp_path / "a.png")
    with open_slide(tmp_path / "a.png", mpp=0.625) as slide:
        layout = plan(slide, "slide", SMALL)
        assert np.isin(read_patches(slide, layout)[..., 1], range(40, 130)).all()
    assert layout.tissue_share == pytest.approx(0.5, abs=0.01)
    assert layout.box[layout.level == 3, 0].max() == 192
