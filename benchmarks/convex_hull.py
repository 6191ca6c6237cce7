"""The convex-hull SVM against the same alternation with `linprog` on the full linear program."""

from time import perf_counter

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold
from timing import make_result_row, time_implementations

from ovlib._utils.parallel import get_worker_count, limit_blas_threads, parallel_map
from ovlib.cohorts.feature_files import read_features
from ovlib.cohorts.public import feature_bags
from ovlib.models.bags import Bag, Instances, argsort_bags
from ovlib.models.convex_hull import ConvexHullMILSVM, HullProblem
from ovlib.models.labels import compute_sample_weights
from ovlib.models.scaling import BagScaler

PEER = "linprog"
GRID = (0.1, 1.0, 10.0)


def load_bags(name: str) -> tuple[list[Bag], np.ndarray]:
    cohort = feature_bags(name)
    bags = [read_features([entry.path for entry in files]) for files in cohort.files.values()]
    return BagScaler(flat=True).fit_transform(bags), (cohort.labels == cohort.positive).to_numpy(bool)


def generate_bags(bag_count: int, instance_count: int, width: int) -> tuple[list[Bag], np.ndarray]:
    """Return correlated Gaussian features. One instance of every second bag is shifted."""
    rng, y = np.random.default_rng(0), np.arange(bag_count) % 2 == 1
    x = rng.normal(size=(bag_count, instance_count, width))
    x[y, 0, :3] += 1.5
    return BagScaler(flat=True).fit_transform(
        x @ (np.eye(width) + rng.normal(0, width**-0.5, (width, width)))
    ), y


def compute_peer_objective(bags: list[Bag], y: np.ndarray, C: float) -> float:
    order, _ = argsort_bags(bags)  # as `fit` sorts them, so that both use the same initializations
    data, y = Instances([bags[i] for i in order]), y[order]
    negative, d = ~y[data.bag], data.features.shape[1]
    bag_index = np.concatenate([np.flatnonzero(y), data.bag[negative]])
    sign = np.where(y[bag_index], 1.0, -1.0)[:, None]

    def solve_full_program(points: np.ndarray, costs: np.ndarray) -> np.ndarray:
        x = sign * np.vstack([points, data.features[negative]])
        A = sparse.csc_array(np.hstack([x, -x, sign, -sign, np.eye(len(y))[bag_index]]))
        z = linprog(np.concatenate([np.ones(2 * d), [0, 0], costs]), -A, -np.ones(len(x))).x
        return z[:d] - z[d : 2 * d]

    problem = HullProblem(data, y, compute_sample_weights("balanced", y, y), "l1", order)
    problem.solve = solve_full_program
    return min(path[-1]["objective"] for path in problem.compute_paths(C).values())


def benchmark_single_fit(name: str) -> dict:
    bags, y = generate_bags(*map(int, name.split("x"))) if name[0].isdigit() else load_bags(name)
    ConvexHullMILSVM().fit([[[0.0]], [[1.0]]], [0, 1])  # loads the compiled code

    def fit_with_ovlib() -> float:
        with limit_blas_threads():
            return ConvexHullMILSVM().fit(bags, y).objective_

    implementations = {"ovlib": fit_with_ovlib, PEER: lambda: compute_peer_objective(bags, y, 1.0)}
    seconds, objectives = time_implementations(implementations, rounds=1)
    assert objectives["ovlib"] <= objectives[PEER] * (1 + 1e-5), objectives
    agreement = f"objective {objectives['ovlib']:.3f} against {objectives[PEER]:.3f}"
    return make_result_row(f"Convex-hull SVM, one fit on {name}", seconds, agreement)


def benchmark_nested_cross_validation(n_patients: int | None = None) -> dict:
    """Leave out each patient (or only the first `n_patients`), tuning C by inner 3-fold cross-validation."""
    bags, y = load_bags("ucsb")
    ConvexHullMILSVM().fit([[[0.0]], [[1.0]]], [0, 1])  # loads the compiled code

    def select_bags(rows: np.ndarray) -> tuple[list[Bag], np.ndarray]:
        return [bags[row] for row in rows], y[rows]

    def fit_outer_fold(patient: int) -> list[tuple[np.ndarray, float, float]]:
        """Return each fit's training indices, C and objective; the last is the refit."""
        outer_train, fits, auc = np.delete(np.arange(len(y)), patient), [], np.zeros(len(GRID))
        for train, test in StratifiedKFold(3).split(outer_train, y[outer_train]):
            models = ConvexHullMILSVM().fit_path(*select_bags(outer_train[train]), GRID)
            test_bags, y_true = select_bags(outer_train[test])
            auc += [roc_auc_score(y_true, model.decision_function(test_bags)) for model in models]
            fits += [(outer_train[train], model.C, model.objective_) for model in models]
        model = ConvexHullMILSVM(GRID[auc.argmax()]).fit(*select_bags(outer_train))
        return [*fits, (outer_train, model.C, model.objective_)]

    def time_peer_fit(fit: tuple[np.ndarray, float, float]) -> float:
        rows, C, objective = fit
        start = perf_counter()
        peer_objective = compute_peer_objective(*select_bags(rows), C)
        assert objective <= peer_objective * (1 + 1e-5), (objective, peer_objective)
        return perf_counter() - start

    start = perf_counter()
    with limit_blas_threads():  # as `Study` runs it
        folds = parallel_map(fit_outer_fold, range(n_patients or len(y)))
    ovlib_s = perf_counter() - start
    # One inner fit at each C, each from another fold, and a refit. The peer is assumed to scale linearly.
    *inner, refit = (time_peer_fit(folds[0][index]) for index in (0, 4, 8, -1))
    return {
        "work": f"Convex-hull SVM on ucsb, {len(folds)} patients left out in turn, C tuned inside",
        "peer": f"{PEER} (projected from 4 fits)",
        "peer_s": len(folds) * (3 * sum(inner) + refit) / min(get_worker_count(), len(folds)),
        "ovlib_s": ovlib_s,
        "agreement": "objective no worse, to 1e-5, on the 4 sampled fits",
    }
