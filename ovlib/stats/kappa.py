"""Chance-corrected agreement. Ratings have one row per case and one column per rater; any may be missing.

Two raters are compared on the cases that both rated. A case with a single rating carries no information
about agreement and is excluded. An undefined kappa, as when all ratings are one category, is NaN.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ovlib.errors import InputError
from ovlib.stats import intervals
from ovlib.stats.intervals import compute_kappa, compute_ratio, split_into_batches

MAX_RATERS = 1000
MAX_CATEGORIES = 200
MIN_INTERVAL_CASES = 10
MAX_PAIR_INTERVAL_RATERS = 100  # the resamples of all pairs are held in memory
WEIGHT_EXPONENTS = {"linear": 1, "quadratic": 2}


@dataclass(frozen=True)
class Agreement:
    """Kappas with 95% bootstrap confidence intervals, which are NaN if there are too few cases.

    Attributes
    ----------
    cases : int
        Number of cases with at least two ratings.
    categories : list of str
        The rating categories, in order.
    raters : DataFrame of shape (n_raters, 4)
        Each rater's mean Cohen's kappa with the others. Columns: kappa, low, high, cases.
    pairwise : DataFrame of shape (n_raters, n_raters)
        Cohen's kappa of each pair of raters. The diagonal is NaN.
    pairs : DataFrame with the columns kappa, low, high and cases
        The same with intervals, indexed by the two raters. It is empty beyond 100 raters.
    overall : DataFrame with the columns kappa, low and high
        Rows: fleiss, conger, mean_cohen and, for ordered categories, weighted_linear and weighted_quadratic.
    notes : tuple of str, default=()
        How the ratings were parsed, and why intervals are omitted.
    """

    cases: int
    categories: list[str]
    raters: pd.DataFrame
    pairwise: pd.DataFrame
    pairs: pd.DataFrame
    overall: pd.DataFrame
    notes: tuple[str, ...] = ()

    @property
    def fleiss(self) -> float:
        """Fleiss's kappa of all raters."""
        return float(self.overall.loc["fleiss", "kappa"])

    def to_dict(self) -> dict[str, Any]:
        """Return the results as a JSON-serializable dict, with None for NaN."""

        def convert_rows(frame: pd.DataFrame) -> dict:
            return frame.astype(object).where(frame.notna(), None).to_dict("index")

        result: dict[str, Any] = {"cases": self.cases, "categories": self.categories}
        for name, row in convert_rows(self.overall).items():
            result |= {name: row["kappa"], f"{name}_interval": [row["low"], row["high"]]}
        result |= {"raters": convert_rows(self.raters), "pairwise": convert_rows(self.pairwise)}
        result["pairs"] = list(convert_rows(self.pairs.reset_index()).values())
        return result | {"notes": self.notes}


def compute_cohen_kappa(
    a: ArrayLike, b: ArrayLike, weights: str | None = None, order: Sequence | None = None
) -> float:
    """Return Cohen's kappa, (P(a) - P(e)) / (1 - P(e)): eq. 9 of BenTaieb et al. 2017.

    Parameters
    ----------
    a, b : array-like of shape (n_cases,)
        Two raters' ratings. None, NaN and "" are missing.
    weights : {"linear", "quadratic"} or None, default=None
        Weighting of disagreements by distance. It requires numeric ratings or `order`.
    order : sequence or None, default=None
        The categories in ascending order.

    Returns
    -------
    float
        Kappa on the cases that both rated, or NaN if it is undefined.
    """
    a, b = np.asarray(a, dtype=object), np.asarray(b, dtype=object)
    if a.ndim != 1 or a.shape != b.shape:
        raise InputError(f"a and b must be 1-D and of equal length, got shapes {a.shape} and {b.shape}")
    return float(_Ratings(np.column_stack([a, b]), order).compute_pairwise(weights).to_numpy()[0, 1])


def agreement(
    ratings: pd.DataFrame, seed: int = 0, order: Sequence | None = None, model: str | None = None
) -> Agreement:
    """Compute table 6 of BenTaieb et al. 2017, with confidence intervals and the kappas of all raters.

    Parameters
    ----------
    ratings : DataFrame of shape (n_cases, n_raters)
        One rating per cell. None, NaN and "" are missing.
    seed : int, default=0
        Seed of the bootstrap over cases.
    order : sequence or None, default=None
        The categories in ascending order. Weighted kappas require it unless the ratings are numeric.
    model : str or None, default=None
        The column of a model's predictions. As in table 6, it is compared with every rater, and is excluded
        from the raters' own means and from the overall kappas.

    Returns
    -------
    Agreement
        Pairwise, per-rater and overall kappas (eq. 9).
    """
    if model is not None:
        everyone, result = (
            agreement(ratings, seed, order),
            agreement(ratings.drop(columns=model), seed, order),
        )
        raters = pd.concat([result.raters, everyone.raters.loc[[model]]])
        return replace(result, raters=raters, pairwise=everyone.pairwise, pairs=everyone.pairs)
    table = _Ratings(ratings, order)
    if not len(table.codes):
        raise InputError("no case has two ratings; expected one row per case and one column per rater")
    weightings = [None] if table.positions is None else [None, *WEIGHT_EXPONENTS]
    names = ["fleiss", "conger", "mean_cohen", *(f"weighted_{name}" for name in weightings[1:])]
    has_pairs = len(table.raters) <= MAX_PAIR_INTERVAL_RATERS
    is_rated = (table.codes >= 0).astype(float)
    shared_counts = np.triu(is_rated.T @ is_rated, 1).astype(int) * has_pairs
    first, second = shared_counts.nonzero()  # in the order of `iterate_cohen_kappas`

    def compute_statistics(w: np.ndarray) -> np.ndarray:
        sums, pair_counts = np.zeros((2, len(weightings), len(w), len(table.raters)))
        pair_kappas = []
        for rater, others, kappas in table.iterate_cohen_kappas(w, weightings):
            pair_kappas += [kappas[0].T] * has_pairs
            for total, terms in ((sums, np.nan_to_num(kappas)), (pair_counts, ~np.isnan(kappas))):
                total[..., rater] += terms.sum(axis=2)
                total[..., others] += terms
        means = compute_ratio(sums.sum(axis=2), pair_counts.sum(axis=2))
        rater_means = compute_ratio(sums[0], pair_counts[0]).T
        return np.vstack([table.compute_fleiss(w), table.compute_conger(w), means, rater_means, *pair_kappas])

    bootstrap_weights = intervals.draw_bootstrap_weights(np.zeros(len(table.codes)), seed)
    resamples = np.hstack([compute_statistics(w) for w in bootstrap_weights])
    bounds = [intervals.compute_percentile_interval(row) for row in resamples]
    rows = np.column_stack([compute_statistics(table.unit_weights), bounds])
    rater_case_counts = (table.codes >= 0).sum(axis=0)
    case_counts = np.r_[
        np.full(len(names), len(table.codes)), rater_case_counts, shared_counts[first, second]
    ]
    kappa, low, high = rows.T
    # With few cases the bias of the resamples can exceed their range, and the interval excludes the estimate.
    is_unreliable = (case_counts < MIN_INTERVAL_CASES) | (kappa < low - 1e-9) | (kappa > high + 1e-9)
    rows[is_unreliable, 1:] = np.nan
    notes = list(table.notes)
    if omitted_count := np.count_nonzero(is_unreliable & ~np.isnan(kappa)):
        notes.append(
            f"Too few cases: {omitted_count} of {len(rows)} intervals are omitted. An interval needs at "
            f"least {MIN_INTERVAL_CASES} cases, and more if it would not contain its estimate."
        )
    columns = ["kappa", "low", "high"]
    overall_rows, rater_rows, pair_rows = np.split(rows, np.cumsum([len(names), len(table.raters)]))
    raters = pd.DataFrame(rater_rows, table.raters, columns).rename_axis("rater")
    pairs = pd.MultiIndex.from_arrays([*np.take(table.raters, [first, second])], names=["first", "second"])
    return Agreement(
        cases=len(table.codes),
        categories=table.categories,
        raters=raters.assign(cases=rater_case_counts),
        pairwise=table.compute_pairwise(),
        pairs=pd.DataFrame(pair_rows, pairs, columns).assign(cases=shared_counts[first, second]),
        overall=pd.DataFrame(overall_rows, names, columns),
        notes=tuple(notes),
    )


class _Ratings:
    """Ratings as integer codes, -1 if missing. `w` denotes (resamples, cases) bootstrap weights."""

    def __init__(self, ratings: pd.DataFrame | np.ndarray, order: Sequence | None = None) -> None:
        self.notes = getattr(ratings, "attrs", {}).get("notes", ())
        ratings = pd.DataFrame(ratings)
        self.raters = [str(name) for name in ratings.columns]
        if not 2 <= len(self.raters) <= MAX_RATERS:
            raise InputError(f"ratings must have 2 to {MAX_RATERS} rater columns, got {len(self.raters)}")
        if len(set(self.raters)) < len(self.raters):
            raise InputError(f"duplicate rater name {max(self.raters, key=self.raters.count)!r} in ratings")
        codes, self.categories, self.positions = _encode_ratings(ratings.to_numpy(dtype=object), order)
        self.codes = codes[(codes >= 0).sum(axis=1) >= 2]
        self.unit_weights = np.ones((1, len(self.codes)))
        self.one_hot = np.eye(len(self.categories) + 1, len(self.categories))  # code -1: the last row, zero
        self.counts = sum(self.one_hot[column] for column in self.codes.T)  # (cases, categories)

    def compute_pairwise(self, weights: str | None = None) -> pd.DataFrame:
        matrix = np.full((len(self.raters),) * 2, np.nan)
        for rater, others, kappas in self.iterate_cohen_kappas(self.unit_weights, [weights]):
            matrix[rater, others] = matrix[others, rater] = kappas[0, 0]
        return pd.DataFrame(matrix, self.raters, self.raters)

    def iterate_cohen_kappas(
        self, w: np.ndarray, weightings: Sequence[str | None]
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield a rater, a batch of later raters, and their kappas as (weightings, resamples, batch)."""
        matrices = [self.build_weight_matrix(weights) for weights in weightings]
        for rater, column in enumerate(self.codes.T):
            codes, weights = self.codes[column >= 0], w[:, column >= 0]
            later_raters = rater + 1 + np.flatnonzero((codes[:, rater + 1 :] >= 0).any(axis=0))
            for others in split_into_batches(later_raters, max(weights.shape) * len(self.categories)):
                b = codes[:, others]
                a = np.where(b >= 0, codes[:, [rater]], -1)
                n = weights @ (b >= 0)
                counts_a, counts_b = (np.tensordot(weights, self.one_hot[x], 1) for x in (a, b))
                kappas = []
                for matrix in matrices:
                    observed = compute_ratio(weights @ np.where(b >= 0, matrix[a, b], 0), n)
                    expected = np.einsum("rjk,rjk->rj", np.tensordot(counts_a, matrix, 1), counts_b)
                    kappas.append(compute_kappa(observed, compute_ratio(expected, n**2)))
                yield rater, others, np.stack(kappas)

    def compute_fleiss(self, w: np.ndarray) -> np.ndarray:
        """Return Fleiss's (1971) kappa, whose P(e) uses the pooled category distribution."""
        proportions = compute_ratio(self.counts, np.sum(self.counts, axis=1, keepdims=True))
        marginals = compute_ratio(w @ proportions, w.sum(axis=1, keepdims=True))
        return compute_kappa(self.compute_observed_agreement(w), (marginals**2).sum(axis=1))

    def compute_conger(self, w: np.ndarray) -> np.ndarray:
        """Return Conger's (1980) kappa, whose P(e) uses each rater's own distribution, as Cohen's does."""
        marginal_sum = np.zeros((len(w), len(self.categories)))
        products, rater_count = np.zeros((2, len(w)))
        for column in self.codes.T:
            rater_counts = w @ self.one_hot[column]
            marginals = np.nan_to_num(compute_ratio(rater_counts, rater_counts.sum(axis=1, keepdims=True)))
            products += (marginals * marginal_sum).sum(axis=1)  # with every earlier rater
            marginal_sum += marginals
            rater_count += rater_counts.any(axis=1)
        expected = compute_ratio(products, rater_count * (rater_count - 1) / 2)
        return compute_kappa(self.compute_observed_agreement(w), expected)

    def compute_observed_agreement(self, w: np.ndarray) -> np.ndarray:
        """Return P(a): the fraction of a case's rater pairs that agree, averaged over cases."""
        n = np.sum(self.counts, axis=1)
        return compute_ratio(
            w @ (np.sum(self.counts * (self.counts - 1), axis=1) / (n * (n - 1))), w.sum(axis=1)
        )

    def build_weight_matrix(self, weights: str | None) -> np.ndarray:
        """Return the agreement weight in [0, 1] of each pair of categories."""
        if weights is None:
            return np.eye(len(self.categories))
        if weights not in WEIGHT_EXPONENTS:
            raise InputError(f"weights must be 'linear', 'quadratic' or None, got {weights!r}")
        if self.positions is None:
            raise InputError(f"weights={weights!r} requires numeric ratings or the `order` of the categories")
        distance = np.abs(np.subtract.outer(self.positions, self.positions))
        return 1 - (distance / (distance.max() or 1)) ** WEIGHT_EXPONENTS[weights]


def _encode_ratings(
    values: np.ndarray, order: Sequence | None
) -> tuple[np.ndarray, list[str], np.ndarray | None]:
    """Return each value's code, the categories, and their ordinal positions (None if nominal)."""
    codes, distinct = pd.factorize(values.ravel())
    texts = [str(value).strip() for value in distinct]
    ordered = [] if order is None else [str(value).strip() for value in order]
    labels = pd.Series([text for text in ordered + texts if text], dtype=object)
    numbers = pd.to_numeric(labels, errors="coerce").astype(float)
    if not len(labels):
        raise InputError(f"there are no ratings: all {values.size} cells are empty")
    is_numeric = bool(np.isfinite(numbers).all())
    if is_numeric:  # so that 1 and 1.0 are one category
        texts, ordered = ([text and f"{float(text):.15g}" for text in part] for part in (texts, ordered))
    observed = sorted(set(texts) - {""}, key=float if is_numeric else str)
    categories = ordered or observed
    if len(categories) > MAX_CATEGORIES:
        raise InputError(
            f"the ratings have {len(categories)} categories and the limit is {MAX_CATEGORIES}; "
            "remove any column of case identifiers or measurements"
        )
    if len(set(categories)) < len(categories) or set(observed) - set(categories):
        raise InputError(f"order must list each of the categories {observed} once, got {categories}")
    codes = np.append(pd.Index(categories).get_indexer(texts), -1)[codes].reshape(values.shape)
    if ordered:
        return codes, categories, np.arange(len(ordered))
    return codes, categories, np.array(observed, dtype=float) if is_numeric else None
