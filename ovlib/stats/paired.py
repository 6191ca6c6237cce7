"""Paired comparison of methods that were cross-validated on the same splits."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from ovlib.errors import InputError
from ovlib.stats.intervals import TAIL_PROBABILITY, split_into_batches
from ovlib.stats.summary import METRICS, PredictionTable

MAX_JACKKNIFE_GROUPS = 1000


class Effect(NamedTuple):
    """The result of a paired comparison of two methods.

    Attributes
    ----------
    effect : float
        The first method's metric minus the second's.
    low, high : float
        Its 95% confidence interval.
    pvalue : float
        The two-sided p-value.
    """

    effect: float
    low: float
    high: float
    pvalue: float


class Estimate(NamedTuple):
    """A value whose error, over `standard_error`, has a t distribution with `dof` degrees of freedom."""

    value: float
    standard_error: float
    dof: float

    def test_less_than(self, bound: float) -> float:
        """Return the one-sided p-value of the alternative that the true value is less than `bound`."""
        return float(stdtr(self.dof, (self.value - bound) / self.standard_error))

    def to_effect(self) -> Effect:
        """Return the 95% confidence interval, and the two-sided test against zero."""
        margin = float(stdtrit(self.dof, 1 - TAIL_PROBABILITY) * self.standard_error)
        pvalue = float(2 * stdtr(self.dof, -abs(self.value) / self.standard_error))
        return Effect(self.value, self.value - margin, self.value + margin, pvalue)


def estimate_paired_effect(
    predictions_a: pd.DataFrame,
    predictions_b: pd.DataFrame,
    classes: Sequence[str],
    metric: str = "balanced_accuracy",
    seed: int = 0,
) -> Effect:
    """Estimate the difference in a metric between two methods tested on the same patients and splits.

    Parameters
    ----------
    predictions_a, predictions_b : DataFrame
        Tables as in `summarize_predictions`, with identical patients, labels, repeats and folds.
    classes, metric, seed
        As in `estimate_contrast`, which describes the method.

    Returns
    -------
    Effect
        Method a minus method b; all NaN if the metric is undefined.
    """
    return estimate_contrast([predictions_a, predictions_b], [1, -1], classes, metric, seed).to_effect()


def estimate_contrast(
    predictions: Sequence[pd.DataFrame],
    weights: Sequence[float],
    classes: Sequence[str],
    metric: str = "balanced_accuracy",
    seed: int = 0,
) -> Estimate:
    """Estimate a weighted sum of several methods' metrics, such as the mean of four differences.

    Parameters
    ----------
    predictions : sequence of DataFrame
        Tables as in `summarize_predictions`, with identical patients, labels, repeats and folds.
    weights : sequence of float
        One for each table.
    classes : sequence of str
        The class names.
    metric : str, default="balanced_accuracy"
        One of `METRICS`.
    seed : int, default=0
        Beyond 1,000 patients, the jackknife deletes random groups of patients, drawn with this seed.

    Returns
    -------
    Estimate
        All NaN if the metric is undefined.

    Notes
    -----
    A stratified jackknife over patients gives the variance due to the test patients; for an AUC it is
    DeLong's. The same patients also train the models, which adds a variance that no number of repeats
    reduces. It cannot be estimated without bias (Bengio and Grandvalet 2004), and for a weak or
    high-dimensional linear classifier it approaches the first. So the jackknife's variance is doubled. If
    a jackknife over splits exceeds it, as it does when fits are unstable, the excess is added too.
    """
    if metric not in METRICS:
        raise InputError(f"metric must be one of {', '.join(METRICS)}, got {metric!r}")
    first, *others = tables = [PredictionTable(table, classes) for table in predictions]
    if not all(np.array_equal(first.test_keys, table.test_keys) for table in others):
        raise InputError("the predictions must have the same patients, labels and splits")

    def compute_contrast(w: np.ndarray) -> np.ndarray:
        return np.dot(weights, [table.compute_metrics(w, [metric])[0] for table in tables])

    value = float(compute_contrast(np.ones((1, len(first.label))))[0])
    if np.isnan(value):
        return Estimate(np.nan, np.nan, np.nan)
    rng, variances, dofs = np.random.default_rng(seed), [], []
    for stratum, size in zip(*np.unique(first.strata, return_counts=True), strict=True):
        group_count = min(size, max(2, size * MAX_JACKKNIFE_GROUPS // len(first.strata)))
        groups = np.full(len(first.strata), -1)
        groups[first.strata == stratum] = rng.permutation(size) % group_count
        variances.append(2 * _compute_jackknife_variance(compute_contrast, groups[first.patient]))
        dofs.append(max(1, group_count - 1))
    split_variance = _compute_jackknife_variance(compute_contrast, first.split)
    variances.append(max(0, split_variance - sum(variances) / 2))
    dofs.append(max(1, first.split.max()))
    if sum(variances) < 1e-20:  # no patient differs, so use the resolution of the metric: one patient
        variances, dofs = [1 / len(first.strata) ** 2], [sum(dofs[:-1])]
    return _sum_variances(value, np.array(variances), np.array(dofs))


def _compute_jackknife_variance(statistic: Callable[[np.ndarray], np.ndarray], groups: np.ndarray) -> float:
    """Delete each group of rows in turn, and reweight the others. Rows of group -1 keep a weight of 1."""
    if (count := groups.max() + 1) < 2:
        return 0.0
    batches = split_into_batches(np.arange(count), len(groups))
    scale = np.where(groups >= 0, count / (count - 1), 1)
    values = np.concatenate([statistic((groups != deleted[:, None]) * scale) for deleted in batches])
    values = values[~np.isnan(values)]
    return float((len(values) - 1) * values.var()) if len(values) else 0.0


def _sum_variances(value: float, variances: np.ndarray, dofs: np.ndarray) -> Estimate:
    """Return an estimate with Satterthwaite's degrees of freedom."""
    dof = variances.sum() ** 2 / np.sum(variances**2 / dofs)
    return Estimate(value, float(np.sqrt(variances.sum())), float(dof))


def combine_estimates(estimates: Sequence[Estimate]) -> tuple[Estimate, float]:
    """Compute the fixed-effect mean of independent cohorts' estimates.

    Parameters
    ----------
    estimates : sequence of Estimate

    Returns
    -------
    mean : Estimate
        Weighted by inverse variance.
    i_squared : float in [0, 1]
        The heterogeneity: the fraction of the variance between cohorts that exceeds sampling error.
    """
    from statsmodels.stats.meta_analysis import combine_effects  # deferred: it imports scipy.stats

    if len(estimates) == 1:
        return estimates[0], 0.0
    values, errors, dofs = np.array(estimates).T
    with np.errstate(divide="ignore", invalid="ignore"):  # the unused random-effects mean can be undefined
        result = combine_effects(values, errors**2, method_re="dl")
    mean = _sum_variances(float(result.mean_effect_fe), (result.weights_rel_fe * errors) ** 2, dofs)
    return mean, max(0.0, float(result.i2))
