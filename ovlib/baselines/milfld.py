"""Fisher's linear discriminant for bags."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ovlib._utils.validation import require_positive
from ovlib.errors import InputError
from ovlib.models.bags import Instances
from ovlib.models.one_sided import OneSidedClassifier

MAX_ITERATIONS = 100
MAX_VARIANCE_INFLATION = 1e13  # above this, a float64 inverse has fewer than three correct digits


@dataclass(eq=False, repr=False)
class MILFLD(OneSidedClassifier):
    """A reconstruction of the convex-hull Fisher discriminant of Fung, Dundar, Krishnapuram and Rao 2006.

        minimize  ridge |w|^2 + mean over positive bags of (w.(X lambda) + w0 - 1)^2
                              + mean over negative instances of (w.x + w0 + 1)^2

    Each positive bag X (instances, d) is represented by one point X lambda of its convex hull. With the
    points fixed, w is Fisher's direction, (S+ + S- + ridge I)^-1 (mean+ - mean-). With w fixed, each point
    moves to where its score is nearest to 1. A bag's score is its maximum instance score, and the
    threshold is the midpoint of the two classes' mean bag scores.

    Parameters
    ----------
    ridge : float, default=0.1
        Weight of the L2 penalty.
    positive : label, optional
        The positive class; see `OneSidedClassifier`.

    Attributes
    ----------
    coef_ : ndarray of shape (n_scorers, n_features)
    intercept_ : ndarray of shape (n_scorers,)
    objectives_ : list of list of float
        For each scorer, the objective at each iteration.
    """

    ridge: float = 0.1
    positive: Any = None

    def _check_parameters(self, classes: list) -> None:
        require_positive(ridge=self.ridge)
        super()._check_parameters(classes)

    def fit(self, bags: Iterable[Any], y: Any) -> Self:
        """Fit the classifier, and return it.

        Parameters
        ----------
        bags : iterable of Bag or of array-like of shape (n_instances, n_features)
        y : array-like of shape (n_bags,)
            The class of each bag.
        """
        sorted_bags, class_indices, *_ = self._start_fit(bags, y)
        instances, hyperplanes, self.objectives_ = Instances(sorted_bags), [], []
        for index in self.positive_indices_:
            is_positive = class_indices == index
            positives = Instances([sorted_bags[row] for row in np.flatnonzero(is_positive)])
            negatives = instances.features[~is_positive[instances.bag]]
            w, objectives = _fit_direction(positives, negatives, self.ridge)
            scores = instances.max(instances.features @ w)
            hyperplanes.append((w, -(scores[is_positive].mean() + scores[~is_positive].mean()) / 2))
            self.objectives_.append(objectives)
        self._set_planes(hyperplanes)
        return self


def _invert_covariance(covariance: np.ndarray, ridge: float) -> np.ndarray:
    with suppress(np.linalg.LinAlgError):
        inverse = np.linalg.inv(covariance)
        if np.abs(covariance.diagonal() * inverse.diagonal()).max() < MAX_VARIANCE_INFLATION:
            return inverse
    raise InputError(f"the covariance is singular with {ridge=}; increase ridge or standardize the features")


def _fit_direction(
    positives: Instances, negatives: np.ndarray, ridge: float
) -> tuple[np.ndarray, list[float]]:
    """Minimize over w and the hull points alternately. Return w and the objective at each iteration."""
    # The negatives are fixed. With the origin at their mean and a last feature of 1, their term of the
    # objective, ridge included, is v'Mv + 2 w0 + 1 for v = (w, w0), and M is inverted once.
    center = negatives.mean(axis=0)
    negatives = negatives - center
    M = np.eye(len(center) + 1)
    M[:-1, :-1] = negatives.T @ negatives / len(negatives) + ridge * M[:-1, :-1]
    inverse = _invert_covariance(M, ridge)
    x = np.column_stack([positives.features - center, np.ones(len(positives.bag))])
    points = positives.sum(x) / positives.sizes[:, None]
    n = len(points)
    objectives: list[float] = []
    for _ in range(MAX_ITERATIONS):
        transformed = points @ inverse
        v = np.linalg.solve(transformed @ points.T + n * np.eye(n), np.full(n, 2.0)) @ transformed
        v[-1] -= 1
        scores = points @ v
        objectives.append(float(v @ M @ v + 2 * v[-1] + 1 + np.mean((scores - 1) ** 2)))
        if len(objectives) > 1 and objectives[-1] > objectives[-2] * (1 - 1e-4):
            break
        # The optimal point of a hull is not unique. Take the one on the segment to the extreme instance.
        extreme = x[positives.argmax(x @ v * np.sign(1 - scores)[positives.bag])]
        score_range = extreme @ v - scores
        step = np.divide(1 - scores, score_range, out=np.zeros(n), where=score_range != 0).clip(0, 1)
        points += step[:, None] * (extreme - points)
    return v[:-1], objectives
