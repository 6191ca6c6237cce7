"""Large bags: features on disk, block-wise passes and the latent SVM's working set."""

import pickle
import tracemalloc

import numpy as np
import pytest
from sklearn.base import clone

from ovlib.baselines import VotingSVM
from ovlib.errors import InputError
from ovlib.models import (
    AveragedLSVM,
    Bag,
    BagScaler,
    ContextLSVM,
    ConvexHullMILSVM,
    Tuned,
    _working_set,
    bags,
    streaming,
)
from ovlib.models.streaming import BagSpool


def generate_bags(count, patch_count, width=24, seed=0):
    """Return two-level bags, of which the odd ones have a few shifted leaves, and their labels."""
    rng, result = np.random.default_rng(seed), []
    root_count = patch_count // 10
    level = (np.arange(patch_count) >= root_count).astype(int)
    for index in range(count):
        features = rng.normal(3, 1, (patch_count, width)).astype(np.float32)
        features[-10:, :4] += 3 * (index % 2)
        result.append(Bag(features, level, np.where(level, rng.integers(root_count, size=patch_count), -1)))
    return result, np.arange(count) % 2


def spool_bags(originals):
    spool = BagSpool()
    return [spool.write_bag(bag) for bag in originals]


@pytest.fixture
def lower_limits(monkeypatch):
    def apply():
        monkeypatch.setattr(bags, "MAX_IN_MEMORY_VALUES", 1000)
        monkeypatch.setattr(streaming, "BLOCK_VALUES", 1000)

    return apply


def test_spool_stores_every_finite_float16_exactly_in_two_bytes():
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    values = values[np.isfinite(values)].reshape(-1, 64)
    spool = BagSpool()
    streamed = spool.write_bag(Bag(values))
    assert streamed.features.tobytes() == values.astype(np.float32).tobytes()
    assert spool._file.tell() == 2 * values.size


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("value", [0.1, 65536.0, 1e9, 1e-9])
def test_spool_preserves_values_that_float16_cannot_hold(dtype, value):
    originals = [Bag(np.array([[1, value], [n, -value]], dtype)) for n in range(3)]
    for original, streamed in zip(originals, spool_bags(originals), strict=True):
        np.testing.assert_array_equal(streamed.features, original.features, strict=True)


def test_streamed_bag_matches_in_memory_bag(lower_limits):
    lower_limits()
    (original,), _ = generate_bags(1, 200)
    (streamed,) = spool_bags([original])
    for actual in (streamed.select_levels([1]), pickle.loads(pickle.dumps(streamed.select_levels([1])))):
        np.testing.assert_array_equal(actual.features, original.features[20:])
        assert (actual.parent == -1).all()
    leaves = original.features[20:].astype(float)
    np.testing.assert_allclose(streamed.moments.means[1], leaves.mean(axis=0))
    np.testing.assert_allclose(streamed.moments.squared_deviations[1], 180 * leaves.var(axis=0))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_streamed_bag_with_non_finite_value_is_refused(lower_limits, value):
    lower_limits()
    originals, y = generate_bags(4, 200)
    originals[2].features[150, 3] = value
    with pytest.raises(InputError, match="bag 2 has missing or infinite"):
        ContextLSVM().fit(spool_bags(originals), y)


@pytest.mark.parametrize("model", [AveragedLSVM(pooled=0.5), ConvexHullMILSVM(), VotingSVM()], ids=repr)
def test_model_on_streamed_bags_matches_in_memory_fit(lower_limits, model):
    originals, y = generate_bags(10, 100)
    expected = Tuned(clone(model)).fit(originals, y).decision_function(originals)
    lower_limits()
    streamed = spool_bags(originals)
    actual = Tuned(clone(model)).fit(streamed, y).decision_function(streamed)
    np.testing.assert_allclose(actual, expected, atol=0.03 * np.ptp(expected))


@pytest.mark.parametrize("inference", ["exact", "sequential"])
def test_working_set_reports_eq_4_over_all_patches_and_matches_full_fit(lower_limits, inference):
    originals, y = generate_bags(16, _working_set.MIN_MEAN_PATCH_COUNT)
    scaled = BagScaler().fit_transform(originals)
    full = ContextLSVM(0.3, inference=inference, tol=0.002).fit(scaled, y)
    lower_limits()
    model = clone(full).fit(spool_bags(scaled), y)
    scores = model.class_scores(scaled)
    losses = (scores + 1 - np.eye(2)[y]).max(axis=1) - scores[np.arange(16), y]
    assert model.objective_ == pytest.approx((model.coef_**2).sum() / 2 + 0.3 * losses.sum(), rel=3e-3)
    assert model.objective_ <= 1.01 * full.objective_


@pytest.mark.parametrize("model", [ContextLSVM(), ConvexHullMILSVM()], ids=repr)
def test_fit_on_large_bags_allocates_less_than_half_a_copy(monkeypatch, model):
    monkeypatch.setattr(bags, "MAX_IN_MEMORY_VALUES", 1000)
    monkeypatch.setattr("ovlib.models.convex_hull.MAX_SVM_VALUES", 100_000)
    monkeypatch.setenv("OVLIB_WORKERS", "2")
    originals, y = generate_bags(12, 4000, width=200)
    originals = [Bag(bag.features) for bag in originals]
    Tuned(model).fit(originals[:2], y[:2])  # compiles the kernels
    tracemalloc.start()
    try:
        Tuned(model).fit(originals, y)
        assert tracemalloc.get_traced_memory()[1] < sum(bag.features.nbytes for bag in originals) / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("seed", range(3))
def test_default_ensemble_finds_small_lesion_despite_offsets_between_bags(lower_limits, seed):
    rng, y = np.random.default_rng(seed), np.arange(70) % 2
    features = rng.normal(size=(70, 2000, 24)) + rng.normal(0, 0.3, (70, 1, 24))
    features[y == 1, :30, :4] += 2.5
    scaled = [Bag(bag.features) for bag in BagScaler().fit(features[:30]).transform(features)]
    lower_limits()
    assert AveragedLSVM(n_salient=(3,), pooled=0.5).fit(scaled[:30], y[:30]).score(scaled[30:], y[30:]) >= 0.9


def test_skew_bags_match_third_moments_of_each_level(lower_limits):
    originals, _ = generate_bags(2, 300)
    lower_limits()
    actual = np.array([bag.features for bag in _working_set.compute_skew_bags(spool_bags(originals), 1)])
    expected = np.zeros(actual.shape)
    for index, level in np.ndindex(2, 2):
        x = originals[index].features[originals[index].level == level].astype(float)
        expected[index, level] = np.einsum("pi,pi,pj->j", *[x - x.mean(axis=0)] * 3) / len(x)
    np.testing.assert_allclose(
        actual / np.linalg.norm(actual), expected / np.linalg.norm(expected), atol=1e-5
    )
