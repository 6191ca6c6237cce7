"""NRBM, the non-convex regularized bundle method (Do and Artières 2009): line 12 of BenTaieb's Algorithm 1.

It minimizes f(w) = (lam / 2) |w|^2 + R(w), using only values and subgradients of the risk R. A subgradient
a at a point defines a *cutting plane* a.w + b, the linearization of R there. The maximum over a *bundle* of
planes approximates R, and the minimizer of f with that approximation is the next point.

For convex R every plane is a lower bound. Otherwise a plane can exceed R, so planes are kept below R at the
best point so far, by a margin proportional to their *locality measure*, a squared distance from that point.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ovlib._utils.jit import njit

type Risk = Callable[[np.ndarray], tuple[float, np.ndarray]]


class Solution(NamedTuple):
    """The best point, f at that point, and for each iteration: f, the best f so far and the lower bound."""

    w: np.ndarray
    objective: float
    history: np.ndarray


def minimize_nrbm(
    risk: Risk,
    start: np.ndarray,
    lam: float,
    tol: float = 0.01,
    max_iter: int = 300,
    max_planes: int = 50,
    step_size: float = 1.0,
) -> Solution:
    """Minimize f(w) = (lam / 2) |w|^2 + R(w).

    Parameters
    ----------
    risk : callable
        Maps w to R(w) and a subgradient of R at w.
    start : ndarray of shape (n_weights,)
        The initial w.
    lam : float
        Regularization strength.
    tol : float, default=0.01
        Stop when the relative gap between the best f and the approximation's minimum is at most `tol`.
        For non-convex R, that minimum is a lower bound only locally.
    max_iter : int, default=300
    max_planes : int, default=50
        Capacity of the bundle.
    step_size : float in (0, 1], default=1.0
        The next point lies this fraction of the way from the best point to the approximation's minimizer.
        Planes near the best point are more informative (Franc and Sonnenburg 2008).

    Returns
    -------
    Solution
    """
    bundle = _Bundle(len(start), max_planes)
    w = best_w = start
    best_f = best_risk = np.inf
    history = []
    for _ in range(max_iter):
        # 1. Linearize R at w.
        risk_value, a = risk(w)
        b = risk_value - a @ w
        regularizer = lam / 2 * w @ w
        f, locality = regularizer + risk_value, np.sum((w - best_w) ** 2)

        if f < best_f:
            # 2a. Descent step: w is the new best point, and the older planes must be below R there.
            best_w, best_f, best_risk = w, f, risk_value
            bundle.lower_planes(best_w, best_risk, locality, lam)
            bundle.best_index = bundle.add_plane(a, b, locality=0)
        else:
            # 2b. Null step: the plane must be below R at the best point, yet high enough to exclude w.
            max_offset = best_risk - a @ best_w - lam / 2 * locality
            min_offset = best_f - regularizer - a @ w
            if b > max_offset and min_offset <= max_offset:
                b = min_offset
            elif b > max_offset:  # no offset satisfies both conditions, so the slope is replaced
                a = -lam * best_w
                b = best_f - regularizer - a @ w
            bundle.add_plane(a, b, locality)

        # 3. Move toward the minimum of the approximation, and test the gap.
        w, lower_bound = bundle.minimize_approximation(lam, precision=0.01 * tol * best_f)
        w = step_size * w + (1 - step_size) * best_w
        history.append((f, best_f, lower_bound))
        # With a large `lam`, even w = 0 is within `tol` of the minimum, so at least one step is evaluated.
        if len(history) > 1 and best_f - lower_bound <= tol * abs(best_f):
            break
    return Solution(best_w, best_f, np.array(history))


class _Bundle:
    """At most `max_planes` cutting planes a.w + b, with their Gram matrix and dual variables `alpha`."""

    def __init__(self, n_weights: int, max_planes: int) -> None:
        self.a, self.gram = np.empty((max_planes, n_weights)), np.zeros((max_planes, max_planes))
        self.b, self.locality, self.alpha, self.inactive_steps = np.zeros((4, max_planes))
        self.n = self.best_index = 0

    def add_plane(self, a: np.ndarray, b: float, locality: float) -> int:
        """Return the new plane's index. A full bundle evicts its longest-inactive plane, never the best."""
        if self.n < len(self.b):
            index, self.n = self.n, self.n + 1
            self.alpha[index] = self.n == 1
        else:
            eviction_order = np.argsort(-self.inactive_steps, kind="stable")
            index, next_index = eviction_order[eviction_order != self.best_index][:2]
            if self.alpha[index] > 0:  # all planes are active: an aggregate plane preserves their minimum
                alpha = self.alpha
                self._set_plane(next_index, alpha @ self.a, alpha @ self.b, alpha @ self.locality)
                alpha[:] = np.arange(self.n) == next_index
        self._set_plane(index, a, b, locality)
        return index

    def _set_plane(self, index: int, a: np.ndarray, b: Any, locality: Any) -> None:
        self.a[index], self.b[index], self.locality[index], self.inactive_steps[index] = a, b, locality, 0
        self.gram[index, : self.n] = self.gram[: self.n, index] = self.a[: self.n] @ a

    def lower_planes(self, best_w: np.ndarray, best_risk: float, squared_step: float, lam: float) -> None:
        """Reduce the offsets until each plane is below R at `best_w` by (lam / 2) times its locality."""
        n = self.n
        self.locality[:n] += squared_step
        self.b[:n] = np.minimum(self.b[:n], best_risk - self.a[:n] @ best_w - lam / 2 * self.locality[:n])

    def minimize_approximation(self, lam: float, precision: float) -> tuple[np.ndarray, float]:
        """Return the minimizer and minimum of (lam / 2) |w|^2 + max_i (a_i.w + b_i), through its dual."""
        alpha, b = self.alpha[: self.n], self.b[: self.n]
        maximize_on_simplex(self.gram[: self.n, : self.n] / lam, b, alpha, precision)
        self.inactive_steps = np.where(self.alpha > 0, 0, self.inactive_steps + 1)
        w = _combine_rows(alpha / -lam, self.a)
        return w, float(alpha @ b - lam / 2 * w @ w)


@njit(cache=True, nogil=True, fastmath={"contract"})
def _combine_rows(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `weights @ rows`, without reading the rows of inactive planes."""
    total = np.zeros(rows.shape[1])
    for i in np.flatnonzero(weights):
        weight, row = weights[i], rows[i]
        for j in range(len(total)):
            total[j] += weight * row[j]
    return total


@njit(cache=True, nogil=True)
def maximize_on_simplex(q: np.ndarray, b: np.ndarray, alpha: np.ndarray, precision: float) -> None:
    """Maximize alpha.b - alpha.Q.alpha / 2 on the probability simplex in place, two coordinates a step."""
    gradient = b - (q * alpha).sum(axis=1)
    for _ in range(200 * len(b)):
        # Move weight to the coordinate of highest gradient, from the one that gives the largest gain.
        target = gradient.argmax()
        source, gain, step, gap = target, 0.0, 0.0, 0.0
        for i in range(len(b)):
            if alpha[i] > 0:
                difference = gradient[target] - gradient[i]
                curvature = max(q[target, target] + q[i, i] - 2 * q[target, i], 1e-300)
                gap += alpha[i] * difference
                if difference * difference > gain * curvature:
                    source, gain = i, difference * difference / curvature
                    step = min(alpha[i], difference / curvature)
        if gap <= precision:
            break
        alpha[target] += step
        alpha[source] -= step
        for i in range(len(b)):
            gradient[i] -= step * (q[target, i] - q[source, i])
