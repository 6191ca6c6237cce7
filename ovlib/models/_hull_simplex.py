"""A dense simplex method for the 1-norm step: minimize cost.z subject to A z >= 1 and z >= 0.

The alternation solves thousands of small, similar programs. The self-dual parametric method (Vanderbei,
Linear Programming, chapter 7) starts from any basis, feasible or not, so one routine handles new rows, new
witnesses and a new C. Columns enter the tableau in order of reduced cost.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgetrf, dgetri

from ovlib._utils.jit import njit
from ovlib.errors import InputError

TOLERANCE = 1e-9
COLUMNS_PER_ROUND = 70


class Basis(NamedTuple):
    """A vertex: the rows that hold with equality, and equally many columns that may be above zero."""

    rows: np.ndarray = np.empty(0, int)
    columns: np.ndarray = np.empty(0, int)


def solve_simplex(
    A: np.ndarray, cost: np.ndarray, basis: Basis, is_candidate: np.ndarray
) -> tuple[np.ndarray, Basis]:
    """Return the optimum and its basis. The columns marked `is_candidate` must admit a feasible point."""
    m, n = A.shape
    is_candidate = is_candidate.copy()
    for _ in range(100 + n):
        # Each round starts from A itself, so that rounding errors in the tableau do not accumulate.
        inverse = _invert_basis(A[basis.rows][:, basis.columns])
        if len(inverse) < len(basis.rows):
            basis = Basis()
        active, z = A[basis.rows], np.zeros(n)
        z[basis.columns] = inverse.sum(axis=1)
        prices = cost[basis.columns] @ inverse
        surplus, reduced = A @ z - 1, cost - prices @ active
        tolerance, price_tolerance = TOLERANCE * max(1, z.max()), TOLERANCE * prices.max(initial=0)
        surplus[basis.rows], reduced[basis.columns] = 0, 0
        is_feasible = min(z.min(), surplus.min()) >= -tolerance
        if is_feasible and min(reduced.min(), prices.min(initial=0)) >= -price_tolerance:
            return z, basis

        is_candidate[basis.columns] = True
        excluded = np.flatnonzero(~is_candidate)
        is_candidate[excluded[np.argsort(reduced[excluded] / cost[excluded])[:COLUMNS_PER_ROUND]]] = True
        is_nonbasic, is_inactive = is_candidate.copy(), np.ones(m, bool)
        is_nonbasic[basis.columns], is_inactive[basis.rows] = False, False

        # Express the basic variables (z, then the inactive rows' surplus) in terms of the nonbasic ones.
        k, inactive = len(inverse), A[is_inactive]
        tableau = np.zeros((m + 2, k + is_nonbasic.sum() + 2))
        tableau[:k, :k], tableau[:k, k:-2] = inverse, -inverse @ active[:, is_nonbasic]
        tableau[k:m] = inactive[:, basis.columns] @ tableau[:k]
        tableau[k:m, k:-2] += inactive[:, is_nonbasic]
        tableau[:m, -2] = np.concatenate([z[basis.columns], surplus[is_inactive]])
        tableau[-2, :-2] = np.concatenate([prices, reduced[is_nonbasic]])
        basic = np.concatenate([basis.columns, n + np.flatnonzero(is_inactive)])
        nonbasic = np.concatenate([n + basis.rows, np.flatnonzero(is_nonbasic)])
        _run_parametric_pivots(tableau, basic, nonbasic, tolerance / 2, price_tolerance / 2)
        basis = Basis(nonbasic[nonbasic >= n] - n, basic[basic < n])
    raise InputError("the linear program of penalty='l1' did not converge: lower C, or standardize features")


def _invert_basis(matrix: np.ndarray) -> np.ndarray:
    """Return the inverse, or an empty array if a change of witness has made the basis singular."""
    if len(matrix):
        factors, order, _ = dgetrf(matrix)
        if np.abs(factors.diagonal()).min() > 1e-10:
            return dgetri(factors, order)[0]
    return np.empty((0, 0))


@njit(cache=True, nogil=True)
def _run_parametric_pivots(
    tableau: np.ndarray, basic: np.ndarray, nonbasic: np.ndarray, tolerance: float, price_tolerance: float
) -> None:
    """Perturb the values and prices by mu times a shift, so that the basis is optimal, and pivot to mu = 0.

    The last two columns are the values and their shifts. The last two rows are the prices and their shifts.
    """
    m, n = len(basic), len(nonbasic)
    values, value_shift, prices, price_shift = tableau[:m, n], tableau[:m, n + 1], tableau[m], tableau[m + 1]
    # Shifts are proportional to the edge norms, which saves pivots, and irregular, which breaks ties.
    for i in range(m):
        for j in range(n):
            value_shift[i] += tableau[i, j] ** 2
            price_shift[j] += tableau[i, j] ** 2
    for i in range(m):
        value_shift[i] = np.sqrt(1 + value_shift[i]) * (1 + 0.2 * (i * 0.6180339887 % 1))
    for j in range(n):
        price_shift[j] = np.sqrt(1 + price_shift[j]) * (1 + 0.2 * (j * 0.4142135624 % 1))
        price_shift[j] *= price_tolerance / tolerance if price_tolerance else 1.0

    for _ in range(20 * (m + n)):
        row, row_mu = _find_breakpoint(values, value_shift, tolerance)
        column, column_mu = _find_breakpoint(prices[:n], price_shift, price_tolerance)
        if row_mu > column_mu:
            column = _run_ratio_test(prices, price_shift, row_mu, tableau[row, :n], 1.0, price_tolerance)
        elif column >= 0:
            row = _run_ratio_test(values, value_shift, column_mu, tableau[:m, column], -1.0, tolerance)
        if row < 0 or column < 0:
            return
        _pivot_tableau(tableau, row, column)
        basic[row], nonbasic[column] = nonbasic[column], basic[row]


@njit(cache=True, nogil=True)
def _find_breakpoint(values: np.ndarray, shift: np.ndarray, tolerance: float) -> tuple[int, float]:
    """Return the index of `values + mu * shift` that first becomes negative as mu decreases, and that mu."""
    first, mu = -1, 0.0
    for i in range(len(values)):
        if values[i] < -tolerance and shift[i] > 0 and -values[i] > mu * shift[i]:
            first, mu = i, -values[i] / shift[i]
    return first, mu


@njit(cache=True, nogil=True)
def _run_ratio_test(
    values: np.ndarray, shift: np.ndarray, mu: float, rates: np.ndarray, sign: float, tolerance: float
) -> int:
    """Return the index of minimum ratio. `tolerance` resolves near ties in favor of the larger pivot."""
    first, min_ratio = -1, np.inf
    for i in range(len(rates)):
        rate, distance = sign * rates[i], max(values[i] + mu * shift[i], 0.0) + tolerance / 10
        if rate > TOLERANCE and distance < min_ratio * rate:
            first, min_ratio = i, distance / rate
    return first


@njit(cache=True, nogil=True, fastmath={"contract"})
def _pivot_tableau(tableau: np.ndarray, row: int, column: int) -> None:
    """Solve one row for one column's variable, and substitute it in the other rows."""
    solved = tableau[row] / -tableau[row, column]
    solved[column] = 1 / tableau[row, column]
    tableau[row, column] = 1
    for i in range(len(tableau)):
        entries, factor = tableau[i], tableau[i, column]
        if i == row:
            for j in range(len(entries)):
                entries[j] = solved[j]
        elif factor != 0:
            entries[column] = 0
            for j in range(len(entries)):
                entries[j] += factor * solved[j]
