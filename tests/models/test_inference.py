import numpy as np
import pytest

from ovlib.models import _risk, inference
from ovlib.models._quantization import QuantizedInstances
from tests.classifiers import add_ancestors, enumerate_selections, make_random_forest


@pytest.mark.parametrize("seed", range(40))
def test_exact_and_sequential_selection_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    bag, n_salient = make_random_forest(rng, rng.integers(1, 15)), int(rng.integers(1, 7))
    scores = bag.features[:, 0].copy()
    best = max(enumerate_selections(bag, n_salient), key=lambda nodes: scores[nodes].sum())
    assert np.flatnonzero(inference.select_exact(scores, bag.parent, n_salient)).tolist() == best

    leaves = sorted(np.flatnonzero(bag.is_leaf), key=lambda leaf: -scores[leaf])[:n_salient]
    sequential = inference.select_sequential(scores, bag.parent, n_salient)
    assert np.flatnonzero(sequential).tolist() == add_ancestors(leaves, bag.parent)


@pytest.mark.parametrize("exact", [True, False])
def test_subgradient_matches_finite_differences(exact):
    rng = np.random.default_rng(1)
    bags = [make_random_forest(rng, n) for n in (12, 5, 9)]
    levels = np.arange(max(bag.level.max() for bag in bags) + 1)
    risk = _risk.make_risk(bags, np.array([1, 0, 2]), np.array([50.0, 0.1, 9]), levels, (2, exact))
    w, direction = rng.normal(size=(2, 3 * len(levels) * 3))
    loss, subgradient = risk(w)
    assert (risk(w + 1e-7 * direction)[0] - loss) / 1e-7 == pytest.approx(subgradient @ direction, rel=1e-4)
    assert np.abs(subgradient).max() > 0.1


@pytest.mark.parametrize("seed", range(8))
def test_quantized_scores_match_equation_1_within_tolerance(seed):
    rng = np.random.default_rng(seed)
    n_classes, width = rng.integers(2, 15), rng.integers(1, 300)
    bags = [make_random_forest(rng, rng.integers(1, 90), width) for _ in range(5)]
    scale = 10 ** rng.uniform(-3, 3, width)
    bags = [bag.replace_features((bag.features * scale).astype("f4")) for bag in bags]
    w = rng.normal(size=(n_classes, max(bag.level.max() for bag in bags) + 2, width)) / scale
    instances = QuantizedInstances(bags, np.arange(w.shape[1]))
    expected = np.hstack([(w[:, bag.level] * bag.features).sum(axis=2) for bag in bags])
    assert instances.compute_scores(w)[:, instances.score_columns] == pytest.approx(
        expected, abs=1e-3 * width
    )
