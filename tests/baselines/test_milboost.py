import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import expit, logit

from ovlib.baselines.milboost import BagLoss, MILBoost, find_best_stump, quantize_columns
from ovlib.models.bags import Instances, check_bags
from tests.baselines.bags import make_witness_bags


def test_bag_loss_and_gradient_match_reference():
    bags, y = make_witness_bags(bag_count=6)
    loss, rng = BagLoss(Instances(check_bags(bags)), y == 1, 2, 20), np.random.default_rng(0)
    for k in [0, 1] * 3:
        loss.add_stump(k, np.sign(loss.compute_negative_gradient(k)) * rng.random(24))

    def compute_reference_loss(h):
        p = (expit(2 * np.array([h, loss.h[1]])).reshape(2, 6, 4) ** 20).mean(axis=(0, 2)) ** (1 / 20)
        return -np.log(np.where(y, p, 1 - p)).sum()

    assert loss.compute_loss(loss.log_sums) == pytest.approx(compute_reference_loss(loss.h[0]))
    np.testing.assert_allclose(
        loss.compute_negative_gradient(0), -approx_fprime(loss.h[0], compute_reference_loss), atol=1e-5
    )


def test_find_best_stump_matches_exhaustive_search():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(30, 4)).round(1).astype("f4"), rng.normal(size=30)
    bins, edges = quantize_columns(x)
    feature, cut, sign = find_best_stump(bins, np.arange(4), weights)
    best = max(abs(weights @ np.where(column > value, 1, -1)) for column in x.T for value in column)
    assert weights @ np.where(x[:, feature] > edges[feature, cut], sign, -sign) == pytest.approx(best)


def test_milboost_score_is_logit_of_generalized_mean():
    bags, y = make_witness_bags()
    model = MILBoost(5).fit(bags, y)
    h = (np.where(bags[1].astype("f4")[:, model.features_] > model.thresholds_, 1, -1) * model.steps_).sum(-1)
    assert model.decision_function(bags)[1] == pytest.approx(logit(np.mean(expit(2 * h) ** 20) ** (1 / 20)))
