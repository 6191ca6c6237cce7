"""The convex subproblem of the alternation: the best w when each positive bag is fixed at one point.

    minimize    Phi(w) + sum_i cost_i slack_i
    subject to  y_i (w.x + w0) + slack_i >= 1 for each point x of bag i,  slack_i >= 0

A negative bag has one slack for all its instances, few of which are active constraints. So the program uses
constraint generation: it starts with one row per bag, and adds violated instances until there are none.
"""

import numpy as np

from ovlib.models._hull_interior import solve_interior_point
from ovlib.models._hull_simplex import Basis, solve_simplex
from ovlib.models.bags import Instances

MIN_INTERIOR_POINT_BAGS = 150

Solution = tuple[np.ndarray, float, np.ndarray]  # w, w0, slacks


class ConvexStep:
    """Solves a sequence of similar programs. Its warm-start state affects only the running time."""

    def __init__(self, data: Instances, is_positive: np.ndarray) -> None:
        self.data, self.is_positive = data, is_positive
        self.y = np.where(is_positive, 1.0, -1.0)
        self.centroids = np.array(
            [sum(bag.map_blocks(lambda x, _: x.sum(axis=0, dtype=float))) for bag in data.bags]
        )
        self.center = self.centroids.sum(axis=0) / data.sizes.sum()  # w0 absorbs it; it improves conditioning
        self.centroids /= data.sizes[:, None]
        self.row_instances = data.starts  # row i belongs to bag i; generated rows are appended
        self.points = data.read_rows(self.row_instances) - self.center

    def __call__(self, positive_points: np.ndarray, costs: np.ndarray) -> np.ndarray:
        data = self.data
        self.points[np.flatnonzero(self.is_positive)] = positive_points - self.center
        while True:
            w, w0, slacks = self._solve_program(data.bag[self.row_instances], costs)
            violation = data.compute_scores(w) + (1 + w0 - self.center @ w - slacks)[data.bag]
            violation[self.row_instances] = 0
            violated = np.flatnonzero((violation > 1e-8) & ~self.is_positive[data.bag])
            if not len(violated):
                return w
            violated = violated[np.lexsort((-violation[violated], data.bag[violated]))]
            rank = np.arange(len(violated)) - np.searchsorted(data.bag[violated], data.bag[violated])
            most_violated = np.sort(violated[rank < 3])
            self.row_instances = np.concatenate([self.row_instances, most_violated])
            self.points = np.concatenate([self.points, data.read_rows(most_violated) - self.center])

    def _solve_program(self, bag: np.ndarray, costs: np.ndarray) -> Solution:
        """Return the optimum over the rows in `points`, whose bag indices are `bag`."""
        raise NotImplementedError


class OneNormStep(ConvexStep):
    """Phi(w) = |w|_1: a linear program in the positive and negative parts of w and w0, and the slacks."""

    def __init__(self, data: Instances, is_positive: np.ndarray) -> None:
        super().__init__(data, is_positive)
        quarter_range = np.ptp(data.map_rows(lambda x: np.array([x.min(axis=0), x.max(axis=0)])), axis=0) / 4
        self.scale = np.where(quarter_range > 1e-9 * np.abs(self.center), quarter_range, 1)
        self.basis = Basis()
        # With ties (duplicate features, equal costs), the optimum would otherwise depend on the last basis.
        self.perturbation = 1 + 1e-6 * np.random.default_rng(0).random(2 * len(self.scale) + 2 + len(self.y))

    def _solve_program(self, bag: np.ndarray, costs: np.ndarray) -> Solution:
        d, y = len(self.scale), self.y[bag, None]
        signed = y * self.points / self.scale
        cost = np.concatenate([1 / self.scale, 1 / self.scale, [0, 0], costs]) * self.perturbation
        if len(costs) >= max(MIN_INTERIOR_POINT_BAGS, 2 * d):  # the simplex method is cubic in the bag count
            plane, slacks = solve_interior_point(np.hstack([signed, y]), bag, cost[2 * d + 2 :], cost[:d])
            return np.where(np.abs(plane[:-1]) > 1e-8, plane[:-1], 0) / self.scale, plane[-1], slacks
        A = np.hstack([signed, -signed, y, -y, bag[:, None] == np.arange(len(costs))])
        z, self.basis = solve_simplex(A, cost, self.basis, is_candidate=np.arange(len(cost)) >= 2 * d)
        z[z < 1e-11] = 0
        return (z[:d] - z[d : 2 * d]) / self.scale, z[2 * d] - z[2 * d + 1], z[2 * d + 2 :]


class TwoNormStep(ConvexStep):
    """Phi(w) = |w|^2: a quadratic program."""

    def _solve_program(self, bag: np.ndarray, costs: np.ndarray) -> Solution:
        row_basis = np.linalg.qr(self.points.T)[0]  # w lies in it, and wide data has fewer rows than features
        rows = self.y[bag, None] * np.column_stack([self.points @ row_basis, np.ones(len(bag))])
        plane, slacks = solve_interior_point(rows, bag, costs)
        return row_basis @ plane[:-1], plane[-1], slacks
