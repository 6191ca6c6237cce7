import os
import time

import numpy as np
import pytest

from ovlib._utils import cache, eviction
from ovlib._utils.files import get_cache_directory
from ovlib.errors import InputError
from ovlib.slides._backends import pixels, untiled
from ovlib.study import Study
from tests import cohort_files


def write_entries(*sections):
    """Write an entry of 100 kB in each section, and return their paths."""
    paths = [cache.get_cache_path(section, index) for index, section in enumerate(sections)]
    for path in paths:
        cache.write_entry(path, np.zeros(100_000, np.uint8))
    return paths


def test_eviction_takes_cheapest_section_first_and_spares_downloads(empty_cache, monkeypatch):
    monkeypatch.setenv("OVLIB_CACHE_LIMIT_GB", "0.00035")
    paths = write_entries("downloads", "results", "dictionaries", "scans", "features", "models")
    assert [path.exists() for path in paths] == [True, True, True, False, False, True]


def test_eviction_takes_stale_entry_before_cheaper_ones(empty_cache, monkeypatch):
    monkeypatch.setenv("OVLIB_CACHE_LIMIT_GB", "0.00025")
    (stale,) = write_entries("results")
    os.utime(stale, (time.time() - 40 * 24 * 3600,) * 2)
    assert all(path.exists() for path in write_entries("scans", "features")) and not stale.exists()


@pytest.mark.parametrize("setting", ["0", "-1", "nan", "10 GB"])
def test_invalid_cache_limit_is_refused(empty_cache, monkeypatch, setting):
    monkeypatch.setenv("OVLIB_CACHE_LIMIT_GB", setting)
    with pytest.raises(InputError, match="OVLIB_CACHE_LIMIT_GB must be a positive number"):
        write_entries("features")


def test_pngs_beyond_the_limit_give_equal_predictions_in_bounded_space(tmp_path, monkeypatch):
    monkeypatch.setattr(pixels, "MAX_IN_MEMORY_PIXELS", 1000)
    monkeypatch.setenv("OVLIB_WORKERS", "2")
    rows = cohort_files.write_cohort(tmp_path, cohort_files.write_region, ".png", n=12, size=(600, 600))
    sheet, sizes = cohort_files.write_sheet(rows, tmp_path / "sheet.csv"), []

    def measure_copies():
        return sum(path.stat().st_size for path in get_cache_directory("tiled").glob("[!.]*.tif"))

    def record_write(byte_count):
        eviction.record_write(byte_count)
        with eviction._LOCK:
            sizes.append(measure_copies())

    def evaluate_cohort(name, limit_bytes):
        sizes.clear()
        monkeypatch.setenv("OVLIB_CACHE", str(tmp_path / name))
        monkeypatch.setenv("OVLIB_CACHE_LIMIT_GB", str(limit_bytes / 1e9))
        study = Study(sheet, "smoke", levels=2)
        return study.evaluate(study.features(), study.model(), study.folds(2)).predictions

    monkeypatch.setattr(untiled, "record_write", record_write)
    expected, total = evaluate_cohort("unlimited", np.inf), measure_copies()
    assert evaluate_cohort("limited", total / 4).equals(expected)
    assert max(sizes) < total / 2 and len(sizes) <= 3 * len(rows)  # one copy per pass, not per root
    eviction.enforce_limit()
    assert measure_copies() <= total / 4


def test_discarding_fold_features_keeps_those_that_a_rerun_reads(empty_cache, monkeypatch):
    (earlier,) = write_entries("features")
    os.utime(earlier, (time.time() - 60,) * 2)
    start_time, study = time.time() - 1, Study("ducts", "smoke")
    splits = study.folds(2)

    def run_experiment():
        study.evaluate(study.features(), study.model(), splits, [0])
        study.bags(study.features(), splits[0].train, [0])

    run_experiment()
    eviction.discard_fold_features(start_time)
    assert earlier.exists() and len(list(earlier.parent.glob("*.zip"))) == 1 + len(study.patients)
    monkeypatch.setattr("ovlib.study.feature_store.encode_patient", None)
    run_experiment()
