import numpy as np
import pytest
from scipy.optimize import linprog, minimize
from sklearn.model_selection import GridSearchCV, cross_val_score

from ovlib.errors import InputError
from ovlib.models import ConvexHullMILSVM, _hull_simplex
from tests.classifiers import make_bags


def make_shifted_bags(n=30, d=4, shift=3.0, seed=0):
    """Return Gaussian bags and labels. The first instance of each odd bag is shifted."""
    rng, y = np.random.default_rng(seed), np.arange(n) % 2
    bags = [rng.normal(size=(rng.integers(2, 6), d)) for _ in y]
    for bag in bags[1::2]:
        bag[0, 0] += shift
    return bags, y


def make_constraints(bags, y, points):
    """Return the rows of y (w.x + w0) + slack >= 1, as the parts that multiply w and (w0, slacks)."""
    points = iter(points)
    rows = [
        np.r_[(2 * label - 1) * np.r_[x, 1], np.eye(len(y))[i]]
        for i, (bag, label) in enumerate(zip(bags, y, strict=True))
        for x in ([next(points)] if label else bag)
    ]
    return np.hsplit(np.array(rows), [bags[0].shape[1]])


def run_linprog_alternation(bags, y, costs):
    positives, d = bags[1::2], bags[0].shape[1]
    points, objectives = [bag.mean(axis=0) for bag in positives], [np.inf]
    while True:
        x, rest = make_constraints(bags, y, points)
        bounds = [(0, None)] * 2 * d + [(None, None)] + [(0, None)] * len(y)
        A = np.hstack([x, -x, rest])
        result = linprog(np.r_[np.ones(2 * d), 0, costs], -A, -np.ones(len(A)), bounds=bounds)
        if result.fun > objectives[-1] - 1e-9:
            return objectives[1:]
        objectives.append(result.fun)
        points = [bag[np.argmax(bag @ (result.x[:d] - result.x[d : 2 * d]))] for bag in positives]


@pytest.mark.parametrize(("seed", "d", "C"), [(0, 4, 1), (1, 9, 0.3), (2, 2, 30), (3, 150, 1), (4, 9, 0.001)])
def test_objective_matches_linprog_alternation(seed, d, C):
    bags, y = make_shifted_bags(d=d, seed=seed)
    model = ConvexHullMILSVM(C, class_weight={1: 1.7}).fit(bags, y)
    expected = run_linprog_alternation(bags, y, C * np.where(y, 1.7, 1))[-1]
    assert model.paths_[0]["centroid"][-1]["objective"] == pytest.approx(expected, rel=1e-5)
    assert model.objective_ <= expected * (1 + 1e-5)


DEGENERATE_TRANSFORMS = {
    "integers": np.round,
    "binary": lambda x: 1.0 * (x > 0),
    "duplicate and constant columns": lambda x: np.c_[x, x, np.ones(len(x))],
    "unscaled": lambda x: (x + 100) * [1e-3, 1, 50, 1e4],
    "constant": np.ones_like,
}


@pytest.mark.parametrize("kind", DEGENERATE_TRANSFORMS)
@pytest.mark.parametrize("seed", range(3))
def test_simplex_reaches_optimum_of_degenerate_programs(kind, seed):
    bags, y = make_shifted_bags(seed=seed)
    bags = [DEGENERATE_TRANSFORMS[kind](bag) for bag in bags]
    first = ConvexHullMILSVM().fit(bags, y).paths_[0]["centroid"][0]
    assert first["objective"] <= run_linprog_alternation(bags, y, np.ones(len(y)))[0] * (1 + 1e-5)


@pytest.mark.parametrize("d", [3, 40])
def test_l2_solution_matches_slsqp(d):
    bags, y = make_shifted_bags(n=12, d=d)
    model = ConvexHullMILSVM(0.7, penalty="l2").fit(bags, y)
    A = np.hstack(make_constraints(bags, y, [bag[np.argmax(bag @ model.coef_[0])] for bag in bags[1::2]]))
    result = minimize(
        lambda v: v[:d] @ v[:d] + 0.7 * v[d + 1 :].sum(),
        np.r_[np.zeros(d + 1), np.ones(len(y))],
        method="SLSQP",
        bounds=[(None, None)] * (d + 1) + [(0, None)] * len(y),
        constraints={"type": "ineq", "fun": lambda v: A @ v - 1, "jac": lambda v: A},
        tol=1e-12,
    )
    assert model.objective_ == pytest.approx(result.fun, rel=1e-6)
    np.testing.assert_allclose(model.coef_[0], result.x[:d], atol=1e-4)


@pytest.mark.parametrize(("penalty", "power"), [("l1", 1), ("l2", 2)])
@pytest.mark.parametrize("seed", range(3))
def test_path_objectives_match_equation_2_and_decrease(penalty, power, seed):
    bags, y = make_shifted_bags(seed=seed, shift=2)
    model = ConvexHullMILSVM(penalty=penalty).fit(bags, y)
    for path in model.paths_[0].values():
        assert (np.diff([step["objective"] for step in path]) < 0).all()
        for step in path:
            scores = [bag @ step["coef"] + step["intercept"] for bag in bags]
            loss = sum(max(0, *(1 + s)) for s in scores[::2])
            loss += sum(max(0, 1 - s[j]) for s, j in zip(scores[1::2], step["witnesses"], strict=True))
            assert step["objective"] == pytest.approx(loss + np.sum(np.abs(step["coef"]) ** power))
    assert model.objective_ == pytest.approx(min(p[-1]["objective"] for p in model.paths_[0].values()))


@pytest.mark.parametrize("penalty", ["l1", "l2"])
@pytest.mark.parametrize("seed", range(3))
def test_fit_path_matches_separate_fits(penalty, seed):
    bags, y = make_shifted_bags(d=9, shift=2, seed=seed)
    bags, grid = [np.c_[bag, bag[:, 0]] for bag in bags], [10, 0.01, 1, 0.2]
    for C, model in zip(grid, ConvexHullMILSVM(penalty=penalty).fit_path(bags, y, grid), strict=True):
        separate = ConvexHullMILSVM(C, penalty=penalty).fit(bags, y)
        assert model.get_params() == separate.get_params()
        np.testing.assert_allclose(model.coef_, separate.coef_, atol=1e-4)
        np.testing.assert_allclose(model.intercept_, separate.intercept_, atol=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_default_avoids_zero_weights_where_centroid_start_fails(seed):
    bags, y = np.random.default_rng(seed).normal(size=(40, 25, 2)), np.arange(40) < 10
    bags[y, -1, 0] += 6
    assert not ConvexHullMILSVM(class_weight=None).fit(bags, y).paths_[0]["centroid"][-1]["coef"].any()
    model = ConvexHullMILSVM().fit(bags, y)
    assert model.coef_[0, 0] > 0.5
    assert model.score(bags, y) > 0.9


def test_auc_is_at_chance_for_shuffled_labels():
    bags, y = make_shifted_bags(n=80)
    assert cross_val_score(ConvexHullMILSVM(), bags, y, scoring="roc_auc").mean() > 0.85
    shuffles = [np.random.default_rng(seed).permutation(y) for seed in range(5)]
    auc = [cross_val_score(ConvexHullMILSVM(), bags, labels, scoring="roc_auc") for labels in shuffles]
    assert np.mean(auc) == pytest.approx(0.5, abs=0.1)


def test_decision_function_is_negated_if_positive_class_sorts_first():
    bags, y = make_shifted_bags(shift=6)
    labels = np.where(y, "DCIS", "UDH")
    with pytest.raises(InputError, match="positive"):
        ConvexHullMILSVM().fit(bags, labels)
    search = GridSearchCV(ConvexHullMILSVM(positive="DCIS"), {"C": [1e-4, 1]}, scoring="roc_auc", cv=3)
    model = search.fit(bags, labels).best_estimator_
    assert search.best_score_ > 0.95
    assert model.coef_[0, 0] > 0
    best = [(bag @ model.coef_[0]).max() + model.intercept_[0] for bag in bags]
    np.testing.assert_allclose(model.decision_function(bags), -np.array(best))
    assert model.explain(bags[1]).query("selected").index.tolist() == [0]


@pytest.mark.parametrize(
    "parameters",
    [{"C": 0}, {"penalty": "l3"}, {"class_weight": "x"}, {"class_weight": {7: 1}}, {"positive": 7}],
)
def test_fit_names_invalid_parameter(parameters):
    with pytest.raises(InputError, match=next(iter(parameters))):
        ConvexHullMILSVM(**parameters).fit(*make_shifted_bags())


def test_witnesses_follow_input_order():
    rng, y = np.random.default_rng(0), np.arange(20) % 2
    bags, expected = rng.normal(size=(20, 6, 2)), rng.integers(6, size=10)
    bags[y == 1, expected, 0] += 10
    model = ConvexHullMILSVM().fit(bags, y)
    assert model.paths_[0][model.starts_[0]][-1]["witnesses"].tolist() == expected.tolist()


def test_fit_raises_input_error_if_simplex_does_not_converge(monkeypatch):
    monkeypatch.setattr(_hull_simplex, "_run_parametric_pivots", lambda *arguments: None)
    with pytest.raises(InputError, match="lower C"):
        ConvexHullMILSVM().fit(*make_bags(np.random.default_rng(0)))


@pytest.mark.parametrize("C", [0.001, 0.1, 10.0])
def test_interior_point_step_matches_simplex_on_many_bags(C, monkeypatch):
    rng, y = np.random.default_rng(0), np.arange(160) % 2
    bags = rng.normal(size=(160, 4, 6)) * [1, 1, 10, 0.1, 1, 0]
    bags[y == 1, 0, 0] += 2
    actual = ConvexHullMILSVM(C).fit(list(bags), y)
    monkeypatch.setattr("ovlib.models._hull_steps.MIN_INTERIOR_POINT_BAGS", 1000)
    expected = ConvexHullMILSVM(C).fit(list(bags), y)
    assert actual.objective_ == pytest.approx(expected.objective_, rel=1e-6)
    np.testing.assert_array_equal(actual.coef_ == 0, expected.coef_ == 0)
