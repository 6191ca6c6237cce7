"""The baseline of both papers: a linear SVM on instances that inherit their bag's label."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.optimize import linprog

from ovlib._utils.validation import require_between, require_choice, require_positive
from ovlib.errors import InputError
from ovlib.models.bags import Bag, Instances
from ovlib.models.base import MAX_TOLERANCE
from ovlib.models.labels import check_class_weight, compute_sample_weights
from ovlib.models.linear_svm import fit_linear_svms
from ovlib.models.one_sided import OneSidedClassifier


@dataclass(eq=False, repr=False)
class VotingSVM(OneSidedClassifier):
    """A linear SVM (one-vs-rest) trained on instances, ignoring their grouping into bags.

    Parameters
    ----------
    C : float, default=1.0
        Inverse regularization strength.
    class_weight : "balanced", dict or None, default="balanced"
        "balanced" gives the instances of each class the same total cost.
    aggregate : {"vote", "max"}, default="vote"
        "vote" predicts the most frequent instance class, with ties broken by the mean score; a class's score
        is its fraction of the votes (BenTaieb et al. 2017). "max" uses the maximum instance score, which is
        one-sided (Dundar et al. 2010).
    positive : label, optional
        The positive class; see `OneSidedClassifier`. "vote" is symmetric and does not require it.
    tol : float, default=2e-5
        Training stops when the relative decrease of the objective in a step is less than this.
    penalty : {"l2", "l1"}, default="l2"
        "l2" minimizes |w|^2 / 2 plus the squared hinge loss. "l1" minimizes |w|_1 plus the hinge loss: eq. 1
        of Dundar et al., which differs from `ConvexHullMILSVM` only in ignoring the bags.

    Attributes
    ----------
    coef_ : ndarray of shape (n_scorers, n_features)
        One scorer for two classes, otherwise one per class.
    intercept_ : ndarray of shape (n_scorers,)
    """

    C: float = 1.0
    class_weight: Any = "balanced"
    aggregate: str = "vote"
    positive: Any = None
    tol: float = 2e-5
    penalty: str = "l2"

    def _check_parameters(self, classes: list) -> None:
        require_positive(C=self.C)
        require_choice(("vote", "max"), aggregate=self.aggregate)
        require_choice(("l2", "l1"), penalty=self.penalty)
        require_between(0, MAX_TOLERANCE, tol=self.tol)
        check_class_weight(self.class_weight, classes)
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
        instances = Instances(sorted_bags, np.float32)
        labels = class_indices[instances.bag]
        costs = self.C * compute_sample_weights(self.class_weight, labels, self.classes_[labels])
        # The scorers are solved as one problem, whose rounding depends on their order.
        order = [index for index in self.class_order_ if index in self.positive_indices_]
        if self.penalty == "l1":
            hyperplanes = [_fit_one_norm_svm(instances.features, labels == index, costs) for index in order]
        else:
            hyperplanes = fit_linear_svms(instances.features, labels[:, None] == order, costs, self.tol)
        self._set_planes(hyperplanes[index] for index in np.argsort(order))
        return self

    def _get_default_positive(self, labels: list) -> int:
        return 1 if self.aggregate == "vote" else super()._get_default_positive(labels)

    def _compute_scores(self, bags: list[Bag]) -> np.ndarray:
        if self.aggregate == "max":
            return super()._compute_scores(bags)
        return np.array([self._count_votes(bag) for bag in bags])

    def _compute_patch_evidence(self, bag: Bag, class_index: int) -> tuple[np.ndarray, np.ndarray]:
        if self.aggregate == "max":
            return super()._compute_patch_evidence(bag, class_index)
        scores = self._expand_to_classes(self._compute_instance_scores(bag.features))
        return scores[:, class_index], self._argmax_class(scores) == class_index

    def _count_votes(self, bag: Bag) -> np.ndarray:
        scores = self._expand_to_classes(self._compute_instance_scores(bag.features))
        vote_fraction = np.bincount(self._argmax_class(scores), minlength=scores.shape[1]) / len(scores)
        mean = scores.mean(axis=0)
        return vote_fraction + 1e-7 * mean / (1 + np.abs(mean))  # tie-break, below one vote in five million


def _fit_one_norm_svm(
    features: np.ndarray, is_positive: np.ndarray, costs: np.ndarray
) -> tuple[np.ndarray, float]:
    """Solve the dual, which has two rows per feature and none per instance. Its multipliers are w and w0."""
    y = np.where(is_positive, 1.0, -1.0)
    signed, bounds = y * features.T, np.column_stack([np.zeros(len(y)), costs])
    result = linprog(
        -np.ones(len(y)),
        np.vstack([signed, -signed]),
        np.ones(2 * len(signed)),
        y[None],
        [0],
        bounds,
        options={"presolve": False},
    )
    if not result.success:
        raise InputError(
            f"the linear program of penalty='l1' failed ({result.message}): standardize the features"
        )
    upper, lower = np.split(result.ineqlin.marginals, 2)
    return lower - upper, -float(result.eqlin.marginals[0])
