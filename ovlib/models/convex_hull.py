"""The convex-hull multiple-instance SVM (Dundar et al. 2010, section 3).

A bag is positive if at least one of its instances is. A negative bag is therefore penalized for its highest
instance score, and a positive bag is represented by one point of its convex hull, which training optimizes.
"""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any, Self

import numpy as np

from ovlib._utils.validation import require_choice, require_positive
from ovlib.models._hull_steps import OneNormStep, TwoNormStep
from ovlib.models.bags import Instances
from ovlib.models.labels import check_class_weight, compute_sample_weights
from ovlib.models.linear_svm import fit_linear_svms
from ovlib.models.one_sided import OneSidedClassifier

MAX_SVM_VALUES = 1 << 24  # the initial SVM samples the instances of larger bags

type Trajectory = list[dict[str, Any]]  # one dict for each iteration of the alternation


class ConvexHullMILSVM(OneSidedClassifier):
    """A large-margin classifier of bags, in which one positive instance makes a bag positive.

    It minimizes eq. 2 over w, w0 and, for each positive bag X, a point X lambda of the bag's convex hull::

        Phi(w) + C- sum over negative bags of max(0, max_j 1 + (w.x_j + w0))
               + C+ sum over positive bags of max(0, 1 - (w.(X lambda) + w0))

    With the points fixed, the problem is convex. With w fixed, the best point is the bag's highest-scoring
    instance, its *witness*. Training alternates the two steps, and converges to a local minimum. The score of
    a bag is the maximum of its instances' scores.

    Parameters
    ----------
    C : float, default=1.0
        Multiplied by the class weights, gives C+ and C-. With "l1", too small a C makes w = 0 optimal.
    class_weight : "balanced", dict or None, default="balanced"
        "balanced" gives both classes the same total cost. A dict maps labels to weights, and None is 1.
    penalty : {"l1", "l2"}, default="l1"
        The regularizer Phi(w): |w|_1 or |w|^2.
    positive : label, optional
        The class that one instance is sufficient to diagnose. It defaults to 1 for labels 0/1, -1/1 or
        booleans, and is required for any other two. With more classes it must be None, and each class
        gets a one-vs-rest scorer.

    Attributes
    ----------
    coef_ : ndarray of shape (n_scorers, n_features)
        The weights w, which point toward the positive class.
    intercept_ : ndarray of shape (n_scorers,)
        The intercepts w0.
    objective_ : float
        Eq. 2 at the solution, summed over the scorers.
    paths_ : list of dict
        For each scorer, the iterations from the initializations "centroid" and "svm", and from "outlier" if
        both end at w = 0. An iteration is a dict of `objective`, `coef`, `intercept` and `witnesses`: an
        index into each positive bag, in the order given to `fit`.
    starts_ : list of str
        For each scorer, the initialization with the lowest final objective.
    """

    def __init__(
        self, C: float = 1.0, class_weight: Any = "balanced", penalty: str = "l1", positive: Any = None
    ) -> None:
        self.C = C
        self.class_weight = class_weight
        self.penalty = penalty
        self.positive = positive

    def _check_parameters(self, classes: list) -> None:
        require_positive(C=self.C)
        require_choice(("l1", "l2"), penalty=self.penalty)
        check_class_weight(self.class_weight, classes)
        super()._check_parameters(classes)

    def fit(self, bags: Iterable[Any], y: Any) -> Self:
        """Minimize eq. 2 from each initialization, and keep the lowest objective.

        Parameters
        ----------
        bags : sequence of Bag, or of arrays of shape (n_instances, n_features)
        y : array-like of shape (n_bags,)
            The class of each bag.

        Returns
        -------
        self
        """
        return self._solve_problems(self.C, self._make_problems(bags, y))

    def fit_path(self, bags: Iterable[Any], y: Any, Cs: Iterable[float]) -> list[Self]:
        """Fit a copy for each C. The results equal those of `fit`, but warm starts make this faster.

        Parameters
        ----------
        bags, y
            As in `fit`.
        Cs : iterable of float

        Returns
        -------
        list of ConvexHullMILSVM
        """
        Cs, template = list(Cs), type(self)(**self.get_params())
        for C in Cs:
            require_positive(C=C)
        problems = template._make_problems(bags, y)
        return [deepcopy(template)._solve_problems(C, problems) for C in Cs]

    def _make_problems(self, bags: Iterable[Any], y: Any) -> list[HullProblem]:
        """Return one binary problem for each scorer."""
        bags, class_indices, _, input_indices = self._start_fit(bags, y)
        data, problems = Instances(bags), []
        for positive_index in self.positive_indices_:
            is_positive = class_indices == positive_index
            weights = compute_sample_weights(self.class_weight, is_positive, self.classes_[class_indices])
            problems.append(HullProblem(data, is_positive, weights, self.penalty, input_indices))
        return problems

    def _solve_problems(self, C: float, problems: list[HullProblem]) -> Self:
        self.C = C
        self.paths_ = [problem.compute_paths(C) for problem in problems]
        self.starts_ = [_select_best_start(paths) for paths in self.paths_]
        solutions = [paths[start][-1] for paths, start in zip(self.paths_, self.starts_, strict=True)]
        self._set_planes((solution["coef"], solution["intercept"]) for solution in solutions)
        self.objective_ = sum(solution["objective"] for solution in solutions)
        return self


class HullProblem:
    """Eq. 2 for one positive class. `starts` maps each initialization to one point per positive bag.

    `weights` are the bags' class weights, and `order` holds each bag's index in the arguments of `fit`.
    """

    def __init__(
        self, data: Instances, is_positive: np.ndarray, weights: np.ndarray, penalty: str, order: np.ndarray
    ) -> None:
        self.witness_order = np.argsort(order[is_positive])
        self.data, self.is_positive, self.weights = data, is_positive, weights
        self.y = np.where(is_positive, 1.0, -1.0)
        self.power, solver = (1, OneNormStep) if penalty == "l1" else (2, TwoNormStep)
        self.solve = solver(data, is_positive)

        # The instance-level SVM of eq. 1 only ranks each bag's instances, so an inexact one serves every C.
        center = self.solve.center
        sample = np.arange(0, len(data.bag), 1 + len(data.bag) * len(center) // MAX_SVM_VALUES)
        centered, instance_labels = data.read_rows(sample) - center, is_positive[data.bag[sample]]
        costs = compute_sample_weights("balanced", instance_labels, instance_labels) / centered.shape[1]
        ((w, _),) = fit_linear_svms(centered, instance_labels[:, None], costs, max_iter=30)
        squared_distances = data.map_rows(lambda x: ((x - center) ** 2).sum(axis=1))
        self.starts = {
            "centroid": self.solve.centroids[is_positive],
            "svm": data.read_rows(data.argmax(data.compute_scores(w))[is_positive]),
            "outlier": data.read_rows(data.argmax(squared_distances)[is_positive]),
        }

    def compute_paths(self, C: float) -> dict[str, Trajectory]:
        """Run the alternation from each initialization."""
        paths = {start: self.run_alternation(start, C) for start in ("centroid", "svm")}
        # With w = 0, the best w0 gives a loss of 2 to each bag of the class with the lower total weight.
        zero_objective = 2 * C * np.bincount(self.is_positive, self.weights).min()
        # A rare witness has little effect on its bag's mean, which both starts use, but may be an outlier.
        if not any(_is_lower(path[-1]["objective"], zero_objective) for path in paths.values()):
            paths["outlier"] = self.run_alternation("outlier", C)
        return paths

    def run_alternation(self, start: str, C: float) -> Trajectory:
        """Alternate the two convex subproblems of section 3 until eq. 2 stops decreasing."""
        data, costs, points = self.data, C * self.weights, self.starts[start]
        path: Trajectory = []
        while True:
            # 1. With the points fixed, w solves a linear ("l1") or quadratic ("l2") program.
            w = self.solve(points, costs)
            # 2. With w fixed, the best point of a convex hull is a vertex: the highest-scoring instance.
            scores = data.compute_scores(w)
            best_rows = data.argmax(scores)

            # 3. Evaluate eq. 2, with the best intercept for these bag scores.
            w0 = find_best_intercept(scores[best_rows], self.y, costs)
            hinge_losses = np.maximum(0, 1 - self.y * (scores[best_rows] + w0))
            objective = float(np.sum(np.abs(w) ** self.power) + costs @ hinge_losses)
            if path and not _is_lower(objective, path[-1]["objective"]):
                return path
            witnesses = (best_rows - data.starts)[self.is_positive][self.witness_order]
            path.append({"objective": objective, "coef": w, "intercept": w0, "witnesses": witnesses})

            previous_points, points = points, data.read_rows(best_rows[self.is_positive])
            if np.array_equal(points, previous_points):
                return path


def find_best_intercept(bag_scores: np.ndarray, y: np.ndarray, costs: np.ndarray) -> float:
    """Return the w0 that minimizes the weighted hinge loss, or the midpoint of an interval of minimizers."""
    # The loss is piecewise linear in w0, and its slope increases by a bag's cost at that bag's breakpoint.
    breakpoints = y - bag_scores
    order = np.argsort(breakpoints)
    slope = np.cumsum(costs[order]) / costs[y > 0].sum() - 1
    zero_slope_interval = np.searchsorted(slope, [-1e-9, 1e-9]).clip(max=len(y) - 1)
    return float(breakpoints[order[zero_slope_interval]].mean())


def _is_lower(objective: float, reference: float) -> bool:
    """Return whether `objective` is below `reference` by more than rounding error."""
    return objective < reference * (1 - 1e-7)


def _select_best_start(paths: dict[str, Trajectory]) -> str:
    """Return the first initialization whose final objective is within rounding error of the lowest."""
    lowest = min(path[-1]["objective"] for path in paths.values())
    return next(start for start, path in paths.items() if not _is_lower(lowest, path[-1]["objective"]))
