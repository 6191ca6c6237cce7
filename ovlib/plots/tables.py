"""Formatting and tabulation of metrics with their confidence intervals."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

GROUP_KAPPA_NAMES = {
    "fleiss": "Fleiss",
    "conger": "Conger",
    "mean_cohen": "Mean Cohen",
    "weighted_linear": "Mean Cohen, linear weights",
    "weighted_quadratic": "Mean Cohen, quadratic weights",
}


def format_interval(value: float, low: float, high: float, percent: bool = False) -> str:
    """Format a fraction with its confidence interval.

    Parameters
    ----------
    value, low, high : float
        The estimate and the bounds of its interval.
    percent : bool, default=False
        Whether to format as a percentage.

    Returns
    -------
    str
        "0.76 (0.68 to 0.84)" or, as a percentage, "76.2 (68 to 84)". The interval is omitted if `low` is NaN.
        The result is "undefined" if `value` is NaN.
    """
    if np.isnan(value):
        return "undefined"
    if np.isnan(low):
        return f"{100 * value:z.1f}" if percent else f"{value:z.2f}"
    if percent:
        return f"{100 * value:z.1f} ({100 * low:z.0f} to {100 * high:z.0f})"
    return f"{value:z.2f} ({low:z.2f} to {high:z.2f})"


def format_metric(metrics: Mapping[str, Any], name: str = "accuracy", percent: bool = True) -> str:
    """Format one metric of an evaluation with its confidence interval.

    Parameters
    ----------
    metrics : mapping
        Has the keys `name` and ``f"{name}_interval"``, as `Evaluation.metrics` does.
    name : str, default="accuracy"
        The metric to format.
    percent : bool, default=True
        Whether to format as a percentage.

    Returns
    -------
    str
        See `format_interval`.
    """
    low, high = metrics[f"{name}_interval"]
    return format_interval(metrics[name], low, high, percent)


def format_effect(effect: Any) -> str:
    """Format a difference of fractions in signed percentage points.

    Parameters
    ----------
    effect : ovlib.stats.Effect
        Its estimate and bounds are clipped to [-1, 1].

    Returns
    -------
    str
        For example "+4.2 (-1.0 to +9.4)".
    """
    value, low, high = 100 * np.clip([effect.effect, effect.low, effect.high], -1, 1)
    return f"{value:+z.1f} ({low:+z.1f} to {high:+z.1f})"


def format_kappas(table: pd.DataFrame, is_group: bool = False) -> pd.Series:
    """Format each row's kappa with its confidence interval.

    Parameters
    ----------
    table : DataFrame
        The `raters` or `overall` attribute of an agreement from `ovlib.stats`.
    is_group : bool, default=False
        Whether `table` is `overall`, whose rows then get their display names.

    Returns
    -------
    Series of str
    """
    texts = [format_interval(row.kappa, row.low, row.high) for row in table.itertuples()]
    index = table.rename(GROUP_KAPPA_NAMES).index if is_group else table.index
    return pd.Series(texts, index, name="Kappa (95% interval)")


def tabulate_effects(effects: Mapping[Any, Any]) -> pd.DataFrame:
    """Tabulate paired effects in percentage points, in the layout of `tabulate_estimates`.

    Parameters
    ----------
    effects : mapping of key to ovlib.stats.Effect
        Each is clipped to [-1, 1]. Tuple keys become a MultiIndex.

    Returns
    -------
    DataFrame of shape (len(effects), 3)
    """
    rows = [(effect.effect, effect.low, effect.high) for effect in effects.values()]
    return 100 * pd.DataFrame(rows, pd.Index(list(effects)), ["value", "low", "high"]).clip(-1, 1)


def tabulate_metrics(metrics: Mapping[str, Any]) -> pd.DataFrame:
    """Tabulate the accuracy, balanced accuracy, AUC and kappa of one evaluation.

    Parameters
    ----------
    metrics : mapping
        `Evaluation.metrics`.

    Returns
    -------
    DataFrame of shape (4, 3)
        One row per metric, with the columns "value", "95% from" and "to".
    """
    names = ("accuracy", "balanced_accuracy", "auc", "kappa")
    rows = {name: [metrics[name], *metrics[f"{name}_interval"]] for name in names}
    return pd.DataFrame.from_dict(rows, orient="index", columns=["value", "95% from", "to"])


def tabulate_estimates(metrics: Mapping[Any, Mapping[str, Any]], name: str, scale: float = 1) -> pd.DataFrame:
    """Tabulate one metric of several evaluations.

    Parameters
    ----------
    metrics : mapping
        The metrics of each evaluation. Tuple keys become a MultiIndex.
    name : str
        The metric to tabulate.
    scale : float, default=1
        Multiplier of all values; 100 gives percentages.

    Returns
    -------
    DataFrame of shape (len(metrics), 3)
        The columns are "value", "low" and "high".
    """
    rows = [(values[name], *values[f"{name}_interval"]) for values in metrics.values()]
    return scale * pd.DataFrame(rows, pd.Index(list(metrics)), ["value", "low", "high"])


def tabulate_classes(by_class: pd.DataFrame) -> pd.DataFrame:
    """Format the result of `stats.summarize_classes`, with one column for each metric and its interval."""
    titles = {
        "sensitivity": "Sensitivity",
        "specificity": "Specificity",
        "ppv": "PPV",
        "npv": "NPV",
        "auc": "AUC",
    }
    table = pd.DataFrame({"Patients": by_class["patients"]}).rename_axis("Class")
    for name, title in titles.items():
        table[title] = [
            format_interval(*row) for row in by_class[[name, f"{name}_low", f"{name}_high"]].to_numpy()
        ]
    return table
