"""95% confidence intervals: exact for a proportion, and bootstrap for other statistics.

A resample is a row of weights, one per case, so that all resamples are scored by array operations.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from ovlib.errors import InputError

RESAMPLE_COUNT = 1000
TAIL_PROBABILITY = 0.025  # probability outside each bound of an interval
MAX_BATCH_ELEMENTS = 1 << 21


def compute_exact_interval(k: float, n: float) -> tuple[float, float]:
    """Return the Clopper-Pearson 95% confidence interval of a binomial proportion.

    Parameters
    ----------
    k : float in [0, n]
        Number of successes. It may be fractional.
    n : float, at least 1
        Number of trials. It may be fractional (an effective sample size).

    Returns
    -------
    low, high : float
        The bounds of the interval.
    """
    from statsmodels.stats.proportion import proportion_confint  # deferred: it imports scipy.stats

    if n < 1 or not 0 <= k <= n:
        raise InputError(f"n must be at least 1 and k must be in [0, n], got k={k} and n={n}")
    # The bounds are the quantiles at TAIL and at the float 1 - TAIL, whose tail is 2e-17 larger. A single
    # call would change the last bit of the upper bound.
    low, _ = proportion_confint(k, n, alpha=2 * TAIL_PROBABILITY, method="beta")
    _, high = proportion_confint(k, n, alpha=2 * (1 - (1 - TAIL_PROBABILITY)), method="beta")
    return float(low), float(high)


def split_into_batches(items: np.ndarray, item_size: int) -> list[np.ndarray]:
    """Split `items` so that a batch has at most MAX_BATCH_ELEMENTS, at `item_size` elements per item."""
    batch_size = max(1, MAX_BATCH_ELEMENTS // max(1, item_size))
    return [items[start : start + batch_size] for start in range(0, len(items), batch_size)]


def draw_bootstrap_weights(strata: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Yield batches of (resamples, cases) weights of a stratified bootstrap; `strata` has shape (cases,).

    From a stratum of n cases, n - 1 are sampled and rescaled (Rao and Wu 1988). Sampling n would
    underestimate the variance by a factor (n - 1) / n, which matters with four patients per class.
    """
    rng = np.random.default_rng(seed)
    groups = [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]
    for batch in split_into_batches(np.arange(RESAMPLE_COUNT), len(strata)):
        weights = np.empty((len(batch), len(strata)))
        for members in groups:
            n, sample_size = len(members), max(1, len(members) - 1)
            indices = rng.integers(n, size=(len(batch), sample_size)) + n * np.arange(len(batch))[:, None]
            counts = np.bincount(indices.ravel(), minlength=len(batch) * n)
            weights[:, members] = counts.reshape(-1, n) * (n / sample_size)
        yield weights


def compute_percentile_interval(values: np.ndarray) -> list[float]:
    """Return the 2.5th and 97.5th percentiles of `values`, ignoring NaN."""
    values = values[~np.isnan(values)]
    return (
        np.quantile(values, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY]).tolist()
        if len(values)
        else [np.nan, np.nan]
    )


def compute_ratio(numerator: ArrayLike, denominator: ArrayLike) -> np.ndarray:
    """Return `numerator / denominator`, with NaN where the denominator is within 1e-12 of zero."""
    return np.asarray(numerator) / np.where(np.abs(denominator) > 1e-12, denominator, np.nan)


def compute_nanmean(values: ArrayLike, axis: int) -> np.ndarray:
    """Return the mean along `axis`, ignoring NaN. Unlike `np.nanmean`, it does not warn if all are NaN."""
    values = np.asarray(values, dtype=float)
    return compute_ratio(np.nansum(values, axis=axis), (~np.isnan(values)).sum(axis=axis))


def compute_kappa(observed: ArrayLike, expected: ArrayLike) -> np.ndarray:
    """Return (P(a) - P(e)) / (1 - P(e)), eq. 9 of BenTaieb et al. 2017."""
    return compute_ratio(np.subtract(observed, expected), np.subtract(1, expected))
