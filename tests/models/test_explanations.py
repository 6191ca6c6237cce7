import numpy as np
import pytest

from ovlib.baselines import VotingSVM
from ovlib.models import AveragedLSVM, ContextLSVM, ConvexHullMILSVM
from ovlib.models.explanations import compute_path_scores, select_leaves
from tests.classifiers import add_ancestors, make_bags, make_random_forest


def test_compute_path_scores_sums_over_ancestors():
    rng = np.random.default_rng(0)
    for _ in range(20):
        parent, score = make_random_forest(rng, 15).parent, rng.normal(size=15)
        expected = [score[add_ancestors([node], parent)].sum() for node in range(15)]
        np.testing.assert_allclose(compute_path_scores(score, parent), expected)


@pytest.mark.parametrize(
    "model",
    [AveragedLSVM(pooled=0.5), ContextLSVM(inference="sequential"), ConvexHullMILSVM(), VotingSVM()],
    ids=repr,
)
def test_selected_leaves_have_highest_heat(model):
    bags, y = make_bags(np.random.default_rng(0), class_count=2)
    model.fit(bags, y)
    for bag in bags:
        patches = model.explain(bag, 1)
        patches = select_leaves(patches) if model.hierarchical else patches
        assert patches.sort_values("heat")["selected"].is_monotonic_increasing
