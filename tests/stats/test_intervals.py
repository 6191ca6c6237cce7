import subprocess
import sys

import numpy as np
import pytest
from scipy.special import betaincinv
from scipy.stats import binomtest

from ovlib import stats


@pytest.mark.parametrize("k, n", [(18, 20), (0, 5), (5, 5), (1, 1)])
def test_exact_interval_matches_scipy(k, n):
    assert stats.compute_exact_interval(k, n) == pytest.approx(tuple(binomtest(k, n).proportion_ci()))


def test_exact_interval_equals_beta_quantiles_for_fractional_counts():
    rng = np.random.default_rng(0)
    for n in rng.uniform(1, 200, 50):
        k = rng.uniform(0, n)
        expected = betaincinv(k, n - k + 1, 0.025), betaincinv(k + 1, n - k, 0.975)
        assert stats.compute_exact_interval(k, n) == pytest.approx(expected, rel=1e-14)


def test_agreement_imports_neither_statsmodels_nor_scipy_stats():
    script = """import sys
from ovlib.stats import agreement
print(sorted({"statsmodels", "scipy.stats"} & set(sys.modules)))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
