"""The area under the ROC curve (AUC), its standard error, and two paired tests of equal AUCs."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit, ndtr, ndtri, owens_t

from ovlib.errors import InputError
from ovlib.stats.intervals import TAIL_PROBABILITY, compute_exact_interval


class Comparison(NamedTuple):
    """The result of a paired test of two AUCs.

    Attributes
    ----------
    statistic : float
        The z statistic, positive if the first AUC is larger.
    pvalue : float
        The two-sided p-value.
    """

    statistic: float
    pvalue: float


def compute_auc(y: ArrayLike, scores: ArrayLike) -> float:
    """Return the AUC: the probability that a positive case scores above a negative one, with ties as 1/2.

    Parameters
    ----------
    y : array-like of shape (n_cases,)
        Labels, 0/1 or boolean, with at least one case of each class.
    scores : array-like of shape (n_cases,)
        Finite scores, higher for the positive class.

    Returns
    -------
    float in [0, 1]
    """
    return float(_compute_fraction_below(*_split_by_class(y, scores, min_count=1)).mean())


def compute_auc_standard_error(y: ArrayLike, scores: ArrayLike, method: str = "delong") -> float:
    """Return the standard error of the AUC.

    Parameters
    ----------
    y, scores : array-like of shape (n_cases,)
        As in `compute_auc`, with at least two cases of each class.
    method : {"delong", "empirical", "exponential"}, default="delong"
        DeLong et al. 1988, or Hanley and McNeil 1982 with empirical Q1 and Q2 or their approximation for
        exponentially distributed scores.

    Returns
    -------
    float
    """
    positives, negatives = _split_by_class(y, scores)
    v10, v01 = _compute_placements(positives, negatives)
    if method == "delong":
        return float(np.sqrt(_compute_delong_variance(v10, v01)))
    auc, m, n = v10.mean(), len(positives), len(negatives)
    # Q1 = P(two positives both rank above a negative). Q2 = P(a positive ranks above two negatives).
    if method == "exponential":
        q1, q2 = auc / (2 - auc), 2 * auc**2 / (1 + auc)
    elif method == "empirical":  # a three-way tie has weight 1/3 instead of 1/4
        q1 = np.mean(v01**2 + _compute_fraction_tied(negatives, positives) ** 2 / 12)
        q2 = np.mean(v10**2 + _compute_fraction_tied(positives, negatives) ** 2 / 12)
    else:
        raise InputError(f"method must be 'delong', 'empirical' or 'exponential', got {method!r}")
    variance = (auc * (1 - auc) + (m - 1) * (q1 - auc**2) + (n - 1) * (q2 - auc**2)) / (m * n)
    return float(np.sqrt(max(variance, 0)))


def compute_auc_interval(y: ArrayLike, scores: ArrayLike) -> tuple[float, float]:
    """Return DeLong's 95% confidence interval, computed on the logit scale so that it stays in [0, 1].

    Parameters
    ----------
    y, scores : array-like of shape (n_cases,)
        As in `compute_auc`, with at least two cases of each class.

    Returns
    -------
    low, high : float
        An AUC of 0 or 1 has zero variance, and gets the Clopper-Pearson interval for the number of
        disjoint positive-negative pairs.
    """
    auc = compute_auc(y, scores)
    if auc in (0, 1):
        pair_count = min(map(len, _split_by_class(y, scores)))
        return compute_exact_interval(round(auc) * pair_count, pair_count)
    margin = ndtri(1 - TAIL_PROBABILITY) * compute_auc_standard_error(y, scores) / (auc * (1 - auc))
    return float(expit(logit(auc) - margin)), float(expit(logit(auc) + margin))


def compute_score_interval(auc: float, m: int, n: int) -> np.ndarray:
    """Return Newcombe's (2006) 95% interval of an AUC from `m` positive and `n` negative cases.

    It holds the values within 1.96 of their own standard errors of `auc`, by Hanley and McNeil's formula with
    both sizes at their mean. Unlike a bootstrap, it is valid for a few cases and for an AUC of 1.
    """
    theta = np.append(np.linspace(0, 1, 10_001), auc)
    inflation = 1 + ((m + n) / 2 - 1) * ((1 - theta) / (2 - theta) + theta / (1 + theta))
    variance = theta * (1 - theta) * inflation / (m * n)
    accepted = theta[(auc - theta) ** 2 <= ndtri(TAIL_PROBABILITY) ** 2 * variance + 1e-15]
    return np.array([accepted.min(), accepted.max()])


def delong_test(y: ArrayLike, a: ArrayLike, b: ArrayLike) -> Comparison:
    """Test whether two sets of scores for the same cases have equal AUCs (DeLong et al. 1988).

    Parameters
    ----------
    y : array-like of shape (n_cases,)
        Labels, 0/1 or boolean, with at least two cases of each class.
    a, b : array-like of shape (n_cases,)
        The two classifiers' scores.

    Returns
    -------
    Comparison
        The z statistic and the two-sided p-value.
    """
    v10_a, v01_a = _compute_placements(*_split_by_class(y, a))
    v10_b, v01_b = _compute_placements(*_split_by_class(y, b))
    return _run_z_test(v10_a.mean() - v10_b.mean(), _compute_delong_variance(v10_a - v10_b, v01_a - v01_b))


def hanley_mcneil_test(y: ArrayLike, a: ArrayLike, b: ArrayLike, method: str = "empirical") -> Comparison:
    """Test for equal AUCs as Dundar et al. do (Hanley and McNeil 1983).

    The statistic is ``z = (A1 - A2) / sqrt(SE1^2 + SE2^2 - 2 r SE1 SE2)``.

    Parameters
    ----------
    y, a, b : array-like of shape (n_cases,)
        As in `delong_test`.
    method : {"empirical", "exponential", "delong"}, default="empirical"
        Passed to `compute_auc_standard_error`.

    Returns
    -------
    Comparison
        The z statistic and the two-sided p-value.
    """
    aucs = compute_auc(y, a), compute_auc(y, b)
    se_a, se_b = compute_auc_standard_error(y, a, method), compute_auc_standard_error(y, b, method)
    rho = np.mean(list(map(_compute_pearson_r, _split_by_class(y, a), _split_by_class(y, b), strict=True)))
    r = compute_auc_correlation(sum(aucs) / 2, float(rho)) if se_a * se_b > 0 else 0
    return _run_z_test(aucs[0] - aucs[1], se_a**2 + se_b**2 - 2 * r * se_a * se_b)


def compute_auc_correlation(auc: float, rho: float) -> float:
    """Return the correlation r of two AUCs: Hanley and McNeil's 1983 table in closed form.

    Parameters
    ----------
    auc : float in (0, 1)
        Mean of the two AUCs.
    rho : float in [-1, 1]
        Within-class correlation of the two scores, which are assumed to be binormal.

    Returns
    -------
    float
    """

    def compute_covariance(correlation: float) -> float:
        """Return P(two pairs with correlated score differences are both ranked correctly) - auc**2."""
        return auc - 2 * owens_t(ndtri(auc), np.sqrt((1 - correlation) / (1 + correlation))) - auc**2

    return float(compute_covariance(rho / 2) / compute_covariance(1 / 2))


def _split_by_class(y: ArrayLike, scores: ArrayLike, min_count: int = 2) -> tuple[np.ndarray, np.ndarray]:
    y, scores = np.asarray(y), np.asarray(scores, dtype=float)
    if y.ndim != 1 or y.shape != scores.shape:
        raise InputError(f"y and scores must be 1-D and of equal length, got {y.shape} and {scores.shape}")
    if invalid := [label for label in y.tolist() if label not in (0, 1)]:
        raise InputError(f"y must be 0/1 or boolean, got {invalid[0]!r}; pass `y == positive_class`")
    if not np.isfinite(scores).all():
        raise InputError(f"scores must be finite, got {scores[~np.isfinite(scores)][0]}")
    positives, negatives = scores[y == 1], scores[y == 0]
    if min(counts := (len(positives), len(negatives))) < min_count:
        raise InputError(f"y must have at least {min_count} cases per class, got {counts} for labels (1, 0)")
    return positives, negatives


def _compute_fraction_below(scores: np.ndarray, reference: np.ndarray, tie_weight: float = 0.5) -> np.ndarray:
    """Return, for each score, the fraction of `reference` below it, with ties weighted by `tie_weight`."""
    reference = np.sort(reference)
    below, not_above = reference.searchsorted(scores, "left"), reference.searchsorted(scores, "right")
    return (below + tie_weight * (not_above - below)) / len(reference)


def _compute_fraction_tied(scores: np.ndarray, reference: np.ndarray) -> np.ndarray:
    return _compute_fraction_below(scores, reference, 1) - _compute_fraction_below(scores, reference, 0)


def _compute_placements(positives: np.ndarray, negatives: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return DeLong's V10 and V01: each positive's and negative's fraction of correctly ranked pairs."""
    return _compute_fraction_below(positives, negatives), 1 - _compute_fraction_below(negatives, positives)


def _compute_delong_variance(v10: np.ndarray, v01: np.ndarray) -> float:
    return sum(values.var(ddof=1) / len(values) for values in (v10, v01))


def _compute_pearson_r(a: np.ndarray, b: np.ndarray) -> float:
    return np.corrcoef(a, b)[0, 1] if np.ptp(a) > 0 and np.ptp(b) > 0 else 0.0


def _run_z_test(difference: float, variance: float) -> Comparison:
    if abs(difference) < 1e-14:
        return Comparison(0.0, 1.0)
    z = difference / np.sqrt(variance) if variance > 0 else np.copysign(np.inf, difference)
    return Comparison(float(z), float(2 * ndtr(-abs(z))))
