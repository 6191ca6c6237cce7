"""Standardization of the features of bags."""

from collections.abc import Iterable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ovlib._utils.jit import njit
from ovlib._utils.validation import require_choice
from ovlib.errors import InputError
from ovlib.models._moments import combine_moments
from ovlib.models.bags import Bag, Rows, argsort_bags, check_bags, is_large
from ovlib.models.streaming import StreamedBag

MIN_STD = 1e-30  # a smaller standard deviation counts as zero, so that its reciprocal fits in float32


class BagScaler(TransformerMixin, BaseEstimator):
    """Standardize each feature over the training patches of each level. Constant features become zero.

    Parameters
    ----------
    flat : bool, default=False
        If False, for the latent SVM, patches are also scaled to a mean squared norm of 1, so that one range
        of C suits any number of features, and a constant feature of 1 is appended as an intercept. If True,
        for models that ignore levels, each level gets separate columns instead: the features of two levels
        come from different dictionaries, and must not share weights.

    Attributes
    ----------
    levels_ : ndarray of shape (n_levels,)
        The levels in the training bags.
    mean_, gain_ : ndarray of shape (n_levels, n_features)
        Each feature's mean, and the reciprocal of its standard deviation (0 for a constant feature).
    """

    def __init__(self, flat: bool = False) -> None:
        self.flat = flat

    def fit(self, bags: Iterable[Any], y: Any = None) -> Self:
        """Compute the mean and standard deviation of each feature at each level.

        Parameters
        ----------
        bags : sequence of Bag, or of arrays of shape (n_instances, n_features)
        y : optional
            Ignored.

        Returns
        -------
        self
        """
        require_choice((False, True), flat=self.flat)
        unsorted_bags = check_bags(bags)
        bags = [unsorted_bags[i] for i in argsort_bags(unsorted_bags)[0]]  # rounding depends on the order
        moments = combine_moments([bag.moments for bag in bags])
        self.levels_, self.mean_ = moments.levels, moments.means
        std = np.sqrt(moments.squared_deviations / moments.counts[:, None])
        # Standardized rounding noise would have the same magnitude as real features.
        is_variable = std > 2e-6 * np.abs(self.mean_) + 1e-9 * np.median(std) + MIN_STD
        self.gain_ = np.divide(1, std, out=np.zeros_like(std), where=is_variable)
        return self

    def transform(self, bags: Iterable[Any]) -> list[Bag]:
        """Standardize bags, and remove the patches of levels that were absent in training.

        Parameters
        ----------
        bags : sequence of Bag, or of arrays of shape (n_instances, n_features)

        Returns
        -------
        list of Bag
            With n_features + 1 float32 features, or n_levels * n_features if `flat`. Large
            bags are not copied: their features are scaled whenever they are read.
        """
        check_is_fitted(self)
        levels, width = self.levels_, self.mean_.shape[1]
        mean, gain = self.mean_.astype("f4"), (self.gain_ / (1 if self.flat else np.sqrt(width))).astype("f4")
        checked, fitted_levels = check_bags(bags, width), self.levels_.tolist()

        flat, stream = bool(self.flat), is_large(checked)

        def scale_rows(bag: Bag, rows: Rows) -> np.ndarray:
            return _scale_features(
                bag.read_rows(rows), levels.searchsorted(bag.level[rows]), mean, gain, flat
            )

        scaled: list[Bag] = []
        for index, bag in enumerate(checked):
            if set(fitted_levels).isdisjoint(bag.level.tolist()):
                raise InputError(f"bag {index} has none of the fitted levels {fitted_levels}")
            bag = bag.select_levels(fitted_levels)
            if stream:
                scaled.append(StreamedBag(bag, mean.size if flat else width + 1, partial(scale_rows, bag)))
            else:
                scaled.append(bag.replace_features(scale_rows(bag, slice(None))))
        return scaled


@njit(cache=True, nogil=True)
def _scale_features(
    features: np.ndarray, level_index: np.ndarray, mean: np.ndarray, gain: np.ndarray, flat: bool
) -> np.ndarray:
    n, width = features.shape
    out = np.zeros((n, mean.size), np.float32) if flat else np.empty((n, width + 1), np.float32)
    for i, level in enumerate(level_index):
        x, level_mean, level_gain, row = features[i], mean[level], gain[level], out[i, flat * level * width :]
        for j in range(width):
            row[j] = (x[j] - level_mean[j]) * level_gain[j]
        if not flat:
            row[width] = 1
    return out
