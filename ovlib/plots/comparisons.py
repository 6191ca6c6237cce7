"""Comparisons of methods: estimates with their intervals, paired effects, and curves."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ovlib.plots.style import BLUE, DARK_GRAY, GRAY, LIGHT_GRAY, PALETTE

MARKERS = "osD^v"
BASELINE_STYLE: dict = {"color": GRAY, "linestyle": ":", "linewidth": 1.3}


def plot_estimates(
    estimates: pd.DataFrame, xlabel: str, chance: float | None = None, ax: Axes | None = None
) -> Axes:
    """Draw a forest plot: a row for each estimate, with its confidence interval.

    Parameters
    ----------
    estimates : DataFrame
        From `tabulate_estimates` or `tabulate_effects`. Indexed by row, or by (series, row) for one color
        per series.
    xlabel : str
    chance : float, optional
        The score of a baseline that ignores the images. By default, a line is drawn at zero.
    ax : Axes, optional
        By default, the axes of a new figure.

    Returns
    -------
    Axes
    """
    rows, has_series = estimates.index.unique(-1), estimates.index.nlevels > 1
    series = (
        {name: estimates.xs(name) for name in estimates.index.unique(0)} if has_series else {"": estimates}
    )
    ax = ax or plt.subplots(figsize=(7.5, 1 + 0.32 * len(rows)))[1]
    for index, (name, table) in enumerate(series.items()):
        table, color = table.reindex(rows), PALETTE[index] if has_series else DARK_GRAY
        y = np.arange(len(rows)) + 0.26 * (index - (len(series) - 1) / 2)
        ax.hlines(y, table["low"], table["high"], color=color, linewidth=1.4, alpha=0.6)
        ax.plot(table["value"], y, MARKERS[index], color=color, markersize=5, label=name)
    if chance is None:
        ax.axvline(0, color=DARK_GRAY, linewidth=0.8)
    else:
        ax.axvline(chance, label="Majority class", **BASELINE_STYLE)
    ax.set_yticks(range(len(rows)), rows)
    ax.set(xlabel=xlabel, ylim=(len(rows) - 0.4, -0.6))
    ax.grid(axis="x")
    return ax


def plot_paired_comparison(
    accuracy: pd.DataFrame,
    effects: pd.DataFrame,
    title: str,
    chance: float,
    published: pd.Series | None = None,
) -> Figure:
    """Plot accuracies and, in the same rows, paired differences (BenTaieb et al., Tables 3 and 4).

    Parameters
    ----------
    accuracy : DataFrame
        From `tabulate_estimates` in percent, indexed by (series, row).
    effects : DataFrame
        From `tabulate_effects`, with the same rows in the same order.
    title : str
        Describes the differences.
    chance : float
        The accuracy of always predicting the majority class.
    published : Series, optional
        The paper's difference for each row.

    Returns
    -------
    Figure
    """
    rows = accuracy.index.unique(-1)
    figure, (left, right) = plt.subplots(1, 2, figsize=(8.6, 1.5 + 0.36 * len(rows)), sharey=True)
    plot_estimates(accuracy, "Percent, with 95% interval", chance, left).set_title("Test accuracy")
    plot_estimates(effects, "Paired difference in points, with 95% interval", ax=right).set_title(title)
    limit = 25 + effects["value"].abs().max()  # an interval from two rounds can span the whole scale
    right.set_xlim(*np.clip(right.get_xlim(), -limit, limit))
    handles = left.get_legend_handles_labels()[0]
    if published is not None:
        label = "Published, on ovarian slides"
        handles += right.plot(published[rows], range(len(rows)), "x", color=PALETTE[3], mew=2, label=label)
    figure.legend(handles=handles, loc="outside upper center", ncols=4)
    return figure


def plot_published_curves(
    estimates: pd.DataFrame, published: pd.DataFrame, xlabel: str, ylabel: str, chance: float
) -> Figure:
    """Plot a column for each method: our curve above the published one, with the other methods in gray.

    Parameters
    ----------
    estimates : DataFrame
        From `tabulate_estimates`, indexed by (method, x).
    published : DataFrame
        One row per x and one column per method.
    xlabel, ylabel : str
    chance : float
        The score of guessing, on our cohort.

    Returns
    -------
    Figure
    """
    ours = estimates["value"].unstack(0).reindex(columns=published.columns)
    size = (1.3 + 1.6 * max(3, len(published.columns)), 4.8)
    figure, axes = plt.subplots(2, len(published.columns), figsize=size, sharex="row", sharey=True)
    for (top, bottom), method in zip(axes.T, published.columns, strict=True):
        for ax, table, color in ((top, ours, BLUE), (bottom, published, DARK_GRAY)):
            ax.plot(table.index, table, color=LIGHT_GRAY, linewidth=1.3)
            ax.plot(table.index, table[method], "o-", color=color, markersize=4)
            ax.set_xticks(table.index)
        if method in estimates.index.unique(0):
            rows = estimates.xs(method)
            top.fill_between(rows.index, rows["low"], rows["high"], color=BLUE, alpha=0.15, linewidth=0)
        top.axhline(chance, **BASELINE_STYLE)
        top.set_title(method)
    axes[0, 0].annotate("Chance", (0.02, chance), xycoords=("axes fraction", "data"), va="top", color=GRAY)
    axes[0, 0].set(
        ylabel=f"Ours, with 95% intervals\n{ylabel}", ylim=(0, 103 if published.max(axis=None) > 1 else 1.03)
    )
    axes[1, 0].set_ylabel(f"Published, on ovarian slides\n{ylabel}")
    figure.supxlabel(xlabel, fontsize="medium")
    return figure
