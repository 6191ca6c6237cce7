"""The audit's figures: a forest plot per claim, and performance as the lesion becomes rarer."""

import math

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ovlib.plots.style import BLUE, DARK_GRAY, GRAY, GREEN, LIGHT_GRAY, ORANGE, RED


def plot_claims(claims: pd.DataFrame, estimates: pd.DataFrame) -> Figure:
    """Draw one forest plot per claim, with its published effect, equivalence band and both arms' scores.

    Parameters
    ----------
    claims, estimates : DataFrame
        Rows of `ovlib.audit.judge_claims`, and the result of `ovlib.audit.estimate_claims`.

    Returns
    -------
    Figure
    """
    row_count = math.ceil(len(claims) / 2)
    size = 9.6, 0.5 + 1.95 * row_count
    figure, axes = plt.subplots(row_count, 2, figsize=size, squeeze=False, gridspec_kw={"wspace": 0.1})
    for ax, (name, claim) in zip(axes.flat, claims.iterrows(), strict=False):
        _draw_claim(ax, claim, estimates.loc[name])
    for ax in axes.flat[len(claims) :]:
        ax.remove()
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower left", ncols=3)
    return figure


def _draw_claim(ax: Axes, claim: pd.Series, cohorts: pd.DataFrame) -> None:
    rows = pd.concat([cohorts, claim.to_frame("Mean").T])
    y, colors = np.arange(len(rows)), [BLUE] * len(cohorts) + [DARK_GRAY]
    ax.axvspan(-claim["bound"], claim["bound"], color=LIGHT_GRAY, label="No practical difference")
    ax.axvline(0, color=GRAY, linewidth=0.8)
    ax.axvline(claim["published"], color=RED, linestyle="--", linewidth=1.3, label="Published effect")
    ax.hlines(y, rows["low"], rows["high"], colors=colors)
    ax.plot(cohorts["effect"], y[:-1], "o", color=BLUE, markersize=5, label="Ours, with its 95% interval")
    ax.plot(claim["effect"], y[-1], "D", color=DARK_GRAY)
    for index, row in enumerate(rows.itertuples()):
        scores = f"{row.method:z.0f} vs {row.baseline:z.0f}"
        ax.text(1.02, index, scores, va="center", color=colors[index], transform=ax.get_yaxis_transform())
    ax.set_yticks(y, rows.index)
    metric = claim["metric"] if claim["metric"] == "accuracy" else claim["metric"].upper()
    ax.set(ylim=(len(rows) - 0.4, -0.6), xlabel=f"Points of {metric}")
    ax.set_title(f"{claim['statement']}:\n{claim['verdict']}", loc="left", fontsize=9.5)


def plot_mixtures(scores: pd.DataFrame) -> Figure:
    """Plot accuracy and localization against the lesion's share of a bag, with chance as a dotted line.

    Parameters
    ----------
    scores : DataFrame
        One row per split of the donors, with `lesion_percent`, `model`, `accuracy` and `localization`.
        A band spans one standard deviation between splits.

    Returns
    -------
    Figure
    """
    figure, axes = plt.subplots(1, 2, figsize=(9.6, 3.7), sharey=True)
    percents = np.unique(scores["lesion_percent"])
    panels = {
        "accuracy": ("Accuracy: is the bag classified correctly?", np.full(len(percents), 0.5)),
        "localization": ("Localization: does its top image show the lesion?", percents / 100),
    }
    style = {"hue": "model", "style": "model", "markers": True, "dashes": False, "errorbar": "sd"}
    for ax, (column, (title, chance)) in zip(axes, panels.items(), strict=True):
        sns.lineplot(scores, x="lesion_percent", y=column, palette=[BLUE, GREEN, ORANGE, RED], ax=ax, **style)
        ax.plot(percents, chance, ":", color=GRAY, label="Chance")
        ax.set(title=title, xscale="log", xlabel="Images of a positive bag that show the lesion (%)")
        ax.set(ylabel="Fraction of test bags", ylim=(0, 1.02))
        ax.set_xticks(percents, percents.astype(str))
        ax.minorticks_off()
        ax.get_legend().remove()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower left", ncols=5)
    return figure
