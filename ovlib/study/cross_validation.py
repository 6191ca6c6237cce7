"""Cross-validation by patient: the evaluation protocol of both papers.

For each split, a new copy of the model is fitted on the training patients' bags and then predicts the
test patients. Everything that is learned (dictionaries, scaling, hyperparameters and weights) comes from
the training patients alone; otherwise information leaks from the test set and inflates the metrics.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from ovlib import stats
from ovlib._utils import cache
from ovlib._utils.parallel import show_progress
from ovlib.models import Bag, Tuned
from ovlib.study.estimators import Classifier, predict_with_scores
from ovlib.study.splits import Split, check_disjoint

type BagLoader = Callable[[Split], Mapping[str, Bag]]


@dataclass(frozen=True)
class Evaluation:
    """The result of cross-validation.

    Attributes
    ----------
    predictions : DataFrame
        One row per test patient and split: `patient`, `repeat`, `fold`, `condition` (if the splits set
        it), `label`, `predicted`, and `score_<class>` for each class (if the model gives scores). A
        calibrated model adds `probability_<class>`. If bags are files, each has a row and a name in `bag`.
    fits : DataFrame
        One row per split: `repeat`, `fold`, `condition`, the tuned hyperparameters, their `inner_score`
        on the training patients, the `seconds` that fitting took, and `train_accuracy`.
    classes : tuple of str
        The class names in display order.
    """

    predictions: pd.DataFrame
    fits: pd.DataFrame
    classes: tuple[str, ...]

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """Accuracy, balanced accuracy, AUC, kappa and F1, each with a 95% confidence interval."""
        return stats.summarize_predictions(self.predictions, self.classes)


def cross_validate(
    model: Classifier,
    load_bags: BagLoader,
    labels: pd.Series,
    splits: Sequence[Split],
    classes: Sequence[str] | None = None,
    get_cache_path: Callable[[Split], Path] | None = None,
    groups: pd.Series | None = None,
) -> Evaluation:
    """Fit `model` on each split's training patients, and predict its test patients.

    Parameters
    ----------
    model : classifier
        Has `fit(bags, y)` and `predict(bags)`. Each split fits its own copy.
    load_bags : callable
        Maps a split to its bags by patient. It takes the split because learned features, such as a
        K-means dictionary, must be fitted on that split's training patients.
    labels : Series of str
        Each patient's class, indexed by patient. Training bags are passed in the order of this index.
    splits : sequence of Split
    classes : sequence of str, default=None
        The order of the score columns. None sorts the labels.
    get_cache_path : callable, default=None
        Maps a split to the cache entry of its result. None disables caching.
    groups : Series of str, default=None
        Each bag's patient, if `labels` and `splits` name bags that are not whole patients.

    Returns
    -------
    Evaluation
    """
    check_disjoint(splits, groups)
    classes = tuple(classes or sorted(set(labels)))
    tables, fits = [], []
    for split in show_progress(splits, "Cross-validating"):
        compute = partial(_evaluate_split, model, load_bags, labels, split, groups)
        outputs, fit = cache.get_or_compute(get_cache_path(split), compute) if get_cache_path else compute()
        y_true = labels[split.test].to_numpy()
        names = (
            {"patient": split.test}
            if groups is None
            else {"patient": [*groups[split.test]], "bag": split.test}
        )
        tables.append(pd.DataFrame({**names, **split.identifiers, "label": y_true, **outputs}))
        fits.append(split.identifiers | fit)
    return Evaluation(_concatenate_predictions(tables, classes), pd.DataFrame(fits), classes)


def _evaluate_split(
    model: Classifier, load_bags: BagLoader, labels: pd.Series, split: Split, groups: pd.Series | None
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return one split's columns of `Evaluation.predictions` and its row of `Evaluation.fits`."""
    bags = load_bags(split)
    y_train = labels[split.train]

    start_time = perf_counter()
    fitted = fit_classifier(model, bags, labels, split.train, groups)
    fit_seconds = perf_counter() - start_time

    outputs = predict_with_scores(fitted, [bags[name] for name in split.test], sorted(set(y_train)))
    fit = {
        **getattr(fitted, "best_params_", {}),
        "inner_score": getattr(fitted, "best_score_", np.nan),
        "seconds": fit_seconds,
        "train_accuracy": np.mean(fitted.predict([bags[name] for name in split.train]) == y_train),
    }
    return outputs, fit


def fit_classifier(
    model: Classifier,
    bags: Mapping[str, Bag],
    labels: pd.Series,
    train: Sequence[str],
    groups: pd.Series | None,
) -> Any:
    """Return a copy of `model` fitted on the patients in `train`, taken in the order of `labels`."""
    train = sorted(train, key=labels.index.get_loc)
    fitted = clone(model, safe=False)  # a deep copy if `model` is not a scikit-learn estimator
    options = (
        {"groups": groups[train].to_numpy(str)} if groups is not None and isinstance(model, Tuned) else {}
    )
    fitted.fit([bags[name] for name in train], labels[train].to_numpy(str), **options)
    return fitted


def _concatenate_predictions(tables: list[pd.DataFrame], classes: Sequence[str]) -> pd.DataFrame:
    """Stack the splits' tables. A class that is absent from a split's training set has NaN scores there."""
    predictions = pd.concat(tables, ignore_index=True)
    prefixes = tuple(p for p in ("score_", "probability_") if predictions.columns.str.startswith(p).any())
    columns = [name for name in predictions if not name.startswith(prefixes)]
    return predictions.reindex(columns=columns + [prefix + name for prefix in prefixes for name in classes])
