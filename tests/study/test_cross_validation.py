import numpy as np
import pandas as pd
import pytest

from ovlib import Bag, ContextLSVM
from ovlib._utils import cache
from ovlib.errors import InputError
from ovlib.study import Split, cross_validate, make_folds

LABELS = pd.Series(list("abc") * 4, [f"p{index:02}" for index in range(12)])
BAGS = {name: Bag(np.eye(3)[[index % 3]] * (1 + index / 100)) for index, name in enumerate(LABELS.index)}


def get_bags(split):
    return BAGS


def test_cross_validate_predicts_each_patient_once_per_repeat():
    result = cross_validate(ContextLSVM(), get_bags, LABELS, make_folds(LABELS, 2, repeats=2))
    columns = ["patient", "repeat", "fold", "label", "predicted", "score_a", "score_b", "score_c"]
    assert list(result.predictions) == columns
    assert sorted(result.predictions["patient"]) == sorted([*LABELS.index] * 2)
    assert list(result.fits) == ["repeat", "fold", "inner_score", "seconds", "train_accuracy"]
    assert result.metrics["accuracy"] == 1


def test_cross_validate_adds_condition_column_if_set():
    splits = [split._replace(condition=20) for split in make_folds(LABELS, 2)]
    result = cross_validate(ContextLSVM(), get_bags, LABELS, splits)
    assert list(result.predictions)[:4] == ["patient", "repeat", "fold", "condition"]
    assert set(result.predictions["condition"]) == set(result.fits["condition"]) == {20}


def test_cross_validate_gives_nan_scores_to_class_absent_from_training():
    split = Split(list(LABELS.index[LABELS != "b"]), list(LABELS.index[LABELS == "b"]))
    scores = cross_validate(ContextLSVM(), get_bags, LABELS, [split]).predictions.filter(like="score_")
    assert scores.isna().all().to_dict() == {"score_a": False, "score_b": True, "score_c": False}


def test_cross_validate_rejects_overlapping_split():
    with pytest.raises(InputError, match="patient p00 is in both"):
        cross_validate(ContextLSVM(), get_bags, LABELS, [Split(list(LABELS.index), ["p00"])])


def test_cross_validate_loads_no_bags_for_cached_splits(empty_cache):
    def get_cache_path(split):
        return cache.get_cache_path("results", split.fold)

    splits = make_folds(LABELS, 2)
    expected = cross_validate(ContextLSVM(), get_bags, LABELS, splits, get_cache_path=get_cache_path)
    actual = cross_validate(ContextLSVM(), None, LABELS, splits, get_cache_path=get_cache_path)
    assert actual.predictions.equals(expected.predictions) and actual.fits.equals(expected.fits)
