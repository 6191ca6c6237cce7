"""The linear SVM on instances: an initialization of the convex-hull SVM, and its baseline.

`LinearSVC` solves the same problem, but copies the patches into a sparse matrix of doubles, and its dual
solver shares one random stream among all threads.
"""

import numpy as np
from scipy.optimize import minimize

from ovlib._utils.jit import njit
from ovlib.errors import InputError


def fit_linear_svms(
    features: np.ndarray, is_positive: np.ndarray, costs: np.ndarray, tol: float = 2e-5, max_iter: int = 1000
) -> list[tuple[np.ndarray, float]]:
    """For each column y of `is_positive`, return the w and w0 that minimize, by L-BFGS,

        (|w|^2 + w0^2) / 2 + sum_i cost_i (1 - y_i (w.x_i + w0))_+^2.

    They are solved as one problem, since reading the features dominates the running time.
    """
    x, y = np.ascontiguousarray(features, np.float32), np.where(is_positive, 1.0, -1.0)
    nonzero = x != 0  # a patch is zero outside its own level's columns
    spans = np.column_stack([nonzero.argmax(axis=1), x.shape[1] - nonzero[:, ::-1].argmax(axis=1)])
    shape = (y.shape[1], x.shape[1] + 1)
    gain = 1e6 / costs.sum()  # the solver's tolerance is relative only for objectives above 1

    def compute_objective(planes: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = _compute_squared_hinge(x, spans, y, costs, planes.reshape(shape).astype(np.float32))
        if not np.isfinite(gradient).all():
            raise InputError("the SVM gradient overflows float32: lower C, or standardize the features")
        return gain * (planes @ planes / 2 + loss), gain * (planes + gradient.ravel())

    initial, options = np.zeros(shape).ravel(), {"ftol": tol, "maxiter": max_iter}
    result = minimize(compute_objective, initial, jac=True, method="L-BFGS-B", options=options)
    return [(plane[:-1], float(plane[-1])) for plane in result.x.reshape(shape)]


@njit(cache=True, nogil=True, fastmath=True)
def _compute_squared_hinge(
    features: np.ndarray, spans: np.ndarray, y: np.ndarray, costs: np.ndarray, planes: np.ndarray
) -> tuple[float, np.ndarray]:
    loss, gradient = 0.0, np.zeros_like(planes)
    for i, (start, stop) in enumerate(spans):
        x = features[i, start:stop]
        for k in range(len(planes)):
            w, score = planes[k, start:stop], planes[k, -1]
            for j in range(len(x)):
                score += w[j] * x[j]
            hinge = 1 - y[i, k] * score
            if hinge > 0:
                loss += costs[i] * hinge**2
                slope, row = np.float32(-2 * costs[i] * y[i, k] * hinge), gradient[k, start:stop]
                gradient[k, -1] += slope
                for j in range(len(x)):
                    row[j] += slope * x[j]
    return loss, gradient
