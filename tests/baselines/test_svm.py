import numpy as np
import pytest
from scipy.optimize import linprog
from sklearn.svm import LinearSVC

from ovlib.baselines.svm import VotingSVM
from tests.baselines.bags import make_witness_bags


@pytest.mark.parametrize("class_count", [2, 3])
def test_voting_svm_matches_liblinear_with_majority_vote(class_count):
    bags, y = make_witness_bags(bag_count=40, class_count=class_count)
    x, instance_labels = np.vstack(bags), np.repeat(y, 4)
    weights = len(x) / class_count / np.bincount(instance_labels)[instance_labels]
    reference = LinearSVC(C=0.1, dual=False, tol=1e-8).fit(x, instance_labels, sample_weight=weights)
    model = VotingSVM(0.1).fit(bags, y)
    np.testing.assert_allclose(model.coef_, reference.coef_, atol=5e-3)
    reference.coef_, reference.intercept_ = model.coef_, model.intercept_
    for bag, predicted in zip(bags, model.predict(bags), strict=True):
        votes = np.bincount(reference.predict(bag), minlength=class_count)
        mean = reference.decision_function(bag).mean(0)
        mean = mean if class_count > 2 else [-mean, mean]
        assert predicted == max(range(class_count), key=lambda c: (votes[c], mean[c]))


@pytest.mark.parametrize("C", [0.05, 2.0])
def test_one_norm_svm_attains_optimum_of_primal_program(C):
    bags, y = make_witness_bags(bag_count=30, class_count=2)
    x, sign = np.vstack(bags), np.repeat(2 * np.asarray(y) - 1, 4)[:, None]
    costs = np.concatenate([np.ones(2 * x.shape[1]), [0, 0], np.full(len(x), C)])
    optimum = linprog(
        costs, -np.hstack([sign * x, -sign * x, sign, -sign, np.eye(len(x))]), -np.ones(len(x))
    ).fun
    model = VotingSVM(C, class_weight=None, aggregate="max", penalty="l1").fit(bags, y)
    hinge = np.maximum(0, 1 - sign * (x @ model.coef_.T + model.intercept_))
    assert np.abs(model.coef_).sum() + C * hinge.sum() == pytest.approx(optimum, rel=1e-5)
