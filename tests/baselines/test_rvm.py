import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import expit

from ovlib.baselines.rvm import MILRVM, RVM, NoisyOr
from tests.baselines.bags import make_witness_bags


@pytest.mark.parametrize("size", [1, 4])
def test_noisy_or_derivatives_match_finite_differences(size):
    bags, y = make_witness_bags(size=size)
    x, w, likelihood = np.vstack(bags), np.linspace(-0.5, 0.5, 5), NoisyOr(np.full(len(y), size), y == 1)
    p = np.array([1 - np.prod(1 - expit(bag @ w)) for bag in bags])
    assert likelihood.compute_loss(x @ w) == pytest.approx(-np.log(np.where(y, p, 1 - p)).sum())
    gradient, curvature = likelihood.compute_derivatives(x, x @ w)
    np.testing.assert_allclose(
        gradient, approx_fprime(w, lambda v: likelihood.compute_loss(x @ v)), atol=1e-4
    )
    hessian = approx_fprime(w, lambda v: likelihood.compute_derivatives(x, x @ v)[0])
    assert np.linalg.eigvalsh(curvature - hessian).min() > -1e-4
    assert np.allclose(curvature, hessian, atol=1e-4) == (size == 1)


def test_rvm_converges_to_evidence_fixed_point():
    bags, y = make_witness_bags(bag_count=200, size=1, shift=2)
    model, x = RVM().fit(bags, y), np.vstack(bags)
    np.testing.assert_array_equal(model.coef_, MILRVM().fit(bags, y).coef_)
    active = np.flatnonzero(model.coef_[0])
    assert 1 in active and len(active) < 5
    w, p, x = model.coef_[0, active], expit(model.decision_function(bags)), np.c_[x[:, active], np.ones(200)]
    alpha = ((y - p) @ x)[:-1] / w  # the priors under which w is the mode
    covariance = np.linalg.inv(x.T * p * (1 - p) @ x + np.diag(np.r_[alpha, 0]))
    np.testing.assert_allclose(alpha, 1 / (w**2 + covariance.diagonal()[:-1]), rtol=0.05)
