"""Scaling, hyperparameter selection, fitting and calibration, all within the training patients."""

from collections.abc import Iterable
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import ParameterGrid
from sklearn.utils.validation import check_is_fitted

from ovlib._utils.labels import stratify_patients
from ovlib._utils.parallel import parallel_map
from ovlib._utils.validation import require_choice, require_count, require_seed
from ovlib.errors import InputError
from ovlib.models.bags import Bag, is_large
from ovlib.models.base import MAX_TOLERANCE, BagClassifier, center_scores
from ovlib.models.calibration import fit_temperature
from ovlib.models.folds import assign_stratified_folds
from ovlib.models.scaling import BagScaler
from ovlib.stats import compute_auc

CALIBRATION_FOLDS = 3  # if there is no grid
CALIBRATION_PATIENTS = 100  # held-out patients that suffice for one parameter; later folds are skipped


def clone_with_parameters(estimator: BaseEstimator, parameters: dict[str, Any]) -> Any:
    """Return an unfitted copy of `estimator` with `parameters` set. An unknown name is an `InputError`."""
    try:
        return clone(estimator).set_params(**parameters)
    except ValueError as error:
        raise InputError(str(error)) from error


class Tuned(BagClassifier):
    """A `BagScaler` followed by a classifier whose hyperparameters are selected by cross-validation.

    Held-out predictions are pooled before they are scored, which leave-one-out requires and `GridSearchCV`
    cannot do. The criterion is the AUC for two classes, and otherwise the balanced accuracy. Ties go to the
    first candidate, and a candidate whose refitted model gives every patient the same score is skipped.

    Parameters
    ----------
    model : BagClassifier
        The unfitted classifier.
    grid : dict of str to list, optional
        Candidate values of the parameters of `model`. By default, nothing is tuned.
    n_folds : int or None, default=3
        Number of stratified folds. None leaves one patient out.
    random_state : int, default=0
        Seed of the fold assignment.
    calibrate : bool, default=True
        Fit `predict_proba` to the held-out scores. Without a `grid`, that takes up to three more fits.

    Attributes
    ----------
    scaler_ : BagScaler
    model_ : BagClassifier
        The classifier, fitted with `best_params_`.
    best_params_ : dict
    best_score_ : float
        The criterion for `best_params_`, or NaN without a grid.
    trials_ : list of dict
        Each candidate's parameters and `score`.
    score_std_ : float
        Standard deviation of the class scores on the training bags. Scores are divided by it, so that folds
        that selected different hyperparameters can be pooled.
    temperature_ : float
        The divisor of the class scores in `predict_proba`'s softmax. Set only if `calibrate`.
    """

    def __init__(
        self,
        model: BagClassifier,
        grid: dict | None = None,
        n_folds: int | None = 3,
        random_state: int = 0,
        calibrate: bool = True,
    ) -> None:
        self.model = model
        self.grid = grid
        self.n_folds = n_folds
        self.random_state = random_state
        self.calibrate = calibrate

    @property
    def is_calibrated(self) -> bool:
        """False if fitted without `calibrate`, or loaded from a model file of format 1 or 2."""
        return hasattr(self, "temperature_")

    def _check_parameters(self, classes: list) -> None:
        if not isinstance(self.model, BagClassifier):
            raise InputError(f"model must be a BagClassifier, such as ContextLSVM(), got {self.model!r}")
        if self.n_folds is not None:
            require_count(2, n_folds=self.n_folds)
        require_seed(self.random_state)
        require_choice((False, True), calibrate=self.calibrate)
        try:
            candidates = ParameterGrid(self.grid or {})
        except (TypeError, ValueError) as error:
            raise InputError(f"grid must map parameter names to non-empty lists: {error}") from error
        for parameters in candidates:
            clone_with_parameters(self.model, parameters)._check_parameters(classes)

    def fit(self, bags: Iterable[Any], y: Any, groups: Any = None) -> Self:
        """Scale the bags, cross-validate each candidate, and refit the best on all bags.

        Parameters
        ----------
        bags : sequence of Bag, or of arrays of shape (n_instances, n_features)
        y : array-like of shape (n_bags,)
            The class of each bag.
        groups : array-like of shape (n_bags,), optional
            Each bag's patient, whose bags are then held out together. By default, each bag is a patient.

        Returns
        -------
        self
        """
        bags, indices, _, order = self._start_fit(bags, y)
        if groups is not None and np.shape(groups) != order.shape:
            raise InputError(f"groups must have shape {order.shape}, got {np.shape(groups)}")
        patients = np.arange(len(bags)) if groups is None else pd.factorize(np.asarray(groups)[order])[0]
        self.scaler_ = BagScaler(flat=not self.model.hierarchical).fit(bags)
        bags, y = self.scaler_.transform(bags), self.classes_[indices]
        candidates = list(ParameterGrid(self.grid or {}))
        fold = self._assign_folds(indices, patients)
        held_out_scores = self._cross_validate(bags, indices, fold, candidates)[:, fold >= 0]
        ranks = np.argsort(self.class_order_)[indices[fold >= 0]]
        tables = held_out_scores[..., self.class_order_]
        scores = [_compute_selection_score(ranks, table) if self.grid else np.nan for table in tables]
        self.trials_ = [{**trial, "score": score} for trial, score in zip(candidates, scores, strict=True)]
        for best in np.argsort(np.negative(scores), kind="stable"):
            self.best_params_, self.best_score_ = candidates[best], scores[best]
            self.model_ = clone(self.model).set_params(**candidates[best]).fit(bags, y)
            std = float(self._compute_centered_scores(bags).std(axis=0).mean()) if self.grid else 1.0
            if std > 1e-9:
                break
        self.score_std_ = std if std > 1e-9 else 1.0
        self.class_order_ = self.model_.class_order_  # so that `explain` breaks ties as `predict` does
        self.__dict__.pop("temperature_", None)
        if self.calibrate:
            self.temperature_ = fit_temperature(tables[best] / self.score_std_, ranks)
        return self

    def _assign_folds(self, y: np.ndarray, patients: np.ndarray) -> np.ndarray:
        """Return each bag's inner fold, or -1 if it is never held out."""
        strata = stratify_patients(pd.Series(y), pd.Series(patients))
        fold_count = (self.n_folds or len(strata)) if self.grid else CALIBRATION_FOLDS
        fold = assign_stratified_folds(strata, fold_count, self.random_state)[patients].to_numpy(copy=True)
        for label in np.unique(y):  # every training set needs every class
            if np.ptp(fold[y == label]) == 0:
                fold[np.isin(patients, patients[y == label])] = -1
        if not self.grid:
            used_fold_count = CALIBRATION_PATIENTS * fold_count / len(strata) if self.calibrate else 0
            fold[fold >= used_fold_count] = -1
        return fold

    def _cross_validate(
        self, bags: list[Bag], y: np.ndarray, fold: np.ndarray, candidates: list
    ) -> np.ndarray:
        """Return the held-out class scores: (n_candidates, n_bags, n_classes)."""
        scores = np.zeros((len(candidates), len(bags), len(self.classes_)))
        template = clone(self.model)
        if "tol" in template.get_params():  # ranking candidates needs less precision than the final fit
            template.set_params(tol=min(5 * template.tol, MAX_TOLERANCE))
        use_path = hasattr(self.model, "fit_path") and all(set(trial) == {"C"} for trial in candidates)

        def score_fold(task: tuple[Any, list[int]]) -> None:
            is_test, batch = fold == task[0], task[1]
            training = [bags[i] for i in np.flatnonzero(~is_test)], self.classes_[y[~is_test]]
            if use_path:
                models = template.fit_path(*training, [candidates[i]["C"] for i in batch])
            else:
                models = [clone(template).set_params(**candidates[i]).fit(*training) for i in batch]
            for i, model in zip(batch, models, strict=True):
                scores[i, is_test] = model.class_scores([bags[i] for i in np.flatnonzero(is_test)])

        batches = [[*range(len(candidates))]] if use_path else [[i] for i in range(len(candidates))]
        parallel_map(
            score_fold, product(np.unique(fold[fold >= 0]), batches), "Tuning", serial=is_large(bags)
        )
        return scores

    def _compute_centered_scores(self, scaled: list[Bag]) -> np.ndarray:
        scores = self.model_.class_scores(scaled)
        return center_scores(scores) if self.model.hierarchical else scores

    def _compute_scores(self, bags: list[Bag]) -> np.ndarray:
        return self._compute_centered_scores(self.scaler_.transform(bags)) / self.score_std_

    def compute_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Return the calibrated probabilities for the result of `class_scores`: (n_bags, n_classes)."""
        if not self.is_calibrated:
            raise InputError("this model holds no calibration; fit it again, with calibrate=True")
        return super().compute_probabilities(scores / self.temperature_)

    def explain(self, bag: Any, label: Any = None) -> pd.DataFrame:
        """Scale `bag`, and return the table of `BagClassifier.explain` for the fitted model."""
        check_is_fitted(self)
        return self.model_.explain(self.scaler_.transform([bag])[0], label)


def _compute_selection_score(y: np.ndarray, scores: np.ndarray) -> float:
    """Return the AUC for two classes, and otherwise the balanced accuracy."""
    if scores.shape[1] == 2 and 0 < y.sum() < len(y):
        return compute_auc(y, scores[:, 1] - scores[:, 0])
    return float(pd.Series(scores.argmax(axis=1) == y).groupby(y).mean().mean())
