import numpy as np
import pytest
from scipy.optimize import minimize

from ovlib.models.nrbm import maximize_on_simplex, minimize_nrbm


def test_nrbm_finds_soft_threshold_solution_with_four_planes():
    center = np.random.default_rng(0).normal(0, 2, 12)
    solution = minimize_nrbm(
        lambda w: (np.abs(w - center).sum(), np.sign(w - center)), np.zeros(12), 1.0, 1e-4, 5000, 4
    )
    assert solution.w == pytest.approx(np.clip(center, -1, 1), abs=0.05)


@pytest.mark.parametrize("step_size", [1, 0.3])
def test_nrbm_reaches_local_minimum_of_non_convex_risk(step_size):
    def compute_risk(w):
        return np.sum(1 + np.cos(w)), -np.sin(w)

    start = np.array([0.5, -1.0, 2.0])
    local = minimize(lambda w: 0.05 * w @ w + compute_risk(w)[0], start)
    assert minimize_nrbm(compute_risk, start, 0.1, tol=1e-4, step_size=step_size).history[
        -1, 1
    ] == pytest.approx(local.fun, rel=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_maximize_on_simplex_matches_slsqp(seed):
    rng = np.random.default_rng(seed)
    a, b, alpha = rng.normal(size=(7, 4)), rng.normal(size=7), np.eye(7)[0]

    def compute_objective(alpha):
        return (alpha @ a) @ (alpha @ a) / 2 - alpha @ b

    simplex = {"bounds": [(0, 1)] * 7, "constraints": {"type": "eq", "fun": lambda alpha: alpha.sum() - 1}}
    expected = minimize(compute_objective, alpha, tol=1e-12, **simplex).fun
    maximize_on_simplex(a @ a.T, b, alpha, 1e-9)
    assert compute_objective(alpha) == pytest.approx(expected, abs=1e-6)
