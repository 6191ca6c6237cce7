"""Every bag classifier at small sizes, synthetic training sets, and assertions that estimators share."""

from importlib.util import find_spec
from itertools import combinations

import numpy as np
import pytest
from sklearn.base import clone

from ovlib.baselines import MILFLD, MILRVM, RVM, AttentionMIL, MILBoost, TransformerMIL, VotingSVM
from ovlib.errors import InputError
from ovlib.models import AveragedLSVM, Bag, ContextLSVM, ConvexHullMILSVM, PooledRidge

NEEDS_TORCHMIL = pytest.mark.skipif(not find_spec("torchmil"), reason="needs the deep extra")
CLASSIFIERS = [
    pytest.param(model, id=repr(model), marks=[NEEDS_TORCHMIL] if isinstance(model, AttentionMIL) else [])
    for model in (
        ContextLSVM(),
        ContextLSVM(inference="sequential"),
        AveragedLSVM(pooled=0.5),
        PooledRidge(),
        ConvexHullMILSVM(),
        ConvexHullMILSVM(penalty="l2"),
        VotingSVM(),
        VotingSVM(aggregate="max"),
        MILFLD(),
        MILRVM(),
        RVM(),
        MILBoost(5),
        AttentionMIL(epochs=1),
        TransformerMIL(epochs=1, n_hidden=8),
    )
]
ALWAYS_INVALID = [np.inf, np.nan, -1, 1e300, "text", [], np.zeros((2, 2))]


def assert_invalid_parameters_raise(estimator, *arguments):
    for name, default in estimator.get_params(deep=False).items():
        is_count = type(default) is int and name not in ("exponent", "random_state")
        for value in ALWAYS_INVALID + [0, 2.7, True] * is_count:
            if name in ("random_state", "grid") and isinstance(value, list):
                continue  # valid: an empty seed sequence, or no grid
            with pytest.raises(InputError, match=name):
                clone(estimator).set_params(**{name: value}).fit(*arguments)


def make_bags(rng, bag_count=18, class_count=3):
    """Return two-level bags and their labels. The classes overlap, so small changes alter predictions."""
    y, bags = np.arange(bag_count) % class_count, []
    for label in y:
        parent = np.r_[-1, -1, rng.integers(2, size=rng.integers(2, 6))]
        features = rng.normal(size=(len(parent), 5)) + 0.5 * np.eye(5)[label]
        bags.append(Bag(features.astype(np.float32), parent >= 0, parent))
    return bags, y


def make_signal_bags(n=60, seed=0):
    """Return bags of two roots with four children each, labels, and each bag's one discriminative leaf."""
    rng = np.random.default_rng(seed)
    y, parent, bags, signal_leaves = np.arange(n) % 3, np.array([-1, -1, 0, 0, 0, 0, 1, 1, 1, 1]), [], []
    for label in y:
        features, leaf = rng.normal(0, 0.5, (10, 5)), rng.integers(2, 10)
        features[[leaf, parent[leaf]], label] += (3, 1)
        bags.append(Bag(features, parent >= 0, parent))
        signal_leaves.append(leaf)
    return bags, np.array(["x", "y", "z"])[y], signal_leaves


def make_random_forest(rng, n, width=3):
    parent, level = np.full(n, -1), np.zeros(n, int)
    for node in range(1, n):
        parent[node] = rng.integers(-1, node)
        level[node] = level[parent[node]] + 1 if parent[node] >= 0 else 0
    return Bag(rng.normal(size=(n, width)), level, parent)


def add_ancestors(leaves, parent):
    nodes = set(leaves)
    while ancestors := {parent[node] for node in nodes} - nodes - {-1}:
        nodes |= ancestors
    return sorted(nodes)


def enumerate_selections(bag, n_salient):
    leaves = np.flatnonzero(bag.is_leaf)
    return [add_ancestors(subset, bag.parent) for subset in combinations(leaves, min(n_salient, len(leaves)))]


def find_exported_subclasses(base, packages):
    """Return the classes exported by `packages` that are proper subclasses of `base`."""
    exports = [getattr(package, name) for package in packages for name in package.__all__]
    return {export for export in exports if isinstance(export, type) and issubclass(export, base)} - {base}
