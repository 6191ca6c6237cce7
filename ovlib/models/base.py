"""The base class of bag classifiers."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from ovlib._utils.labels import encode_labels
from ovlib.errors import InputError
from ovlib.models.bags import BOX_COLUMNS, Bag, argsort_bags, check_bags
from ovlib.models.explanations import compute_path_scores

MAX_TOLERANCE = 0.5  # of a solver's relative `tol`; near 1, it would stop at its initial weights


def center_scores(scores: np.ndarray) -> np.ndarray:
    """Subtract each row's mean, since all class scores of a latent SVM increase with the bag's size."""
    return scores - scores.mean(axis=1, keepdims=True)


class TrainingSet(NamedTuple):
    """The training bags in content order, and three indices for each."""

    bags: list[Bag]
    class_indices: np.ndarray  # into `classes_`
    class_ranks: np.ndarray  # into `class_order_`: the labels to use where arithmetic depends on class order
    input_indices: np.ndarray  # into the arguments of `fit`


class BagClassifier(ClassifierMixin, BaseEstimator):
    """Base class of scikit-learn classifiers whose samples are bags.

    A subclass implements `fit`, `_compute_scores` and `_compute_patch_evidence`. Training bags are sorted by
    content, so predictions depend neither on their order nor on the names of the classes.

    Attributes
    ----------
    hierarchical : bool, default=False
        True if the model has weights for each level and uses `Bag.parent`.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    class_order_ : ndarray of shape (n_classes,)
        Indices into `classes_`, by first appearance among the sorted training bags.
    n_features_in_ : int
        Number of features of an instance.
    """

    hierarchical = False
    classes_: np.ndarray
    class_order_: np.ndarray
    n_features_in_: int

    def _compute_scores(self, bags: list[Bag]) -> np.ndarray:
        """Return the class scores of validated bags: (n_bags, n_classes)."""
        raise NotImplementedError

    def _compute_patch_evidence(self, bag: Bag, class_index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each patch's score for one class, and whether it contributes to the bag's score."""
        raise NotImplementedError

    def _check_parameters(self, classes: list) -> None:
        """Raise `InputError` unless the constructor's parameters are valid for these sorted classes."""

    def _start_fit(self, bags: Iterable[Any], y: Any) -> TrainingSet:
        """Validate the training data and the parameters, and only then set the shared fitted attributes."""
        checked = check_bags(bags)
        classes, indices = encode_labels(y, len(checked))
        if len(classes) < 2:
            raise InputError(f"y must contain two classes or more, got only {classes.tolist()[0]!r}")
        self._check_parameters(classes.tolist())
        order, self.class_order_ = argsort_bags(checked, indices)
        self.classes_, self.n_features_in_ = classes, checked[0].n_features
        ranks = np.argsort(self.class_order_)[indices]
        return TrainingSet([checked[i] for i in order], indices[order], ranks[order], order)

    def class_scores(self, bags: Iterable[Any]) -> np.ndarray:
        """Score each bag for each class.

        Parameters
        ----------
        bags : sequence of Bag, or of arrays of shape (n_instances, n_features)

        Returns
        -------
        ndarray of shape (n_bags, n_classes)
            One column for each of `classes_`, even if there are only two.
        """
        check_is_fitted(self)
        return self._compute_scores(check_bags(bags, self.n_features_in_))

    def decision_function(self, bags: Iterable[Any]) -> np.ndarray:
        """Score each bag, with scikit-learn's convention for two classes.

        Parameters
        ----------
        bags : sequence of Bag, or of arrays of shape (n_instances, n_features)

        Returns
        -------
        ndarray of shape (n_bags, n_classes), or (n_bags,) for two classes
            For two classes, positive values favor `classes_[1]`.
        """
        scores = self.class_scores(bags)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, bags: Iterable[Any]) -> np.ndarray:
        """Predict the class with the highest score (eq. 3 of BenTaieb et al. 2017).

        Parameters
        ----------
        bags : sequence of Bag, or of arrays of shape (n_instances, n_features)

        Returns
        -------
        ndarray of shape (n_bags,)
        """
        return self.select_classes(self.class_scores(bags))

    def predict_proba(self, bags: Iterable[Any]) -> np.ndarray:
        """Return `compute_probabilities` of each bag's class scores.

        Parameters
        ----------
        bags : sequence of Bag, or of arrays of shape (n_instances, n_features)

        Returns
        -------
        ndarray of shape (n_bags, n_classes)
        """
        return self.compute_probabilities(self.class_scores(bags))

    def compute_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Return the softmax of `scores` (n_bags, n_classes). Only `Tuned` calibrates it."""
        return softmax(scores, axis=1)

    def select_classes(self, scores: np.ndarray) -> np.ndarray:
        """Convert class scores to labels. Ties go to the class that is first in `class_order_`.

        Parameters
        ----------
        scores : array-like of shape (n_bags, n_classes)
            The result of `class_scores`.

        Returns
        -------
        ndarray of shape (n_bags,)
        """
        check_is_fitted(self)
        return self.classes_[self._argmax_class(np.asarray(scores))]

    def _argmax_class(self, scores: np.ndarray) -> np.ndarray:
        """Ties go to the first class in `class_order_`, which model files of formats 1 and 2 do not store."""
        order = getattr(self, "class_order_", np.arange(len(self.classes_)))
        return order[scores[..., order].argmax(axis=-1)]

    def _restore_class_order(self, rows: np.ndarray) -> np.ndarray:
        """Permute one row per class from the order of `class_order_` to that of `classes_`."""
        return rows[np.argsort(self.class_order_)]

    def explain(self, bag: Any, label: Any = None) -> pd.DataFrame:
        """Tabulate each patch's contribution to the score of one class.

        Parameters
        ----------
        bag : Bag, or array of shape (n_instances, n_features)
        label : optional
            One of `classes_`. By default, the predicted class.

        Returns
        -------
        DataFrame
            One row for each patch: `file`, `level`, `parent`, `x`, `y`, `width`, `height`, `score`,
            `selected` (true if the patch contributes to the bag's score) and `heat`, which maps show.
        """
        check_is_fitted(self)
        label = self.predict([bag])[0] if label is None else label
        if label not in self.classes_.tolist():
            raise InputError(f"label {label!r} is not one of the classes {self.classes_.tolist()}")
        (bag,) = check_bags([bag], self.n_features_in_)
        score, selected = self._compute_patch_evidence(bag, self.classes_.tolist().index(label))
        table = pd.DataFrame({"file": bag.file, "level": bag.level, "parent": bag.parent})
        table[BOX_COLUMNS] = bag.box
        return table.assign(score=score, selected=selected, heat=self._compute_heat(bag, score))

    def _compute_heat(self, bag: Bag, score: np.ndarray) -> np.ndarray:
        """Return the quantity by which the model ranks leaves. It must be comparable between bags."""
        return compute_path_scores(score, bag.parent) if self.hierarchical else score
