import numpy as np
import pandas as pd
import pytest

from ovlib.baselines import MILFLD, VotingSVM
from ovlib.errors import InputError
from ovlib.models import AveragedLSVM, ContextLSVM, ConvexHullMILSVM, Tuned
from tests.classifiers import make_bags

BAGS, Y = make_bags(np.random.default_rng(0))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ContextLSVM(C=0), "C must"),
        (ContextLSVM(tol=1), "tol"),
        (ContextLSVM(max_iter=1), "zero weights"),
        (ContextLSVM(class_weight={0: np.nan}), "class_weight"),
        (ContextLSVM(class_weight={7: 1}), "class_weight"),
        (AveragedLSVM(pooled=2), "pooled"),
        (AveragedLSVM(n_salient=(1, 0)), r"n_salient\[1\]"),
        (Tuned(ContextLSVM(), {"C": [1, np.inf]}), "C must"),
        (Tuned(ContextLSVM(), {"C": []}), "grid"),
        (Tuned(ContextLSVM(), {"cost": [1]}), "cost"),
        (Tuned(ContextLSVM(), n_folds=1), "n_folds"),
        (VotingSVM(positive=1), "two classes"),
        (Tuned(ConvexHullMILSVM(positive=1), {"C": [1]}), "two classes"),
    ],
)
def test_fit_names_out_of_range_parameter(model, message):
    with pytest.raises(InputError, match=message):
        model.fit(BAGS, Y)


@pytest.mark.parametrize("dtype", [float, bool, str, object, "category", "string", "Int64"])
def test_fit_accepts_any_discrete_label_type(dtype):
    y = pd.Series([1, 0]).astype(dtype)
    assert ContextLSVM().fit(np.eye(2)[:, None], y).predict(np.eye(2)[:, None]).tolist() == y.tolist()


@pytest.mark.parametrize("model", [VotingSVM(1e12), MILFLD()])
def test_numerical_failure_raises_input_error_suggesting_standardization(model):
    with pytest.raises(InputError, match="standardize"):
        model.fit([1e14 * np.tile(bag.features, 2) for bag in BAGS], Y)


def test_fit_rejects_invalid_training_data():
    valid_bags = [np.ones((2, 3)), np.zeros((1, 3))]
    for bags, y in [
        (valid_bags, [0, 0]),
        (valid_bags, [0, 1, 1]),
        ([valid_bags[0], np.ones((2, 4))], [0, 1]),
        ([valid_bags[0], np.ones((0, 3))], [0, 1]),
        ([valid_bags[0], np.full((2, 3), np.nan)], [0, 1]),
    ]:
        with pytest.raises(InputError):
            ContextLSVM().fit(bags, y)


def test_select_classes_breaks_ties_by_class_order_or_else_by_label():
    model = ContextLSVM().fit([np.ones((3, 1)), np.ones((2, 1)), np.ones((1, 1))], ["a", "b", "c"])
    scores = [[0, 0, 0], [1, 1, 0], [2, 1, 1]]
    assert model.select_classes(scores).tolist() == ["c", "b", "a"]
    del model.class_order_
    assert model.select_classes(scores).tolist() == ["a", "a", "a"]
