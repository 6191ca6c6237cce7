"""Flagging input that is unlike the training tissue, by the Mahalanobis distance of its roots."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.extmath import randomized_svd

from ovlib.models.bags import Bag

MAX_FIT_FILES = 400
FIT_ROOTS_PER_FILE = 16
SCORE_ROOTS_PER_FILE = 1024
FOLD_COUNT = 5


class NoveltyDetector(BaseEstimator):
    """Score a file by the median distance of its roots from a Gaussian fitted to the training roots.

    A root is described by the mean features of its finest patches. In a flat bag, each patch is a root.
    The features must be on comparable scales.
    The covariance is that of probabilistic PCA: `n_components` directions, and one variance for the rest.
    The median of a file's roots depends on neither its size nor the number of the patient's files.

    Parameters
    ----------
    n_components : int, default=32
    false_alarm_rate : float, default=0.03
        The fraction of held-out training files whose score exceeds 1.

    Attributes
    ----------
    level_ : int
        The finest level that all training bags have.
    gaussian_ : tuple of ndarray
        The mean, the principal directions, the precision along each, and that of the rest.
    threshold_ : float
        The distance that has a score of 1.
    """

    def __init__(self, n_components: int = 32, false_alarm_rate: float = 0.03) -> None:
        self.n_components = n_components
        self.false_alarm_rate = false_alarm_rate

    def fit(self, bags: Sequence[Bag], patients: Sequence[str]) -> Self:
        """Fit on `bags` of two `patients` or more, and cross-validate the threshold."""
        self.level_ = int(min(bag.level.max() for bag in bags))
        files, fold_indices = [], []
        for bag, patient_index in zip(bags, pd.factorize(np.array(patients))[0], strict=True):
            samples = list(self._sample_files(bag, FIT_ROOTS_PER_FILE).values())
            files += (samples := samples[: math.ceil(MAX_FIT_FILES / len(bags))])
            fold_indices += [patient_index % FOLD_COUNT] * len(samples)
        distances = []
        for fold in set(fold_indices):
            gaussian = self._fit_gaussian([x for x, f in zip(files, fold_indices, strict=True) if f != fold])
            distances += [
                _compute_distance(x, gaussian) for x, f in zip(files, fold_indices, strict=True) if f == fold
            ]
        self.gaussian_ = self._fit_gaussian(files)
        self.threshold_ = max(
            1e-12, float(np.quantile(distances, 1 - self.false_alarm_rate, method="higher"))
        )
        return self

    def score_files(self, bag: Bag) -> dict[int, float]:
        """Return the score of each `file` of `bag` that has patches at `level_`."""
        samples = self._sample_files(bag, SCORE_ROOTS_PER_FILE)
        return {file: _compute_distance(x, self.gaussian_) / self.threshold_ for file, x in samples.items()}

    def _sample_files(self, bag: Bag, max_count: int) -> dict[int, np.ndarray]:
        """Return the mean features at `level_` of up to `max_count` evenly spaced roots of each file."""
        is_at_level, root, samples = bag.level == self.level_, bag.root, {}
        for file in np.unique(bag.file[is_at_level]).tolist():
            roots = np.unique(root[is_at_level & (bag.file == file)])
            rows = np.flatnonzero(is_at_level & np.isin(root, roots[:: math.ceil(len(roots) / max_count)]))
            samples[file] = pd.DataFrame(bag.read_rows(rows)).groupby(root[rows]).mean().to_numpy()
        return samples

    def _fit_gaussian(self, files: list[np.ndarray]) -> tuple[np.ndarray, ...]:
        x = np.concatenate(files)
        centered = x - (mean := x.mean(axis=0))
        count = max(1, min(self.n_components, len(x) // 10, x.shape[1] // 2))
        _, singular_values, directions = randomized_svd(centered, count, n_iter=3, random_state=0)
        variances, total = singular_values**2 / len(x), centered.var(axis=0).sum()
        residual = max(
            (total - variances.sum()) / max(1, x.shape[1] - count), 1e-4 * total / x.shape[1], 1e-12
        )
        return (
            mean,
            np.ascontiguousarray(directions),
            1 / np.maximum(variances, residual),
            np.array(1 / residual),
        )


def _compute_distance(x: np.ndarray, gaussian: tuple[np.ndarray, ...]) -> float:
    mean, directions, precisions, residual_precision = gaussian
    centered = (x - mean).astype(float)
    projected = centered @ directions.T
    residual = np.sum((centered - projected @ directions) ** 2, axis=1)
    return float(np.sqrt(np.median(projected**2 @ precisions + residual * residual_precision)))
