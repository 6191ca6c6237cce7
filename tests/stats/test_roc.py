import numpy as np
import pytest

from ovlib import stats
from ovlib.errors import InputError


def test_auc_and_standard_errors_match_hanley_mcneil_1982():
    scores = np.repeat([1, 2, 3, 4, 5] * 2, [33, 6, 6, 11, 2, 3, 2, 2, 11, 33])
    y = np.repeat([0, 1], [58, 51])
    assert stats.compute_auc(y, scores) == pytest.approx(0.8931711, abs=1e-7)
    for method, error in {"empirical": 0.0319904, "exponential": 0.0324866, "delong": 0.0307244}.items():
        assert stats.compute_auc_standard_error(y, scores, method) == pytest.approx(error, abs=1e-7)


def test_auc_correlation_matches_hanley_mcneil_1983():
    result = [stats.compute_auc_correlation(area, 0.5) for area in (0.7, 0.8, 0.9, 0.95)]
    assert result == pytest.approx([0.47, 0.45, 0.41, 0.37], abs=0.021)


def test_delong_test_matches_definition_with_ties():
    rng = np.random.default_rng(0)
    y = np.arange(40) < 15
    a, b = np.round(rng.normal(size=(2, 40)) + y)
    concordance = np.array([(np.sign(s[y][:, None] - s[~y]) + 1) / 2 for s in (a, b)])
    covariance = np.cov(concordance.mean(axis=2)) / 15 + np.cov(concordance.mean(axis=1)) / 25
    z = (concordance[0].mean() - concordance[1].mean()) / np.sqrt([1, -1] @ covariance @ [1, -1])
    assert stats.delong_test(y, a, b).statistic == pytest.approx(z)


@pytest.mark.parametrize("test", [stats.delong_test, stats.hanley_mcneil_test])
def test_auc_tests_control_type_1_error_and_detect_difference(test):
    rng = np.random.default_rng(1)
    y = np.arange(60) % 2
    shared = rng.normal(size=(300, 1, 60)) + 1.3 * y
    pvalues = np.array([test(y, *pair).pvalue for pair in shared + rng.normal(size=(300, 2, 60))])
    assert 0.02 < np.mean(pvalues < 0.05) < 0.09
    scores = shared[0, 0]
    assert test(y, scores, scores) == test(y, y, y) == (0, 1)
    comparison = test(y, y, scores)
    assert comparison.statistic > 0 and comparison.pvalue < 0.01


@pytest.mark.parametrize(
    "y, scores",
    [(["x", "y"] * 2, [1, 2, 3, 4]), ([1] * 4, [1, 2, 3, 4]), ([0, 1] * 2, [1, 2, 3, np.nan]), ([0, 1], [1])],
)
def test_auc_interval_rejects_invalid_labels_and_scores(y, scores):
    with pytest.raises(InputError):
        stats.compute_auc_interval(y, scores)


def test_auc_interval_has_nominal_coverage_and_exact_fallback():
    rng = np.random.default_rng(2)
    y = np.arange(40) % 2
    result = np.array([stats.compute_auc_interval(y, rng.normal(size=40) + y * 2**0.5) for _ in range(400)])
    assert 0.92 < np.mean((result[:, 0] < 0.8413) & (result[:, 1] > 0.8413)) < 0.99
    assert stats.compute_auc_interval(y, y) == stats.compute_exact_interval(20, 20)
