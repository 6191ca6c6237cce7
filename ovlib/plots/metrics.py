"""Confusion matrices, kappa matrices and ROC curves."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ovlib.errors import InputError
from ovlib.plots.style import GRAY, get_class_colors
from ovlib.stats.intervals import compute_ratio

MAX_ANNOTATED_CLASSES = 20


def plot_confusion(predictions: pd.DataFrame, classes: Sequence[str], ax: Axes | None = None) -> Axes:
    """Plot the confusion matrix, averaged over repeats so that each bag counts once. Color is by row.

    Parameters
    ----------
    predictions : DataFrame
        Has the columns "label", "predicted" and optionally "repeat".
    classes : sequence of str
        Class names, in the order of the rows and columns.
    ax : Axes, optional
        By default, the axes of a new figure.

    Returns
    -------
    Axes
    """
    names = [str(name) for name in classes]
    y_true, y_pred = (predictions[column].astype(str).to_numpy() for column in ("label", "predicted"))
    counts = pd.crosstab(y_true, y_pred).reindex(index=names, columns=names, fill_value=0).to_numpy()
    fractions = np.nan_to_num(compute_ratio(counts, counts.sum(axis=1, keepdims=True)))
    repeat_count = len(_group_by_repeat(predictions))
    ax = _plot_heatmap(fractions, np.round(counts / repeat_count, 1), names, "g", ax)
    suffix = f" (mean of {repeat_count} repeats)" if repeat_count > 1 else ""
    ax.set(xlabel=f"Predicted{suffix}", ylabel="True class")
    return ax


def plot_kappa_matrix(pairwise: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Plot Cohen's kappa for each pair of raters, on a fixed color scale from 0 to 1.

    Parameters
    ----------
    pairwise : DataFrame of shape (n_raters, n_raters)
        The `pairwise` attribute of an agreement from `ovlib.stats`. NaN cells are left blank.
    ax : Axes, optional
        By default, the axes of a new figure.

    Returns
    -------
    Axes
    """
    kappas = pairwise.to_numpy(dtype=float)
    ax = _plot_heatmap(kappas, kappas, [str(name) for name in pairwise.columns], ".2f", ax)
    ax.set_title("Cohen's kappa")
    return ax


def plot_roc(
    predictions: pd.DataFrame,
    classes: Sequence[str],
    positive: str | None = None,
    ax: Axes | None = None,
    label: str | None = None,
) -> Axes:
    """Plot ROC curves, vertically averaged over repeats.

    Parameters
    ----------
    predictions : DataFrame
        Has the columns "label", "score_<class>" and optionally "repeat".
    classes : sequence of str
        All class names.
    positive : str, optional
        The class to plot. By default, each class is plotted one-vs-rest.
    ax : Axes, optional
        By default, the axes of a new figure.
    label : str, optional
        Legend label, to compare methods on one `ax`. The curve then takes the next color of the cycle.

    Returns
    -------
    Axes
    """
    if positive is not None and positive not in classes:
        raise InputError(f"positive must be one of the classes {list(map(str, classes))}, got {positive!r}")
    ax = ax or plt.subplots(figsize=(4.4, 4.2), layout="constrained")[1]
    if not ax.lines:
        ax.plot([0, 1], [0, 1], color=GRAY, linestyle=":", linewidth=1)
    colors = get_class_colors(classes)
    for name in classes if positive is None else [positive]:
        if curve := _compute_mean_roc(predictions, name):
            text = f"{label or name} (AUC {np.trapezoid(curve[1], curve[0]):.2f})"
            ax.plot(*curve, color=None if label else colors[name], label=text)
    if lines := ax.lines[1:]:  # explicit handles, because the automatic legend omits labels starting with "_"
        legend = ax.legend(lines, [str(line.get_label()) for line in lines], loc="lower right")
        plt.setp(legend.get_texts(), parse_math=False)
    ax.set(xlabel="False positive rate", ylabel="True positive rate", aspect="equal")
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return ax


def _group_by_repeat(predictions: pd.DataFrame) -> list[pd.DataFrame]:
    return [rows for _, rows in predictions.groupby("repeat")] if "repeat" in predictions else [predictions]


def _compute_mean_roc(predictions: pd.DataFrame, positive: str) -> tuple[np.ndarray, np.ndarray] | None:
    """Return (FPR, mean TPR) over the repeats that have both classes. Its area is their mean AUC."""
    from sklearn.metrics import roc_curve

    curves = []
    for rows in _group_by_repeat(predictions):
        y_true = rows["label"].astype(str) == str(positive)
        if y_true.any() and not y_true.all():
            curves.append(roc_curve(y_true, rows[f"score_{positive}"].rank().fillna(0))[:2])
    if not curves:
        return None
    breakpoints = np.unique(np.concatenate([fpr for fpr, _ in curves]))
    grid = np.add.outer(breakpoints, [-1e-9, 1e-9]).ravel()  # both one-sided limits, to keep steps vertical
    return grid.clip(0, 1), np.mean([np.interp(grid, fpr, tpr) for fpr, tpr in curves], axis=0)


def _plot_heatmap(values: np.ndarray, labels: np.ndarray, names: list, fmt: str, ax: Axes | None) -> Axes:
    """Plot a square matrix of `values` in [0, 1], annotated with `labels` in the format `fmt`."""
    import seaborn as sns

    side = min(2.6 + 0.35 * len(names), 10)
    ax = ax or plt.subplots(figsize=(side + 0.2, side), layout="constrained")[1]
    annot = labels if len(names) <= MAX_ANNOTATED_CLASSES else False
    sns.heatmap(values, vmin=0, vmax=1, cmap="Blues", annot=annot, fmt=fmt, cbar=False, square=True, ax=ax)
    # The tick labels are set here because seaborn would parse a name that contains "$" as mathtext.
    ticks = np.arange(len(names)) + 0.5
    rotation, alignment = (35, "right") if max(map(len, names)) > 4 else (0, "center")
    ax.set_xticks(ticks, names, parse_math=False, rotation=rotation, ha=alignment, rotation_mode="anchor")
    ax.set_yticks(ticks, names, parse_math=False, rotation=0)
    ax.tick_params(length=0)
    return ax
