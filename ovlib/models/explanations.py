"""Computations on patch scores and on the tables of `BagClassifier.explain`."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

HEAT_QUANTILES = (0.01, 0.999)  # a lesion may be a small fraction of the patches


def compute_path_scores(score: np.ndarray, parent: np.ndarray) -> np.ndarray:
    """Return each patch's score plus its ancestors' scores: the score of selecting that patch alone."""
    total, ancestor = np.array(score, float), parent
    while (has_ancestor := ancestor >= 0).any():
        total += np.where(has_ancestor, score[ancestor], 0)
        ancestor = np.where(has_ancestor, parent[ancestor], -1)
    return total


def select_leaves(patches: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `explain` that have no children."""
    return patches[~patches.index.isin(patches["parent"])]


def compute_heat_limits(explanations: Iterable[pd.DataFrame]) -> list[float]:
    """Return the ends of a color scale for all of a model's maps.

    Parameters
    ----------
    explanations : iterable of DataFrame
        The `explain` tables of training bags.

    Returns
    -------
    list of two float
        The 1st and the 99.9th percentile of their leaves' heat.
    """
    heat = np.concatenate([select_leaves(patches)["heat"] for patches in explanations])
    return np.quantile(heat, HEAT_QUANTILES).tolist()
