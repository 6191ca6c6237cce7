import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from ovlib.errors import InputError
from ovlib.models import BagScaler, ContextLSVM, _risk
from tests.classifiers import enumerate_selections, make_bags, make_random_forest, make_signal_bags

BAGS, Y = make_bags(np.random.default_rng(0))


@pytest.mark.parametrize(("dtype", "error"), [("f8", 1e-9), ("f4", 3e-3)])
def test_objective_matches_equation_4_with_balanced_margins(dtype, error):
    rng = np.random.default_rng(0)
    bags, y = [make_random_forest(rng, 8) for _ in range(12)], np.array([0] * 7 + [1] * 3 + [2] * 2)
    bags = [bag.replace_features((bag.features * [1e-3, 1, 3]).astype(dtype)) for bag in bags]
    model = ContextLSVM(C=0.7, n_salient=2).fit(bags, y)
    expected = (model.coef_**2).sum() / 2
    for bag, label, scores in zip(bags, y, model.decision_function(bags), strict=True):
        terms = (model.coef_[:, bag.level] * bag.features).sum(axis=2)
        f = np.max([terms[:, nodes].sum(axis=1) for nodes in enumerate_selections(bag, 2)], axis=0)
        assert scores == pytest.approx(f, abs=error)
        expected += 0.7 * (np.max(f + 12 / (3 * np.sum(y == label)) * (np.arange(3) != label)) - f[label])
    assert model.objective_ == pytest.approx(expected, rel=error)
    assert (np.diff(model.history_[:, 1]) <= 0).all()


@pytest.mark.parametrize(("C", "tol"), [(0.01, 0.01), (0.3, 0.01), (5, 0.01), (0.3, 1e-5)])
def test_fit_reaches_crammer_singer_optimum_for_single_patch_bags(C, tol):
    rng = np.random.default_rng(0)
    y = np.arange(60) % 3
    x = rng.normal(size=(60, 8)) + 1.5 * np.eye(8)[y]
    w = (
        LinearSVC(
            C=C, multi_class="crammer_singer", fit_intercept=False, tol=1e-7, max_iter=10**5, random_state=0
        )
        .fit(x, y)
        .coef_
    )
    scores = x @ w.T
    optimum = (w**2).sum() / 2 + C * (
        (scores + 1 - np.eye(3)[y]).max(axis=1) - scores[np.arange(60), y]
    ).sum()
    model = ContextLSVM(C, 1, class_weight=None, tol=tol, max_iter=2000).fit(list(x[:, None]), y)
    assert optimum * (1 - 1e-6) <= model.objective_ <= optimum * (1 + 1.1 * tol)


@pytest.mark.parametrize("mode", ["exact", "sequential"])
def test_explain_selects_discriminative_patch(mode):
    model = ContextLSVM(1.0, 1, mode).fit(*make_signal_bags()[:2])
    bags, y, signal_leaves = make_signal_bags(seed=1)
    assert model.score(bags, y) > 0.9
    tables = [model.explain(bag) for bag in bags]
    assert np.mean([table.selected[leaf] for table, leaf in zip(tables, signal_leaves, strict=True)]) > 0.9
    assert tables[0].score[tables[0].selected].sum() == pytest.approx(model.decision_function(bags)[0].max())


def test_accuracy_is_at_chance_for_shuffled_labels():
    bags, y, _ = make_signal_bags(150)
    shuffled = np.random.default_rng(0).permutation(y)
    assert cross_val_score(ContextLSVM(1.0, 1), bags, shuffled).mean() == pytest.approx(1 / 3, abs=0.11)


def test_grid_search_reaches_high_auc_on_binary_plain_arrays():
    bags, y, _ = make_signal_bags()
    arrays = [bag.features for bag in bags]
    pipeline = make_pipeline(BagScaler(), ContextLSVM())
    search = GridSearchCV(pipeline, {"contextlsvm__n_salient": [1, 4]}, scoring="roc_auc", cv=3).fit(
        arrays, y == "x"
    )
    assert search.best_score_ > 0.9
    assert np.array_equal(search.decision_function(arrays) > 0, search.predict(arrays))


def test_fit_is_independent_of_thread_count(monkeypatch):
    monkeypatch.setattr(_risk, "VALUES_PER_THREAD", 500)
    weights = []
    for n in ("1", "3"):
        monkeypatch.setenv("OVLIB_WORKERS", n)
        weights.append(ContextLSVM().fit(*make_signal_bags()[:2]).coef_)
    assert np.array_equal(*weights)


@pytest.mark.parametrize("seed", range(5))
def test_weights_are_independent_of_bag_order(seed):
    rng = np.random.default_rng(seed)
    (bags, y), order = make_bags(rng, 30), rng.permutation(30)
    shuffled = ContextLSVM().fit([bags[i] for i in order], y[order])
    np.testing.assert_array_equal(shuffled.coef_, ContextLSVM().fit(bags, y).coef_)


def test_predict_validates_parameters_set_after_fit():
    with pytest.raises(InputError, match="n_salient"):
        ContextLSVM().fit(BAGS, Y).set_params(n_salient=0).predict(BAGS)


@pytest.mark.parametrize(("C", "scale"), [(1e-12, 1), (1, 1e-6), (1, 1e14), (1e12, 1e14)])
def test_fit_separates_classes_at_extreme_scales(C, scale):
    bags = np.float32(scale * np.eye(2)[:, None])
    assert ContextLSVM(C).fit(bags, [0, 1]).predict(bags).tolist() == [0, 1]
