from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import openslide
import pytest
from scipy.spatial.distance import pdist

from ovlib._utils.parallel import parallel_map
from ovlib.cohorts.phantom import (
    TABLE_2_COUNTS,
    cohorts,
    duct_phantom,
    ovarian_phantom,
    salient_share,
    write_slide,
)
from ovlib.cohorts.phantom.nuclei import CellType, create_nuclei, remove_crowded_nuclei
from ovlib.cohorts.phantom.ovary import Section
from ovlib.cohorts.phantom.probes import score_probes
from ovlib.cohorts.phantom.tiff import render_block
from ovlib.errors import InputError


def read_level(slide, level=0):
    return np.asarray(slide.read_region((0, 0), level, slide.level_dimensions[level]))[..., :3]


def compute_mean_error(a, b):
    return np.abs(a.astype(float) - b).mean()


@pytest.fixture(scope="module")
def cohort():
    return ovarian_phantom((8,) * 5)


def test_ovarian_phantom_is_synthetic_and_records_mpp(cohort):
    assert sum(TABLE_2_COUNTS) == 133
    assert cohort.title == "phantom (synthetic)" and cohort.uses_phantom_geometry
    assert cohort.labels.value_counts().to_dict() == dict.fromkeys(("HGSC", "EN", "MC", "LGSC", "CC"), 8)
    with openslide.OpenSlide(cohort.entries[0].path) as slide:
        assert slide.dimensions == (1536, 1024)
        assert float(slide.properties["openslide.mpp-x"]) == pytest.approx(0.625)


@pytest.mark.parametrize("size, mpp", [((1301, 1027), 0.25), ((1030, 1100), 1.0), ((64, 64), 0.5)])
def test_write_slide_levels_match_rendered_image(tmp_path, size, mpp):
    write_slide(tmp_path / "slide.tiff", "MC", size, mpp, seed=3)
    section = Section("MC", size[0] * mpp, size[1] * mpp, np.random.default_rng(3))
    rendered = render_block(section, 0, 0, *size, mpp)
    with openslide.OpenSlide(tmp_path / "slide.tiff") as slide:
        assert slide.dimensions == size and slide.level_count > 1
        assert float(slide.properties["openslide.mpp-y"]) == pytest.approx(mpp)
        for level, (width, height) in enumerate(slide.level_dimensions):
            covered = rendered[: height * 4**level, : width * 4**level]
            expected = cv2.resize(covered, (width, height), interpolation=cv2.INTER_AREA)
            assert compute_mean_error(read_level(slide, level), expected) < 8  # JPEG compression error


def test_render_block_is_independent_of_offset_and_scale():
    section = Section("EN", 960, 640, np.random.default_rng(0))
    whole = render_block(section, 400, 300, 600, 400, 0.625)
    part = render_block(section, 701, 450, 200, 150, 0.625)
    assert whole.std() > 20
    assert compute_mean_error(part, whole[150:300, 301:501]) < 0.2
    finer = render_block(section, 1000, 750, 1500, 1000, 0.25)
    assert compute_mean_error(cv2.resize(finer, (600, 400), interpolation=cv2.INTER_AREA), whole) < 2


def test_ovarian_phantom_pixels_depend_only_on_seed_class_and_index(tmp_path, monkeypatch):
    def read_slide_bytes(cache, counts, seed):
        monkeypatch.setenv("OVLIB_CACHE", str(tmp_path / cache))
        monkeypatch.setenv("OVLIB_WORKERS", str(counts[0] + 1))
        return ovarian_phantom(counts, root_microns=80, seed=seed).files["MC-001"][0].path.read_bytes()

    assert (
        read_slide_bytes("a", (0, 0, 1, 0, 0), 0)
        == read_slide_bytes("b", (2, 1, 2, 0, 0), 0)
        != read_slide_bytes("b", (0, 0, 1, 0, 0), 1)
    )


def test_ovarian_phantom_renders_missing_slides_once_under_concurrency(empty_cache, monkeypatch):
    rendered_subtypes = []
    monkeypatch.setattr(
        cohorts, "write_slide", lambda *args: rendered_subtypes.append(args[1]) or write_slide(*args)
    )
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: ovarian_phantom((1, 1, 0, 0, 0), root_microns=80), range(2))
    assert first == second and sorted(rendered_subtypes) == ["EN", "HGSC"]
    first.entries[1].mask_path.unlink()
    ovarian_phantom((1, 1, 0, 0, 0), root_microns=80)
    assert rendered_subtypes[2:] == ["EN"] and first.entries[1].mask_path.exists()


def test_salient_share_matches_pixel_count(cohort):
    entry = cohort.entries[0]
    mask = np.pad(np.kron(cv2.imread(str(entry.mask_path), 0) > 0, np.ones((8, 8))), 600)
    boxes = np.random.default_rng(0).integers((-100, -100, 1, 1), (1536, 1024, 500, 500), (50, 4))
    expected = [mask[y + 600 : y + 600 + h, x + 600 : x + 600 + w].mean() for x, y, w, h in boxes]
    np.testing.assert_allclose(salient_share(entry, boxes), expected, atol=1e-9)
    assert salient_share(entry, []).shape == (0,)
    with pytest.raises(InputError, match="no mask"):
        salient_share(replace(entry, mask_path=None), boxes)


def test_ovarian_phantom_tumor_fraction_is_below_half(cohort):
    fractions = [salient_share(entry, [(0, 0, 1536, 1024)]).item() for entry in cohort.entries]
    assert min(fractions) > 0.15 and max(fractions) < 0.5


def test_remove_crowded_nuclei_enforces_minimum_distance():
    rng = np.random.default_rng(0)
    table = create_nuclei(
        CellType(3.0), rng.uniform(0, 100, (2, 2000)), np.zeros(2000), rng.random((8, 2000))
    )
    kept = remove_crowded_nuclei(table, 2.0, rng.random(2000))
    assert kept.shape[1] > 100
    assert (pdist(kept[:2].T) >= pdist(kept[3:4].T, lambda a, b: a[0] + b[0])).all()


def test_ovarian_subtypes_are_separable_by_texture_but_not_color(cohort):
    scores = score_probes(cohort)
    assert scores["color"] < 0.35  # chance is 0.2
    assert 0.35 < scores["texture"] < 0.9


def test_duct_phantom_matches_structure_of_dundar_cohort():
    ducts = duct_phantom()
    assert (len(ducts.entries), ducts.positive, ducts.synthetic) == (195, "DCIS", True)
    assert ducts.uses_phantom_geometry
    assert ducts.labels.value_counts().to_dict() == {"UDH": 20, "DCIS": 20}
    assert sum(entry.label == "UDH" for entry in ducts.entries) in (97, 98)
    for files in ducts.files.values():
        assert {entry.roi_label for entry in files} == {"UDH", files[0].label}
    assert cv2.imread(str(ducts.entries[0].path)).shape == (224, 224, 3)
    assert set(duct_phantom(6).entries) < set(ducts.entries)
    scores = score_probes(ducts)
    assert scores["color"] < 0.65 < scores["texture"] < 0.95


@pytest.mark.parametrize(
    "parameters",
    [{"counts": (1, 2)}, {"counts": (1, 1, 1, 1, -1)}, {"mpp": 0}, {"root_microns": 1e6}, {"seed": None}],
)
def test_ovarian_phantom_rejects_invalid_parameters(parameters):
    with pytest.raises(InputError):
        ovarian_phantom(**parameters)


def test_write_slide_rejects_unknown_subtype_and_existing_file(tmp_path):
    with pytest.raises(InputError, match="HGSC"):
        write_slide(tmp_path / "new.tiff", "serous")
    (tmp_path / "mine.tiff").write_text("mine")
    with pytest.raises(InputError, match="exists"):
        write_slide(tmp_path / "mine.tiff", "CC")
    assert (tmp_path / "mine.tiff").read_text() == "mine"


@pytest.mark.filterwarnings("error")
def test_render_block_accepts_arbitrary_geometry():
    rng = np.random.default_rng(0)
    for subtype in ("HGSC", "EN", "MC", "LGSC", "CC") * 4:
        side, mpp = 10 ** rng.uniform(0.8, 4.5), rng.uniform(0.1, 2.5)
        left, top = rng.integers(0, side / mpp + 1, 2) * rng.integers(2)  # the corner is background
        block = render_block(Section(subtype, side, side, rng), left, top, 31, 17, mpp)
        assert block.shape == (17, 31, 3) and block.mean() > 20


def test_ovarian_phantom_reports_progress_only_on_first_use(empty_cache, monkeypatch):
    calls = []

    def record_call(function, items, description):
        calls.append((description, len(items)))
        return parallel_map(function, items, description)

    monkeypatch.setattr(cohorts, "parallel_map", record_call)
    for _ in range(2):
        ovarian_phantom((1, 1, 0, 0, 0), root_microns=80)
    assert calls == [("Drawing phantom (synthetic)", 2)]
