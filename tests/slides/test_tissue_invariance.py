"""Features are invariant to padding, margins and ink, and a cohort is tiled at one scale."""

from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest

from ovlib.errors import InputError
from ovlib.slides._pixel_mask import fill_by_reflection
from ovlib.slides.pyramid import Geometry, plan
from ovlib.slides.reader import open_slide
from ovlib.study.study import Study
from tests.cohort_files import (
    SMOKE,
    draw_tissue,
    read_result_table,
    run_ovlib,
    write_cohort,
    write_region,
    write_sheet,
)
from tests.slide_files import GLASS, draw_glass, draw_texture, write_slide
from tests.slides.test_pyramid import SMALL, read_patches
from tests.slides.test_tissue import INKS

GEOMETRY = Geometry(SMALL.root_microns, SMALL.patch_px, region_root_px=240)


def write_png(path, pixels):
    cv2.imwrite(str(path), pixels[..., ::-1])
    return path


def tile_image(directory, pixels, kind):
    with open_slide(write_png(directory / "image.png", pixels), 0.625) as slide:
        layout = plan(slide, kind, GEOMETRY)
        return layout, read_patches(slide, layout)


def make_section(rng, background=GLASS):
    """Return an irregular tissue section with at least 100 px of background on every side."""
    width, height = rng.integers(650, 1000, 2)
    mask = np.zeros((height, width), np.uint8)
    for x, y, radius in rng.integers((280, 280, 120), (width - 280, height - 280, 180), (3, 3)).tolist():
        cv2.circle(mask, (x, y), radius, 1, -1)
    return np.where(mask[..., None], draw_texture(width, height), draw_glass(width, height, background))


def add_margin(pixels, rng, level=255):
    return np.pad(pixels, [*rng.integers(0, 300, (2, 2)), (0, 0)], constant_values=level)


@pytest.mark.parametrize("seed", range(10))
def test_fill_by_reflection_copies_and_preserves_valid_pixels(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(2, 90, 2)
    valid = cv2.resize(rng.random((6, 6)), (width, height)) > rng.random()
    valid[rng.integers(height), rng.integers(width)] = True
    original = rng.integers(0, 100, (height, width, 3), np.uint8)
    patch = np.where(valid[..., None], original, 255)
    fill_by_reflection(patch, valid)
    assert patch.max() < 100 and np.array_equal(patch[valid], original[valid])


@pytest.mark.parametrize("seed", range(8))
def test_plan_covers_region_with_square_roots_inside_it(tmp_path, seed):
    width, height = np.random.default_rng(seed).integers(240, 900, 2)
    layout, patches = tile_image(tmp_path, draw_texture(width, height), "roi")
    is_covered = np.zeros((height, width), bool)
    for x, y, *size in layout.box[layout.level == 0]:
        assert size == [240, 240] and is_covered[y : y + 240, x : x + 240].shape == (240, 240)
        is_covered[y : y + 240, x : x + 240] = True
    assert is_covered.mean() > 0.96 and patches[..., 1].max() < 130


@pytest.mark.parametrize("kind", ["slide", "roi"])
@pytest.mark.parametrize("seed", range(8))
def test_patches_are_invariant_to_white_margin(tmp_path, kind, seed):
    rng = np.random.default_rng(seed)
    backgrounds = [GLASS, (255, 255, 255), (228, 224, 230)]
    pixels = (
        make_section(rng, backgrounds[seed % 3]) if seed < 6 else draw_texture(*rng.integers(150, 800, 2))
    )
    _, expected = tile_image(tmp_path, pixels, kind)
    assert np.array_equal(tile_image(tmp_path, add_margin(pixels, rng), kind)[1], expected)


@pytest.mark.parametrize("kind", ["slide", "roi"])
@pytest.mark.parametrize("ink", INKS)
def test_patches_are_invariant_to_ink_outside_tissue(tmp_path, kind, ink):
    pixels = make_section(np.random.default_rng(len(ink)))
    _, expected = tile_image(tmp_path, pixels, kind)
    cv2.line(pixels, (30, 40), (40, 500), INKS[ink], 40)
    layout, patches = tile_image(tmp_path, pixels, kind)
    assert np.array_equal(patches, expected) and layout.ink_share > 0.05


@pytest.mark.parametrize("kind", ["slide", "roi"])
@pytest.mark.parametrize("ink", INKS)
def test_patches_exclude_ink_over_tissue(tmp_path, kind, ink):
    pixels = draw_texture(700, 520)
    low, high = pixels.min(axis=(0, 1)), pixels.max(axis=(0, 1))
    cv2.circle(pixels, (330, 250), 150, INKS[ink], 30)
    _, patches = tile_image(tmp_path, pixels, kind)
    assert (patches >= low).all() and (patches <= high).all()


def test_patches_exclude_outer_glass_and_keep_lumen(tmp_path):
    pixels = make_section(np.random.default_rng(0))
    assert (tile_image(tmp_path, pixels, "slide")[1][..., 1] > 130).mean() < 0.002
    pixels = draw_texture(512, 512)
    cv2.circle(pixels, (100, 100), 40, GLASS, -1)
    layout, patches = tile_image(tmp_path, pixels, "slide")
    assert tuple(patches[0, 12, 12]) == GLASS and layout.n_roots == 1


def test_plan_excludes_tinted_glass_on_white_canvas(tmp_path):
    canvas = draw_glass(4096, 4096, 255)
    canvas[1000:1380, 1000:1380] = (238, 231, 239)
    canvas[1100:1228, 1100:1228] = draw_texture(128, 128)
    with open_slide(write_slide(tmp_path / "a.tif", canvas)) as slide:
        assert plan(slide, "slide", SMALL).tissue_share == pytest.approx((128 / 4096) ** 2, rel=0.1)


@pytest.mark.parametrize(("name", "expected_share"), [("blue-1", 0.5), ("green-2", 0.75)])
def test_ink_share_includes_trichrome_collagen(name, expected_share):
    with open_slide(Path(__file__).parent.parent / f"cases/trichrome-taken-for-ink/{name}.tif") as slide:
        assert plan(slide, "slide", Geometry()).ink_share == pytest.approx(expected_share, abs=0.015)


@pytest.fixture(scope="module", params=["kmeans", "haralick"])
def region_model(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("regions")
    labels = write_sheet(
        write_cohort(directory, write_region, ".png", size=(300, 224)), directory / "labels.csv"
    )
    assert run_ovlib("train", labels, *SMOKE, "--features", request.param, "--out", directory / "model") == 0
    return directory / "model"


def test_predict_fails_on_blank_and_undersized_images(region_model, tmp_path):
    noise = np.random.default_rng(0).normal(0, 3, (224, 224, 3))
    images = {
        "white": draw_glass(224, 224, 255),
        "black": draw_glass(224, 224, 0),
        "glass": (noise + (222, 218, 226)).astype(np.uint8),
        "ink": draw_glass(224, 224, INKS["green"]),
        "pixel": draw_texture(1, 1),
        "narrow": draw_texture(400, 9),
    }
    paths = [write_png(tmp_path / f"{name}.png", pixels) for name, pixels in images.items()]
    assert run_ovlib("predict", region_model, *paths, "--out", tmp_path / "out") in (1, 2)
    table = read_result_table(tmp_path / "out/predictions.csv")
    assert table["status"].str.startswith("failed").sum() == len(paths) and table["predicted"].isna().all()


def test_predict_keeps_score_with_margin_and_class_with_rotation(region_model, tmp_path):
    pixels = draw_tissue(300, 224, 50, spotted=True)
    images = pixels, add_margin(pixels, np.random.default_rng(0)), np.rot90(pixels)
    paths = [write_png(tmp_path / f"{index}.png", image) for index, image in enumerate(images)]
    assert run_ovlib("predict", region_model, *paths, "--out", tmp_path / "out") == 0
    table = read_result_table(tmp_path / "out/predictions.csv")
    assert table.loc[0, "score_tumour"] == table.loc[1, "score_tumour"]
    assert set(table["predicted"]) == {"tumour"}


def write_two_scales(directory):
    """Write four patients at 0.5 microns per pixel and the same 224 x 112 microns of tissue at 0.25."""
    rows = []
    for seed in range(4):
        fine = draw_texture(896, 448, seed, grain=32)
        coarse = cv2.resize(fine, (448, 224), interpolation=cv2.INTER_AREA)
        for mpp, pixels in ((0.25, fine), (0.5, coarse)):
            name = f"{seed}-{mpp}"
            rows.append((write_png(directory / f"{name}.png", pixels), "ab"[seed % 2], name, mpp))
    return pd.DataFrame(rows, columns=["path", "label", "patient", "mpp"])


@pytest.mark.parametrize(
    ("options", "root_microns", "patch_px"), [({}, 112, 56), ({"root_microns": 48, "patch_px": 24}, 48, 24)]
)
def test_study_tiles_regions_with_mpp_in_microns(tmp_path, options, root_microns, patch_px):
    study = Study(write_sheet(write_two_scales(tmp_path), tmp_path / "labels.csv"), "smoke", **options)
    for patient in study.patients.values():
        (layout,) = patient.layouts
        assert (layout.box[0, 2] * layout.mpp, layout.patch_px) == (root_microns, patch_px)
        assert patient.levels == [0, 1, 2]
    bags = study.bags(study.features("haralick"), list(study.patients))
    assert bags["0-0.25"].features == pytest.approx(bags["0-0.5"].features)


def test_study_rejects_region_without_mpp_in_scaled_cohort(tmp_path):
    rows = write_two_scales(tmp_path)
    rows.loc[0, "mpp"] = None
    status = Study(write_sheet(rows, tmp_path / "labels.csv"), "smoke").files["status"]
    assert "--mpp" in status[0] and set(status[1:]) == {"ok"}
    with pytest.raises(InputError, match="--root-microns needs a scale"):
        Study(write_sheet(rows.drop(columns="mpp"), tmp_path / "labels.csv"), "smoke", root_microns=50)


def test_study_root_size_ignores_outliers_and_test_patients(tmp_path):
    sizes = [(300, 240), (480, 700), (260, 260), (250, 900), (60, 50), (230, 200)]
    rows = write_cohort(tmp_path, write_region, ".png", len(sizes)).assign(split=["train"] * 5 + ["test"])
    for index, size in enumerate(sizes):
        write_region(Path(rows["path"][index]), index, index % 2, size)
    study = Study(write_sheet(rows, tmp_path / "labels.csv"), "smoke")
    assert {patient.layouts[0].box[0, 2] for patient in study.patients.values()} == {240}
    assert len(study.patients) == len(sizes)


def test_study_splits_large_region_without_downsampling(tmp_path, monkeypatch):
    monkeypatch.setattr("ovlib.slides._regions.MAX_REGION_SIDE", 150)
    study = Study(
        write_sheet(write_cohort(tmp_path, write_region, ".png", 2, size=(300, 120)), tmp_path / "a.csv"),
        "smoke",
    )
    features = study.features("haralick")
    bag = study.bags(features, ["000"])["001"]
    halves = np.split(draw_tissue(300, 120, 1, True), 2, axis=1)
    assert bag.box.tolist() == [[0, 0, 150, 120], [150, 0, 150, 120]]
    assert np.array_equal(
        bag.features, [features.describe_region(np.ascontiguousarray(half)) for half in halves]
    )
