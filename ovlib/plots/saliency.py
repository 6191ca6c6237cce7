"""Saliency maps of the latent SVM (BenTaieb et al. 2017, Figure 5)."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ovlib.cohorts import Entry
from ovlib.plots.maps import render_map
from ovlib.plots.tissue import plot_image

FIGURE_WIDTH = 8.8  # inches
PANEL_PX = 330


class Case(NamedTuple):
    """One patient's prediction and its explanation.

    Attributes
    ----------
    entries : sequence of Entry
        The patient's files.
    predicted : str
        The predicted class.
    patches : DataFrame
        The model's `explain` table for that class.
    """

    entries: Sequence[Entry]
    predicted: str
    patches: pd.DataFrame


def plot_cases(cases: Sequence[Case], limits: Sequence[float]) -> Figure:
    """Plot the map that `predict` writes, for each patient's file of highest heat (Figure 5).

    Parameters
    ----------
    cases : sequence of Case
        One per row.
    limits : (float, float)
        The ends of the color scale, from `compute_heat_limits`.

    Returns
    -------
    Figure
    """
    maps = {}
    for entries, predicted, patches in cases:
        finest = patches[patches["level"] == patches["level"].max()]
        entry = entries[file := finest.loc[finest["heat"].idxmax(), "file"]]
        title = f"{entry.patient}: {entry.label}, "
        title += "correct" if entry.label == predicted else f"mistaken for {predicted}"
        title += f". Image of highest heat, of {len(entries)}" if len(entries) > 1 else ""
        title += f", labeled {entry.roi_label}" if entry.roi_label else ""
        maps[title], _ = render_map(entry, patches[patches["file"] == file], predicted, limits, PANEL_PX)
    return plot_maps(maps)


def plot_maps(maps: Mapping[str, np.ndarray]) -> Figure:
    """Plot saliency maps, such as those that `predict` writes, in one column.

    Parameters
    ----------
    maps : mapping of str to ndarray of shape (height, width, 3)
        The image for each title.

    Returns
    -------
    Figure
    """
    heights = [FIGURE_WIDTH * image.shape[0] / image.shape[1] for image in maps.values()]
    size = FIGURE_WIDTH, sum(heights) + 0.3 * len(maps)
    figure, axes = plt.subplots(len(maps), figsize=size, height_ratios=heights, squeeze=False)
    for ax, (title, image) in zip(axes.flat, maps.items(), strict=True):
        plot_image(image, ax).set_title(title, loc="left", fontweight="bold")
    return figure
