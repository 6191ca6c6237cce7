"""The primal-dual interior-point method of Mehrotra 1992, for the convex step. A step is linear in the rows.

With slack_i >= 0 as one more row of bag i, each bag's duals sum to its cost. Eliminating the slacks from
Newton's equations centers each bag's rows. A term |w_j| is the slack of two rows: t >= w_j and t >= -w_j.
"""

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs
from scipy.sparse import csr_array


def solve_interior_point(
    rows: np.ndarray, bag: np.ndarray, costs: np.ndarray, l1_costs: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Minimize Phi(w) + costs . slacks subject to rows . (w, w0) + slacks[bag] >= 1 and slacks >= 0.

    Phi(w) is `l1_costs` . |w|, or |w|^2 if that is None. Return (w, w0) and the slacks.
    """
    (row_count, width), bag_count = rows.shape, len(costs)
    curvature = np.append(np.full(width - 1, 2.0 if l1_costs is None else 0.0), 0)
    if l1_costs is not None:
        rows = np.vstack([rows, np.eye(width)[:-1], -np.eye(width)[:-1]])
        bag = np.concatenate([bag, np.tile(bag_count + np.arange(width - 1), 2)])
        costs = np.concatenate([costs, l1_costs])
    rows, bag = np.vstack([rows, np.zeros((bag_count, width))]), np.concatenate([bag, np.arange(bag_count)])
    surplus = np.where(np.arange(len(bag)) < row_count, 1.0, 2.0)  # at w = 0 with slacks of 2
    bag_sum = csr_array((np.ones(len(bag)), (bag, np.arange(len(bag)))))
    plane, dual = np.zeros(width), (costs / np.bincount(bag))[bag]
    for _ in range(100):
        gap = dual @ surplus
        if gap < 1e-10 * dual[:row_count].sum():  # at the optimum, that sum is 1 to 2 times the objective
            break
        weight = dual / surplus
        total = bag_sum @ weight
        means = bag_sum @ (weight[:, None] * rows) / total[:, None]
        centered = rows - means[bag]
        weighted = np.sqrt(weight)[:, None] * centered
        factor, failed = dpotrf(weighted.T @ weighted + np.diag(curvature))
        if failed:  # rounding error prevents further progress
            break
        residual, target = dual @ rows - curvature * plane, np.zeros(len(bag))
        for _ in ("predictor", "corrector"):
            dual_shift = target / surplus - dual
            plane_step = dpotrs(factor, residual + dual_shift @ centered)[0]
            surplus_step = centered @ plane_step + (bag_sum @ dual_shift / total)[bag]
            dual_step = dual_shift - weight * surplus_step
            step_length = 0.99 / max(0.99, (-dual_step / dual).max(), (-surplus_step / surplus).max())
            predicted_gap = (dual + step_length * dual_step) @ (surplus + step_length * surplus_step)
            target = (predicted_gap / gap) ** 3 * gap / len(bag) - dual_step * surplus_step
        plane += step_length * plane_step
        dual += step_length * dual_step
        surplus += step_length * surplus_step
    return plane, surplus[-bag_count:]
