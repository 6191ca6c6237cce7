from unittest.mock import Mock

import numpy as np
import pytest

from ovlib._utils import cache
from ovlib.errors import InputError
from ovlib.study import Study, feature_store
from tests.cohort_files import write_cohort, write_region, write_sheet


@pytest.fixture
def study(empty_cache, tmp_path):
    return Study(
        write_sheet(write_cohort(tmp_path, write_region, ".png", 8), tmp_path / "labels.csv"), "smoke"
    )


@pytest.fixture
def encode_patient(monkeypatch):
    spy = Mock(wraps=feature_store.encode_patient)
    monkeypatch.setattr(feature_store, "encode_patient", spy)
    return spy


def test_evaluate_reads_each_patient_once_for_all_splits(study, encode_patient):
    study.evaluate(study.features(), study.model("svm"), study.folds(4))
    assert len(encode_patient.call_args_list) == len(study.patients)


def test_evaluate_needs_no_features_for_cached_results(study, monkeypatch):
    arguments = study.features(), study.model("svm"), study.folds(2)
    expected = study.evaluate(*arguments)
    monkeypatch.setattr(feature_store.FeatureStore, "fit_encoders", None)
    assert study.evaluate(*arguments).fits.equals(expected.fits)


def test_evaluate_calls_bag_function_once_per_split(study):
    features, model, splits = study.features(), study.model("svm"), study.folds(2)
    spy = Mock(spec=[], side_effect=lambda split: study.bags(features, split.train, [1]))
    actual = study.evaluate(spy, model, splits)
    assert spy.call_count == len(splits)
    assert actual.predictions.equals(study.evaluate(features, model, splits, [1]).predictions)


def test_bags_returns_features_without_reading_them_back(study, encode_patient, monkeypatch):
    monkeypatch.setattr(cache, "write_entry", Mock())
    bags = study.bags(study.features("haralick"), list(study.patients))
    assert all(np.isfinite(bag.features).all() for bag in bags.values())
    assert len(encode_patient.call_args_list) == len(study.patients)


def test_bags_reports_every_file_that_changed_after_scan(study, tmp_path):
    for name in ("002.png", "005.png"):
        write_region(tmp_path / name, 99, False)
    with pytest.raises(InputError, match=r"002.png changed during the run.*\n.*005.png changed"):
        study.bags(study.features("haralick"), list(study.patients))


@pytest.mark.parametrize("levels", [[], [7]])
def test_bags_rejects_unavailable_levels(study, levels):
    with pytest.raises(InputError, match=r"levels must be a non-empty subset of \[0, 1\]"):
        study.bags(study.features(), list(study.patients), levels)
