import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from statsmodels.stats import inter_rater

from ovlib import stats
from ovlib.errors import InputError
from ovlib.stats import intervals


def test_agreement_matches_reference_kappas_on_holmquist_data(mirror):
    ratings = pd.read_csv(mirror / "raters/holmquist.csv", dtype=str, index_col=0)
    result = stats.agreement(ratings).to_dict()
    expected = {"fleiss": 0.354335, "conger": 0.361290, "mean_cohen": 0.366086}
    assert {name: result[name] for name in expected} == pytest.approx(expected, abs=1e-6)
    assert stats.compute_cohen_kappa(ratings.A, ratings.B) == pytest.approx(0.498418, abs=1e-6)


def make_noisy_ratings(rng, cases=60, raters=4):
    """Return ratings that equal the true label with probability 0.7, else are uniform: kappa is 0.49."""
    random_ratings = rng.integers(8, 12, size=(cases, raters + 1))
    return pd.DataFrame(
        np.where(rng.random((cases, raters)) < 0.7, random_ratings[:, :1], random_ratings[:, 1:])
    )


@pytest.mark.parametrize("weights", [None, "linear", "quadratic"])
def test_cohen_kappa_matches_sklearn_on_complete_pairs(weights):
    rng = np.random.default_rng(3)
    complete = make_noisy_ratings(rng)
    ratings = complete.astype(str).mask(rng.random(complete.shape) < 0.2)
    is_rated_by_both = ratings[[0, 2]].notna().all(axis=1)
    expected = metrics.cohen_kappa_score(
        complete[0][is_rated_by_both], complete[2][is_rated_by_both], weights=weights
    )
    assert stats.compute_cohen_kappa(ratings[0], ratings[2], weights) == pytest.approx(expected)
    text_ratings = ratings.replace({"8": "none", "9": "mild", "10": "bad", "11": "worst"}).fillna("")
    order = ["none", "mild", "bad", "worst"]
    assert stats.compute_cohen_kappa(text_ratings[0], text_ratings[2], weights, order) == pytest.approx(
        expected
    )


def test_fleiss_kappa_matches_statsmodels_with_missing_ratings():
    ratings = make_noisy_ratings(np.random.default_rng(4))
    missing = np.arange(60)[:, None] % 4 == np.arange(4)
    counts = inter_rater.aggregate_raters(ratings.to_numpy()[~missing].reshape(60, 3))[0]
    assert stats.agreement(ratings.mask(missing)).fleiss == pytest.approx(inter_rater.fleiss_kappa(counts))


def test_agreement_intervals_have_nominal_coverage(monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLE_COUNT", 200)
    rng = np.random.default_rng(5)
    result = pd.concat([stats.agreement(make_noisy_ratings(rng, raters=3)).overall for _ in range(100)])
    assert 0.88 < ((result.low < 0.49) & (result.high > 0.49)).mean() < 0.995


@pytest.mark.parametrize(("case_count", "rater_count"), [(3, 3), (9, 2), (10, 40)])
def test_agreement_omits_intervals_that_exclude_the_estimate(case_count, rater_count):
    ratings = pd.DataFrame(np.random.default_rng(0).integers(3, size=(case_count, rater_count)))
    result = stats.agreement(ratings)
    table = pd.concat([result.overall, result.raters])
    assert not ((table.kappa < table.low) | (table.kappa > table.high)).any()
    if case_count < 10:
        assert table.low.isna().all() and result.notes[0].startswith("Too few cases")


def test_agreement_matches_sklearn_with_201_raters(monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLE_COUNT", 20)
    monkeypatch.setattr(intervals, "MAX_BATCH_ELEMENTS", 10_000)
    ratings = make_noisy_ratings(np.random.default_rng(7), raters=201)
    result = stats.agreement(ratings)
    expected = [metrics.cohen_kappa_score(ratings[100], ratings[i]) for i in range(201) if i != 100]
    assert result.pairwise["100"].dropna().tolist() == pytest.approx(expected)
    assert result.raters.kappa["100"] == pytest.approx(np.mean(expected))


def test_agreement_serializes_nan_as_null_and_normalizes_numbers():
    constant_ratings = pd.DataFrame({"a": ["x", "x", "x"], "b": ["x", "x", None], "absent": [None] * 3})
    result = json.loads(json.dumps(stats.agreement(constant_ratings).to_dict(), allow_nan=False))
    assert result["fleiss"] is None and result["cases"] == 2 and "weighted_linear" not in result
    assert stats.compute_cohen_kappa(["1", "2", "3"], [1.0, 2.0, 3.0]) == 1
    assert np.isnan(stats.compute_cohen_kappa(["x", None], [None, "y"]))


@pytest.mark.parametrize(
    "ratings, order",
    [
        ({"a": ["x"]}, None),
        ({"a": [], "b": []}, None),
        ({"a": ["x", None], "b": [None, "x"]}, None),
        ({"a": range(300), "b": range(300)}, None),
        ({"a": ["x", "y"], "b": ["x", "y"]}, ["x"]),
    ],
)
def test_agreement_rejects_invalid_ratings(ratings, order):
    with pytest.raises(InputError):
        stats.agreement(pd.DataFrame(ratings), order=order)
