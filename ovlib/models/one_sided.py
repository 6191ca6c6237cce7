"""The base class of asymmetric classifiers, for which a bag is positive if any of its instances is."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ovlib._utils.validation import require_choice
from ovlib.errors import InputError
from ovlib.models.bags import Bag
from ovlib.models.base import BagClassifier, TrainingSet


class OneSidedClassifier(BagClassifier):
    """A classifier with one instance scorer for the positive class, or one for each class (one-vs-rest).

    Labels               `positive`   Scorers
    0/1, -1/1, booleans  optional     one, for 1 by default
    two others           required     one
    three or more        invalid      one for each class

    `coef_` (scorers, d) and `intercept_` (scorers,) point toward the positive class, while
    `decision_function` favors `classes_[1]`, as scikit-learn's scorers expect.
    """

    positive: Any
    positive_indices_: list[int]  # for each scorer, its positive class as an index into `classes_`
    coef_: np.ndarray
    intercept_: np.ndarray

    def _check_parameters(self, classes: list) -> None:
        self._get_positive_indices(classes)

    def _start_fit(self, bags: Iterable[Any], y: Any) -> TrainingSet:
        training = super()._start_fit(bags, y)
        self.positive_indices_ = self._get_positive_indices(self.classes_.tolist())
        return training

    def _get_positive_indices(self, labels: list) -> list[int]:
        if self.positive is None:
            return [self._get_default_positive(labels)] if len(labels) == 2 else [*range(len(labels))]
        require_choice(tuple(labels), positive=self.positive)
        if len(labels) > 2:
            raise InputError(
                f"positive={self.positive!r} needs two classes, but y has {len(labels)}. For that class "
                f"against the rest, omit positive and fit on `np.asarray(y) == {self.positive!r}`; "
                "for one scorer per class, omit positive"
            )
        return [labels.index(self.positive)]

    def _get_default_positive(self, labels: list) -> int:
        if labels not in ([0, 1], [-1, 1], ["0", "1"], ["-1", "1"], ["False", "True"]):
            raise InputError(
                f"positive must be one of {labels}, got None (positive= in Python, --positive on the command "
                "line). It is the class that a single region is sufficient to diagnose"
            )
        return 1

    def _set_planes(self, planes: Iterable[tuple[np.ndarray, float]]) -> None:
        weights, intercepts = zip(*planes, strict=True)
        self.coef_, self.intercept_ = np.array(weights, float), np.array(intercepts, float)

    def _compute_instance_scores(self, features: np.ndarray) -> np.ndarray:
        """Return the scores of shape (n_instances, n_scorers)."""
        return features @ self.coef_.T + self.intercept_

    def _pool_scores(self, scores: np.ndarray) -> np.ndarray:
        """Reduce the instance scores of one bag to one score for each scorer."""
        return scores.max(axis=0)

    def _expand_to_classes(self, scores: np.ndarray) -> np.ndarray:
        """Map scorer columns to class columns. A single scorer is negated for the negative class."""
        if len(self.classes_) > 2:
            return scores
        return scores * np.where(np.arange(2) == self.positive_indices_[0], 1, -1)

    def _compute_scores(self, bags: list[Bag]) -> np.ndarray:
        scores = self._expand_to_classes(
            np.array([self._pool_scores(self._compute_instance_scores(bag.features)) for bag in bags])
        )
        return scores / 2 if len(self.classes_) == 2 else scores  # the columns then differ by the bag's score

    def _compute_patch_evidence(self, bag: Bag, class_index: int) -> tuple[np.ndarray, np.ndarray]:
        scores = self._compute_instance_scores(bag.features)
        best = scores[:, class_index if len(self.classes_) > 2 else 0].argmax()
        return self._expand_to_classes(scores)[:, class_index], np.arange(len(scores)) == best
