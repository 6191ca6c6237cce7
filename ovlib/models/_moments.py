"""The mean and variance of features at each level, accumulated in one pass."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ovlib._utils.jit import njit


class Moments(NamedTuple):
    """One row per level, and the largest absolute feature, which is NaN if a feature is not finite."""

    levels: np.ndarray
    counts: np.ndarray
    means: np.ndarray
    squared_deviations: np.ndarray  # summed over the level's patches
    magnitude: float


def compute_moments(features: np.ndarray, level: np.ndarray) -> Moments:
    levels, first_rows, indices, counts = np.unique_all(level)
    origins = features[first_rows].astype(float)  # near the data, so that the squares lose no precision
    sums, squares = _sum_deviations(features, indices, origins)
    with np.errstate(invalid="ignore", over="ignore"):  # the caller reports `magnitude`
        shifts = sums / counts[:, None]
        deviations = np.maximum(squares - sums * shifts, 0)
        return Moments(levels, counts, origins + shifts, deviations, compute_magnitude(features))


def compute_magnitude(features: np.ndarray) -> float:
    return max(-float(features.min()), float(features.max()))


@np.errstate(invalid="ignore", over="ignore")
def combine_moments(parts: Sequence[Moments]) -> Moments:
    """Return the moments of the union of disjoint sets of patches (Chan, Golub and LeVeque 1979)."""
    if len(parts) == 1:
        return parts[0]
    *columns, magnitudes = zip(*parts, strict=True)
    level, counts, means, deviations = map(np.concatenate, columns)
    levels, indices = np.unique_inverse(level)
    member = level == levels[:, None]
    total_counts = member @ counts
    total_means = (member * counts) @ means / total_counts[:, None]
    deviations = member @ (deviations + counts[:, None] * (means - total_means[indices]) ** 2)
    return Moments(levels, total_counts, total_means, deviations, float(np.max(magnitudes)))


@njit(cache=True, nogil=True)
def _sum_deviations(features: np.ndarray, indices: np.ndarray, origins: np.ndarray) -> tuple:
    sums, squares = np.zeros(origins.shape), np.zeros(origins.shape)
    for i, index in enumerate(indices):
        x, origin, row_sums, row_squares = features[i], origins[index], sums[index], squares[index]
        for j in range(len(x)):
            deviation = x[j] - origin[j]
            row_sums[j] += deviation
            row_squares[j] += deviation * deviation
    return sums, squares
