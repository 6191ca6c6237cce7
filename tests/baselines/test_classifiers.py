from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from ovlib.baselines.milboost import MILBoost
from ovlib.baselines.milfld import MILFLD
from ovlib.baselines.rvm import MILRVM, RVM
from ovlib.baselines.svm import VotingSVM
from ovlib.errors import InputError
from ovlib.models.convex_hull import ConvexHullMILSVM
from tests.baselines.bags import make_witness_bags

ONE_SIDED = [ConvexHullMILSVM(), VotingSVM(aggregate="max"), MILFLD(), MILRVM(), RVM(), MILBoost(25)]


@pytest.mark.parametrize("model", ONE_SIDED, ids=repr)
def test_one_sided_classifier_requires_positive_for_string_labels(model):
    (bags, y), (test_bags, y_true) = make_witness_bags(bag_count=90), make_witness_bags(seed=1)
    labels = np.where(y, "DCIS", "UDH")
    with pytest.raises(InputError, match="positive"):
        clone(model).fit(bags, labels)
    named_model = clone(model).set_params(positive="DCIS").fit(bags, labels)
    binary_model = clone(model).fit(bags, y)
    np.testing.assert_allclose(
        named_model.decision_function(test_bags), -binary_model.decision_function(test_bags), atol=1e-9
    )
    assert roc_auc_score(y_true, -named_model.decision_function(test_bags)) > 0.9
    assert named_model.explain(test_bags[1], "DCIS").selected.tolist() == [True, False, False, False]


@pytest.mark.parametrize("model", ONE_SIDED, ids=repr)
def test_one_sided_classifier_fits_three_classes_identically_in_threads(model):
    (bags, y), (test_bags, y_true) = (
        make_witness_bags(class_count=3),
        make_witness_bags(class_count=3, seed=1),
    )
    fitted = clone(model).fit(bags, y)
    assert fitted.score(test_bags, y_true) > 0.8
    with ThreadPoolExecutor(2) as pool:
        for other in pool.map(lambda _: clone(model).fit(bags, y), range(2)):
            np.testing.assert_array_equal(other.class_scores(test_bags), fitted.class_scores(test_bags))
    with pytest.raises(InputError, match=r"asarray\(y\) == 2"):
        clone(model).set_params(positive=2).fit(bags, y)
    assert roc_auc_score(y_true == 2, clone(model).fit(bags, y == 2).decision_function(test_bags)) > 0.9
