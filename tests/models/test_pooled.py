from pathlib import Path

import numpy as np
import pytest

from ovlib.models import Bag, BagScaler, PooledRidge
from ovlib.models.pooled import MAX_EXAMPLES
from ovlib.study.model_file import Model


def make_two_level_bag(rng, n_roots, shift):
    """Return a bag whose roots precede all children, so that the rows of one tree are not adjacent."""
    parent = np.concatenate([np.full(n_roots, -1), np.tile(np.arange(n_roots), 3)])
    return Bag(rng.normal(size=(len(parent), 5)) + shift, (parent >= 0).astype(int), parent)


def compute_root_examples(bag):
    roots = np.flatnonzero(bag.parent < 0)
    return np.array([[*bag.features[root], *bag.features[bag.parent == root].mean(axis=0)] for root in roots])


def make_ragged_bag(rng, shift, min_child_count, width=5):
    child_counts = np.r_[rng.integers(min_child_count, 40, 2), rng.integers(1, 400)]
    parent = np.r_[-1, -1, -1, np.repeat(range(3), child_counts)]
    return Bag(rng.normal(shift, 1, (len(parent), width)).astype(np.float32), parent >= 0, parent)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_scores_match_weighted_normal_equations(n_classes):
    rng, y = np.random.default_rng(0), np.arange(11) % n_classes
    bags = [make_two_level_bag(rng, rng.integers(1, 5), label) for label in y]
    examples = [compute_root_examples(bag) for bag in bags]
    x = np.concatenate(examples)
    label = np.concatenate([[class_index] * len(rows) for class_index, rows in zip(y, examples, strict=True)])
    weight = np.concatenate([[len(rows) ** -0.5] * len(rows) for rows in examples])
    weight = np.array(
        [
            w / weight[label == class_index].sum() / n_classes
            for w, class_index in zip(weight, label, strict=True)
        ]
    )

    def make_design_matrix(rows):
        return np.column_stack([(rows - x.mean(axis=0)) / x.std(axis=0) / 10**0.5, np.ones(len(rows))])

    penalty = np.diag([0.02] * 10 + [0])
    solved = np.linalg.solve(
        make_design_matrix(x).T * weight @ make_design_matrix(x) + penalty,
        make_design_matrix(x).T * weight @ np.eye(n_classes)[label],
    )
    expected = np.array([(make_design_matrix(rows) @ solved).mean(axis=0) for rows in examples])
    assert PooledRidge(0.02).fit(bags, y).class_scores(bags) == pytest.approx(expected)


def test_scores_include_roots_beyond_max_examples():
    rng, y = np.random.default_rng(1), np.arange(10) % 2
    model = PooledRidge().fit([make_two_level_bag(rng, 2, label) for label in y], y)
    large = make_two_level_bag(rng, 3 * MAX_EXAMPLES, 0.5)
    expected = model.coef_ @ compute_root_examples(large).mean(axis=0) + model.intercept_
    assert model.class_scores([large])[0] == pytest.approx(expected)


@pytest.mark.parametrize("min_child_count", [0, 1], ids=["roots lack a level", "roots differ in size"])
def test_constant_columns_get_zero_weight_and_patch_scores_sum_to_bag_score(min_child_count):
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    bags = BagScaler().fit_transform([make_ragged_bag(rng, label, min_child_count) for label in y])
    model = PooledRidge().fit(bags, y)
    assert not model.coef_[:, [5, 11]].any()
    for bag in (*bags[:4], bags[0].select_levels([0])):
        table = model.explain(bag, 1)
        assert table["score"].abs().max() < 3
        level_means = table.groupby("level")["score"].mean()
        assert level_means.sum() == pytest.approx(model.decision_function([bag])[0] / 2)


def test_scores_are_offset_invariant_with_missing_level():
    rng, y = np.random.default_rng(0), np.arange(20) % 2
    bags = [make_two_level_bag(rng, 2, label) for label in y]
    bags[0] = bags[0].select_levels([0])
    shifted = [bag.replace_features(bag.features + 1000) for bag in bags]
    expected = PooledRidge().fit(bags, y).class_scores(bags)
    assert PooledRidge().fit(shifted, y).class_scores(shifted) == pytest.approx(expected)


def test_explain_ignores_stored_weights_on_constant_columns():
    classifier = Model.load(
        Path(__file__).parent.parent / "fixtures/models/format2-kmeans-lsvm.ovlib"
    ).classifier
    ridge, width = classifier.model_.models_[-1], classifier.n_features_in_
    bag = make_ragged_bag(np.random.default_rng(0), 0, 1, width)
    expected = classifier.explain(bag)["score"]
    ridge.coef_[:, width] += [84_000, -84_000]  # as release 0.2.0 fitted on slides
    ridge.intercept_ -= [84_000, -84_000]
    assert classifier.explain(bag)["score"].tolist() == pytest.approx(expected.tolist(), abs=1e-6)
