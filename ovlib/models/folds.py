"""Stratified fold assignment that does not depend on class names."""

from typing import Any

import numpy as np
import pandas as pd


def rank_within_class(labels: pd.Series, seed: Any) -> pd.Series:
    """Rank the patients of each class in a random order, which does not depend on the order of the rows.

    Parameters
    ----------
    labels : Series
        The class of each patient, indexed by patient name.
    seed : int, Generator or None

    Returns
    -------
    Series of int
        Each patient's rank within their class, from 0, with the index of `labels`.
    """
    shuffled = labels.sort_index().sample(frac=1, random_state=np.random.default_rng(seed))
    return shuffled.groupby(shuffled).cumcount().reindex(labels.index)


def count_by_class(labels: pd.Series) -> pd.Series:
    """Return each class's patient count, ordered by its first patient's name, never by the class's name."""
    return labels.value_counts().reindex(labels.sort_index().unique())


def assign_stratified_folds(labels: pd.Series, n_folds: int, seed: Any) -> pd.Series:
    """Return each patient's fold index, assigned round-robin within each class. Rare classes are allowed."""
    counts = count_by_class(labels)
    return (labels.map(counts.cumsum() - counts).astype(int) + rank_within_class(labels, seed)) % n_folds
