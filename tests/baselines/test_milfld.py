import numpy as np

from ovlib.baselines.milfld import MILFLD
from tests.baselines.bags import make_witness_bags


def test_milfld_equals_fisher_discriminant_on_single_instances():
    bags, y = make_witness_bags(size=1, shift=2)
    a, b = np.vstack(bags)[y == 1], np.vstack(bags)[y == 0]
    fisher = np.linalg.solve(
        np.cov(a.T, ddof=0) + np.cov(b.T, ddof=0) + 0.3 * np.eye(5), a.mean(0) - b.mean(0)
    )
    w = MILFLD(0.3).fit(bags, y).coef_[0]
    np.testing.assert_allclose(w / np.linalg.norm(w), fisher / np.linalg.norm(fisher))


def test_milfld_objective_decreases_monotonically():
    objectives = MILFLD().fit(*make_witness_bags()).objectives_[0]
    assert (np.diff(objectives) <= 1e-12).all()
    assert objectives[-1] < objectives[0] / 2
