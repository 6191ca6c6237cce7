"""Evaluation of a model's selected patches against instance-level ground truth, which training never uses."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ovlib.cohorts import Entry
from ovlib.errors import Unavailable
from ovlib.models.bags import BOX_COLUMNS
from ovlib.stats.intervals import compute_percentile_interval, draw_bootstrap_weights


def compute_target_shares(entries: Sequence[Entry], patches: pd.DataFrame) -> np.ndarray:
    """Compute the fraction of each patch that shows the patient's diagnosis.

    Parameters
    ----------
    entries : sequence of Entry
        The patient's files.
    patches : DataFrame
        The model's `explain` table for the patient.

    Returns
    -------
    ndarray of shape (n_patches,)
        On a phantom, the fraction covered by tumor. Otherwise 1 if the file's `roi_label` equals the
        patient's label, 0 if it differs, and NaN if it is missing.
    """
    shares = np.full(len(patches), np.nan)
    for index, entry in enumerate(entries):
        rows = (patches["file"] == index).to_numpy()
        if entry.mask_path:
            from ovlib.cohorts.phantom import salient_share

            shares[rows] = salient_share(entry, patches.loc[rows, BOX_COLUMNS].to_numpy())
        elif entry.roi_label:
            shares[rows] = entry.roi_label.casefold() == entry.label.casefold()
    return shares


def compare_with_chance(selections: Sequence[tuple[np.ndarray, np.ndarray]], seed: int = 0) -> dict:
    """Compare the mean target share of the selected patches with that of a random selection.

    Patients have equal weight. A patient is excluded if any share is NaN or all shares are equal.

    Parameters
    ----------
    selections : sequence of (shares, mask)
        For each patient, the result of `compute_target_shares` and a boolean mask of the selected patches.
    seed : int, default=0
        Seed of the bootstrap over patients.

    Returns
    -------
    dict
        "patients" is the number included. "chosen", "random" and their difference "gain" each have a 95%
        confidence interval under "<key>_interval". "verdict" describes the gain's interval in words.

    Raises
    ------
    Unavailable
        If fewer than two patients are included.
    """
    rows = [(shares[mask].mean(), shares.mean()) for shares, mask in selections if np.ptp(shares) > 0]
    if len(rows) < 2:
        raise Unavailable("it requires a phantom, or two test patients whose files differ in `roi_label`")
    summary: dict = {"patients": len(rows)}
    selected, random = np.transpose(rows)
    weights = np.vstack(list(draw_bootstrap_weights(np.zeros(len(rows)), seed))) / len(rows)
    for name, values in {"chosen": selected, "random": random, "gain": selected - random}.items():
        summary[name] = float(values.mean())
        summary[f"{name}_interval"] = compute_percentile_interval(weights @ values)
    low, high = summary["gain_interval"]
    verdict = "better than" if low > 0 else "worse than" if high < 0 else "not clearly different from"
    return summary | {"verdict": verdict}


def binarize_region_labels(roi_labels: pd.Series, positive: str) -> pd.Series:
    """Return whether each labeled region is of the class `positive`.

    Parameters
    ----------
    roi_labels : Series of str or None
    positive : str

    Returns
    -------
    Series of bool

    Raises
    ------
    Unavailable
        Unless some regions are positive and some negative.
    """
    is_positive = roi_labels.dropna().map(str.casefold) == positive.casefold()
    if is_positive.nunique() < 2:
        raise Unavailable("it requires positive and negative regions, marked in a `roi_label` column")
    return is_positive
