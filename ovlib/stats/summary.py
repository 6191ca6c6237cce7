"""Classification metrics of a table of predictions, with confidence intervals.

The table has the columns patient, repeat, fold, label, predicted and score_<class>. Each metric is computed
within a repeat and then averaged. Patients are the independent units: their bags and repeats are resampled
together.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ovlib._utils.labels import stratify_patients
from ovlib.errors import InputError
from ovlib.stats import intervals
from ovlib.stats.intervals import (
    compute_exact_interval,
    compute_kappa,
    compute_nanmean,
    compute_ratio,
)
from ovlib.stats.roc import compute_score_interval

METRICS = ("accuracy", "balanced_accuracy", "auc", "kappa", "f1")
CLASS_METRICS = ("sensitivity", "specificity", "ppv", "npv", "auc")
MIN_BOOTSTRAP_CLASS_SIZE = 10


def summarize_predictions(predictions: pd.DataFrame, classes: Sequence[str], seed: int = 0) -> dict[str, Any]:
    """Compute each of `METRICS` with a 95% confidence interval.

    Parameters
    ----------
    predictions : DataFrame
        Columns patient, label, predicted and, optionally, bag, repeat, fold and score_<class>.
    classes : sequence of str
        The class names.
    seed : int, default=0
        Seed of the bootstrap.

    Returns
    -------
    dict
        ``<metric>`` and ``<metric>_interval`` ([low, high]); NaN if undefined. AUC and F1 are macro averages.

    Notes
    -----
    The intervals come from a bootstrap over patients, stratified by class. They are conditional on the fitted
    models and exclude the variance due to the training set. The bootstrap undercovers if a class has fewer
    than 10 patients or all resamples are equal; the interval is then widened to contain the Clopper-Pearson
    interval. An AUC's always contains `compute_score_interval`, combined over the classes.
    """
    table = PredictionTable(predictions, classes)
    names: list[str | int] = [*METRICS, *table.scores]
    values, resamples = table.estimate_metrics(names), table.resample_metrics(names, seed)
    count, bounds = len(METRICS), table.compute_exact_intervals()
    bounds["auc"] = table.compute_auc_bounds(list(table.scores), values[count:], resamples[count:])
    is_small = table.class_sizes[table.class_sizes > 0].min() < MIN_BOOTSTRAP_CLASS_SIZE
    result: dict[str, Any] = {}
    for name, value, draws in zip(METRICS, values, resamples, strict=False):
        low, high = intervals.compute_percentile_interval(draws)
        if is_small or name == "auc" or high - low < 1e-12:
            low, high = min(low, bounds[name][0]), max(high, bounds[name][1])
        result |= {name: float(value), f"{name}_interval": [float(low), float(high)]}
    return result


def summarize_classes(predictions: pd.DataFrame, classes: Sequence[str], seed: int = 0) -> pd.DataFrame:
    """Compute each class's `CLASS_METRICS` against the rest, with 95% confidence intervals.

    Parameters
    ----------
    predictions, classes, seed
        As in `summarize_predictions`.

    Returns
    -------
    DataFrame
        One row per class: `patients`, and for each metric its value, `<metric>_low` and `<metric>_high`.

    Notes
    -----
    A proportion pools the repeats, and has the Clopper-Pearson interval for the number of patients in its
    denominator. Further repeats or bags of a patient therefore never narrow it.
    """
    table, rows = PredictionTable(predictions, classes), []
    scored = list(table.scores)
    aucs, resamples = table.estimate_metrics(scored), table.resample_metrics(scored, seed)
    for k, size in enumerate(table.class_sizes):
        is_true, is_predicted = table.y_true[:, k] > 0, table.y_pred[:, k] > 0
        denominators = is_true, ~is_true, is_predicted, ~is_predicted
        estimates = [table.estimate_proportion(is_true == is_predicted, mask) for mask in denominators]
        estimates.append((np.nan,) * 3)
        if k in scored and not np.isnan(aucs[index := scored.index(k)]):
            low, high = intervals.compute_percentile_interval(resamples[index])
            bounds = table.compute_auc_bounds([k], aucs[[index]], resamples[[index]])
            estimates[-1] = aucs[index], min(low, bounds[0]), max(high, bounds[1])
        rows.append([size, *(value for estimate in estimates for value in estimate)])
    columns = [name + suffix for name in CLASS_METRICS for suffix in ("", "_low", "_high")]
    return pd.DataFrame(rows, pd.Index(classes, name="class"), ["patients", *columns])


class PredictionTable:
    """The table as arrays, sorted so that results do not depend on its row order."""

    def __init__(self, predictions: pd.DataFrame, classes: Sequence[str]) -> None:
        if missing := [name for name in ("patient", "label", "predicted") if name not in predictions]:
            raise InputError(f"predictions is missing the required columns {missing}")
        if predictions.empty:
            raise InputError("predictions must have at least one row, got 0")
        keys = ["repeat", "fold", "patient", "bag"]
        frame = predictions.assign(**{key: 0 for key in keys if key not in predictions}).sort_values(keys)
        names = pd.Index([str(name) for name in classes])
        self.label, predicted = (names.get_indexer(frame[key].astype(str)) for key in ("label", "predicted"))
        if min(self.label.min(), predicted.min()) < 0:
            raise InputError(f"the columns label and predicted must contain only the classes {list(names)}")
        self.test_keys = frame[[*keys, "label"]].astype(str).to_numpy()
        self.patient = pd.factorize(frame["patient"])[0]
        self.strata = (
            stratify_patients(pd.Series(self.label), pd.Series(self.patient)).sort_index().to_numpy()
        )
        self.class_sizes = np.array([self.count_patients(self.label == k) for k in range(len(names))])
        self.split = frame.groupby(["repeat", "fold"]).ngroup().to_numpy()
        self.repeats = list(frame.groupby("repeat").indices.values())
        self.y_true, self.y_pred = np.eye(len(names))[self.label], np.eye(len(names))[predicted]
        # A class that is absent from a fold's training set has no score in that fold, and ranks last.
        self.scores = {
            k: frame[f"score_{name}"].astype(float).fillna(-np.inf).to_numpy()
            for k, name in enumerate(names)
            if f"score_{name}" in frame
        }

    def draw_weights(self, seed: int) -> Iterator[np.ndarray]:
        """Yield batches of (resamples, rows) bootstrap weights, equal across each patient's rows."""
        return (w[:, self.patient] for w in intervals.draw_bootstrap_weights(self.strata, seed))

    def count_patients(self, mask: np.ndarray) -> int:
        return len(np.unique(self.patient[mask]))

    def estimate_metrics(self, names: Sequence[str | int]) -> np.ndarray:
        return self.compute_metrics(np.ones((1, len(self.label))), names)[:, 0]

    def resample_metrics(self, names: Sequence[str | int], seed: int) -> np.ndarray:
        return np.hstack([self.compute_metrics(w, names) for w in self.draw_weights(seed)])

    def estimate_proportion(self, is_success: np.ndarray, mask: np.ndarray) -> tuple[float, ...]:
        """Return the mean of `is_success` over the rows in `mask`, and its Clopper-Pearson interval."""
        if not mask.any():
            return (np.nan,) * 3
        value = is_success[mask].mean()
        n = max(1.0, np.mean([self.count_patients(rows[mask[rows]]) for rows in self.repeats]))
        return value, *compute_exact_interval(value * n, n)

    def compute_auc_bounds(self, indices: list[int], aucs: np.ndarray, resamples: np.ndarray) -> np.ndarray:
        """Return the interval of the mean AUC of the classes in `indices`, from each one's score interval.

        The distances to the bounds add like correlated errors (MOVER, Zou and Donner 2008), so that a small
        class widens the interval only in proportion to its weight in the mean.
        """
        if not (defined := np.flatnonzero(~np.isnan(aucs))).size:
            return np.full(2, np.nan)
        sizes = [
            (self.class_sizes[indices[i]], self.count_patients(self.label != indices[i])) for i in defined
        ]
        bounds = [compute_score_interval(auc, *size) for auc, size in zip(aucs[defined], sizes, strict=True)]
        distances = np.transpose(bounds) - aucs[defined]
        # A constant AUC has no correlation, and is given the largest.
        correlation = pd.DataFrame(resamples[defined].T).round(12).corr().fillna(1).clip(lower=0).to_numpy()
        margins = np.sqrt(np.einsum("bi,ij,bj->b", distances, correlation, distances)) / len(defined)
        return np.clip(aucs[defined].mean() + margins * [-1, 1], 0, 1)

    def compute_exact_intervals(self) -> dict[str, Any]:
        """Return the Clopper-Pearson interval of each metric but the AUC, for its effective sample size."""
        *values, chance = self.estimate_metrics([*METRICS, "chance"])
        sizes = self.class_sizes[self.class_sizes > 0]
        effective_n = dict.fromkeys(["balanced_accuracy", "f1"], len(sizes) ** 2 / np.sum(1 / sizes))
        effective_n |= {"accuracy": len(self.strata)}
        proportions = dict(zip(METRICS, np.nan_to_num(values).clip(0, 1), strict=True))
        bounds = {name: compute_exact_interval(proportions[name] * n, n) for name, n in effective_n.items()}
        return bounds | {"kappa": compute_kappa(bounds["accuracy"], chance).clip(-1, 1)}

    def compute_metrics(self, w: np.ndarray, names: Sequence[str | int]) -> np.ndarray:
        """Return (metrics, resamples) values for row weights `w`. An integer names a class's AUC."""
        values = [self.score_repeat(rows, w[:, rows], names) for rows in self.repeats]
        return compute_nanmean(values, axis=0).reshape(len(names), len(w))

    def score_repeat(self, rows: np.ndarray, w: np.ndarray, names: Sequence[str | int]) -> list[np.ndarray]:
        y_true, y_pred = self.y_true[rows], self.y_pred[rows]
        true_counts, pred_counts, correct_counts = w @ y_true, w @ y_pred, w @ (y_true * y_pred)
        n = w.sum(axis=1)
        accuracy = compute_ratio(correct_counts.sum(axis=1), n)
        chance = compute_ratio((true_counts * pred_counts).sum(axis=1), n**2)
        values: dict[str | int, np.ndarray] = {
            "accuracy": accuracy,
            "balanced_accuracy": compute_nanmean(compute_ratio(correct_counts, true_counts), axis=1),
            "kappa": compute_kappa(accuracy, chance),
            "chance": chance,
            "f1": compute_nanmean(compute_ratio(2 * correct_counts, true_counts + pred_counts), axis=1),
        }
        if set(names) - values.keys():
            aucs = {k: _compute_weighted_auc(w, y_true[:, k] > 0, s[rows]) for k, s in self.scores.items()}
            values.update(aucs.items())
            values["auc"] = compute_nanmean(np.reshape([*aucs.values()], (-1, len(w))), axis=0)
        return [values[name] for name in names]


def _compute_weighted_auc(w: np.ndarray, is_positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    negatives = np.flatnonzero(~is_positive)[np.argsort(scores[~is_positive])]
    cumulative = np.zeros((len(w), len(negatives) + 1))
    np.cumsum(w[:, negatives], axis=1, out=cumulative[:, 1:])
    start, stop = (scores[negatives].searchsorted(scores[is_positive], side) for side in ("left", "right"))
    concordant = (w[:, is_positive] * (cumulative[:, start] + cumulative[:, stop])).sum(axis=1) / 2
    return compute_ratio(concordant, w[:, is_positive].sum(axis=1) * cumulative[:, -1])
