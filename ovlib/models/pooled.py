"""A linear discriminant on the mean features of all patches, with no selection."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from ovlib._utils.parallel import parallel_map
from ovlib._utils.validation import require_positive
from ovlib.models.bags import Bag, is_large
from ovlib.models.base import BagClassifier, center_scores
from ovlib.models.folds import assign_stratified_folds

MAX_EXAMPLES = 32  # per bag; additional roots are averaged into these


class PooledRidge(BagClassifier):
    """Ridge regression of the one-hot class on the mean features of each level. Not in the papers.

    Each root is an example with its bag's label, so features that vary within a patient get low weights. The
    classes have equal total weight, and a bag's weight is the square root of its number of examples. A bag's
    score is the mean of its examples' scores. A constant feature gets a coefficient of zero.

    In `explain`, a patch's score is its deviation from its level's mean in that bag, plus an equal fraction
    of the bag's centered score. The levels' mean patch scores therefore sum to that score.

    Parameters
    ----------
    penalty : float, default=0.003
        Weight of |w|^2 relative to the mean squared error, for standardized examples of norm 1.

    Attributes
    ----------
    levels_ : ndarray of shape (n_levels,)
        The levels in the training bags.
    coef_ : ndarray of shape (n_classes, n_levels * n_features)
    intercept_ : ndarray of shape (n_classes,)
    mean_ : ndarray of shape (n_levels * n_features,)
        The training mean, which is imputed for a level that an example lacks.
    """

    hierarchical = True

    def __init__(self, penalty: float = 0.003) -> None:
        self.penalty = penalty

    def _check_parameters(self, classes: list) -> None:
        require_positive(penalty=self.penalty)

    def fit(self, bags: Iterable[Any], y: Any) -> Self:
        """Fit the ridge regression.

        Parameters
        ----------
        bags : sequence of Bag, or of arrays of shape (n_instances, n_features)
        y : array-like of shape (n_bags,)
            The class of each bag.

        Returns
        -------
        self
        """
        bags, _, class_ranks, _ = self._start_fit(bags, y)
        self.levels_ = np.unique(np.concatenate([bag.level for bag in bags]))
        examples, patch_counts = zip(
            *parallel_map(self._compute_examples, bags, serial=not is_large(bags)), strict=True
        )
        sizes = np.array([len(bag_examples) for bag_examples in examples])
        x, label = np.concatenate(examples), np.repeat(class_ranks, sizes)
        weight = np.repeat(sizes**-0.5, sizes)
        weight /= np.bincount(label, weight)[label] * len(self.classes_)

        # A mean of n equal values has a relative error of up to n epsilons, which must not be standardized.
        scaler = StandardScaler().fit(x)
        relative_error = max(patch_counts) * max(np.finfo(bag.read_rows(slice(1)).dtype).eps for bag in bags)
        scale = np.where(np.sqrt(scaler.var_) > relative_error * np.abs(scaler.mean_), scaler.scale_, np.inf)
        standardized = np.where(np.isnan(x), 0, (x - scaler.mean_) / scale)

        targets = np.eye(len(self.classes_))[label]
        ridge = Ridge(self.penalty * x.shape[1]).fit(standardized, targets, weight)
        # C order, as after loading from a file, so that rounding is identical.
        self.coef_ = np.divide(self._restore_class_order(ridge.coef_), scale, order="C")
        self.mean_ = scaler.mean_
        self.intercept_ = self._restore_class_order(ridge.intercept_) - self.coef_ @ self.mean_
        return self

    def _compute_examples(self, bag: Bag) -> tuple[np.ndarray, int]:
        """Return (examples, levels x features), NaN at a missing level; and the largest count in a mean."""
        group = bag.root
        groups = np.arange(min(int(group.max()) + 1, MAX_EXAMPLES))[:, None, None]
        is_member = (group % MAX_EXAMPLES == groups) & (bag.level == self.levels_[:, None])
        member = is_member.reshape(-1, len(group))
        counts = member.sum(axis=1)
        weights = member / counts[:, None].clip(1)
        means = np.sum(
            bag.map_blocks(lambda x, rows: weights[:, rows].astype(x.dtype) @ x), axis=0, dtype=float
        )
        means[counts == 0] = np.nan
        return means.reshape(len(groups), -1), int(counts.max())

    def _compute_scores(self, bags: list[Bag]) -> np.ndarray:
        fill_value = getattr(self, "mean_", 0)  # model files of format 2 store no mean
        examples = (self._compute_examples(bag)[0] for bag in bags)
        means = [np.where(np.isnan(x), fill_value, x).mean(axis=0) for x in examples]
        return np.array(means) @ self.coef_.T + self.intercept_

    def _compute_patch_evidence(self, bag: Bag, class_index: int) -> tuple[np.ndarray, np.ndarray]:
        weights = self.coef_[class_index].reshape(len(self.levels_), -1)
        bag_score = center_scores(self._compute_scores([bag]))[0, class_index]
        scores, is_present = np.zeros(len(bag.level)), np.isin(self.levels_, bag.level)
        for level, level_weights in zip(self.levels_[is_present], weights[is_present], strict=True):
            terms = bag.features[bag.level == level] @ level_weights
            scores[bag.level == level] = terms - terms.mean() + bag_score / is_present.sum()
        return scores, np.ones(len(scores), bool)


def estimate_pooling_reliability(bags: list[Bag], y: np.ndarray, fold_count: int = 5) -> float:
    """Return the slope of the one-hot class indices `y` on `PooledRidge`'s held-out scores, within [0, 1].

    It is 1 if the scores hold up on new bags, and 0 if they are noise. It is 1 if a class has only one bag.
    """
    if (counts := np.bincount(y)).min() < 2:
        return 1.0
    means = [Bag(m.means, m.levels, np.arange(len(m.levels)) - 1) for m in (bag.moments for bag in bags)]
    fold, scores = assign_stratified_folds(pd.Series(y), fold_count, 0), np.zeros((len(y), len(counts)))
    for index in fold.unique():
        train, test = np.flatnonzero(fold != index), np.flatnonzero(fold == index)
        model = PooledRidge().fit([means[i] for i in train], y[train])
        scores[test] = center_scores(model.class_scores([means[i] for i in test]))
    weighted = scores / counts[y, None]  # the classes weigh equally, as in the fit
    return float(np.clip(weighted[np.arange(len(y)), y].sum() / (np.sum(weighted * scores) or 1), 0, 1))
