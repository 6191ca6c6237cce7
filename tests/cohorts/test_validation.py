import cv2
import h5py
import numpy as np
import pytest

from ovlib.cohorts import Entry
from ovlib.cohorts.validation import detect_entry_kind, find_incompatible_feature_files, validate_file
from ovlib.errors import InputError


@pytest.fixture
def write_entry(tmp_path):
    def write_entry(patient, patch_size=256, feature_count=3, value=1.0):
        path = tmp_path / str(patch_size) / f"{patient}.h5"
        path.parent.mkdir(exist_ok=True)
        with h5py.File(path, "w") as file:
            file.update(features=np.full((1, feature_count), value), coords=[[0, 0]])
            file["coords"].attrs["patch_size_level0"] = patch_size
        return Entry(path, patient, "x", "features")

    return write_entry


def test_detect_entry_kind_returns_none_for_unreadable_image(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.zeros((8, 8, 3), np.uint8))
    (tmp_path / "corrupt.png").write_bytes(b"text")
    expected = {"a.png": "roi", "a.svs": "slide", "a.H5": "features", "a.pt": "features", "corrupt.png": None}
    assert {name: detect_entry_kind(tmp_path / name) for name in expected} == expected


def test_validate_file_requires_scale_only_for_slides(tmp_path):
    cv2.imwrite(str(path := tmp_path / "a.png"), np.zeros((8, 8, 3), np.uint8))
    validate_file(Entry(path, "a", "x", "roi"))
    validate_file(Entry(path, "a", "x", "slide", mpp=0.5))
    with pytest.raises(InputError, match="no plausible scale"):
        validate_file(Entry(path, "a", "x", "slide"))


def test_validate_file_rejects_missing_file_and_nan_features(tmp_path, write_entry):
    with pytest.raises(InputError, match="does not exist"):
        validate_file(Entry(tmp_path / "a.svs", "a", "x", "slide"))
    with pytest.raises(InputError, match="NaN"):
        validate_file(write_entry("a", value=np.nan))


def test_find_incompatible_feature_files_rejects_minority_shape_unless_disabled(write_entry):
    entries = [write_entry("a"), write_entry("b", feature_count=5), write_entry("c")]
    ((entry, error),) = find_incompatible_feature_files(entries).items()
    assert entry == entries[1] and "has 5 features" in str(error)
    assert find_incompatible_feature_files(entries, compare_slides=False) == {}


def test_find_incompatible_feature_files_rejects_other_levels_of_invalid_file(write_entry):
    entries = [write_entry(patient, size) for patient in "ab" for size in (512, 256)]
    ((entry, error),) = find_incompatible_feature_files(entries, {entries[0]: InputError()}).items()
    assert entry == entries[1] and str(entries[0].path) in str(error)
