"""Illustrations of Dundar et al. 2010: regions, their components and features, and two-dimensional bags."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ovlib.cohorts import Entry
from ovlib.models.bags import BOX_COLUMNS
from ovlib.plots.style import BLUE, DARK_GRAY, GRAY, RED, get_class_colors
from ovlib.plots.tissue import Crop, plot_image, read_crops

# RGB in [0, 1], darkest component first.
COMPONENT_COLORS = np.array([[51, 34, 136], [68, 170, 153], [221, 204, 119], [238, 238, 238]]) / 255


def plot_lab(crop: Crop, lab: np.ndarray, components: np.ndarray) -> Figure:
    """Plot a region, its CIELAB channels, and a sample of its pixels colored by component.

    Parameters
    ----------
    crop : Crop
    lab : ndarray of shape (height, width, 3)
        Its image in CIELAB.
    components : int ndarray of shape (height, width)
        Each pixel's component, from 0 (darkest) to 3.

    Returns
    -------
    Figure
    """
    figure, axes = plt.subplots(1, 5, figsize=(12, 2.7))
    plot_image(crop.image, axes[0], "Region", mpp=crop.mpp)
    for channel, title in enumerate(["L: dark to light", "a: green to red", "b: blue to yellow"]):
        plot_image(lab[..., channel], axes[channel + 1], title).images[0].set_cmap("gray")
    indices = np.random.default_rng(0).permutation(components.size)[:1500]
    lightness, redness, _ = lab.reshape(-1, 3)[indices].T
    colors = COMPONENT_COLORS[components.ravel()[indices]] * 0.88  # darkened to be visible on white
    axes[4].scatter(lightness, redness, 5, colors, linewidths=0)
    axes[4].set(xlabel="L", ylabel="a", title="Pixels, by component")
    return figure


def plot_nuclei(regions: Mapping[str, Sequence[tuple[Crop, np.ndarray]]]) -> Figure:
    """Plot regions with their components and segmented nuclei (Dundar et al., Figure 1).

    Parameters
    ----------
    regions : mapping of str to sequence of (Crop, components)
        The examples in each class's row. See `plot_lab` for the shapes.

    Returns
    -------
    Figure
    """
    column_count = 3 * max(map(len, regions.values()))
    figure, axes = plt.subplots(len(regions), column_count, figsize=(2 * column_count, 2.1 * len(regions)))
    for row, (label, examples) in zip(axes, regions.items(), strict=True):
        for index, ((image, mpp), components) in enumerate(examples):
            nuclei = np.where(components[..., None] == 0, image, 255).astype(np.uint8)
            views = {"Region": image, "Components": COMPONENT_COLORS[components], "Nuclei": nuclei}
            for ax, (title, view) in zip(row[3 * index :], views.items(), strict=False):
                plot_image(
                    view,
                    ax,
                    title if label == next(iter(regions)) else "",
                    mpp=mpp if view is image else None,
                )
        for ax in row[3 * len(examples) :]:
            ax.set_axis_off()
        row[0].set_ylabel(label, color=get_class_colors(regions)[label], fontweight="bold", fontsize=11)
    return figure


def plot_features(
    features: pd.DataFrame, labels: pd.Series, classes: Sequence, ax: Axes | None = None
) -> Axes:
    """Draw a strip plot of each standardized feature by class, with a bar at each median.

    Parameters
    ----------
    features : DataFrame of shape (n_regions, n_features)
        Standardized values are clipped to [-4, 4]. At most 400 regions per class are drawn as points.
    labels : Series of shape (n_regions,)
        Each region's class.
    classes : sequence of str
        The two class names.
    ax : Axes, optional
        By default, the axes of a new figure.

    Returns
    -------
    Axes
    """
    import seaborn as sns

    ax = ax or plt.subplots(figsize=(10.5, 3.4))[1]
    scaled = ((features - features.mean()) / features.std().replace(0, 1)).clip(-4, 4)
    scaled.columns = [name.replace(" ", "\n", 1).replace(" moment", "\nmoment") for name in features]
    # The prefix keeps a class whose name starts with "_" in the legend.
    colors = {f"Diagnosis: {name}": color for name, color in get_class_colors(classes).items()}
    table = scaled.assign(label=[f"Diagnosis: {name}" for name in labels])
    sample = table.sample(frac=1, random_state=0).groupby("label").head(400)
    options = {"x": "variable", "y": "value", "hue": "label", "hue_order": [*colors], "dodge": True, "ax": ax}
    # seaborn draws the jitter from NumPy's global generator, so a seeded one is substituted for the call.
    global_generator = np.random.get_bit_generator()
    np.random.set_bit_generator(np.random.MT19937(0))
    try:
        sns.stripplot(sample.melt("label"), palette=colors, size=3, alpha=0.5, **options)
    finally:
        np.random.set_bit_generator(global_generator)
    medians = table.groupby("label", as_index=False).median().melt("label")
    options |= {"palette": [DARK_GRAY] * len(classes), "jitter": False, "legend": False}
    sns.stripplot(medians, marker="_", size=20, linewidth=2, **options)
    sns.move_legend(ax, "lower center", bbox_to_anchor=(0.5, 1), ncols=2, title=None, markerscale=2)
    ax.set(xlabel="", ylabel="Standard deviations from the mean")
    return ax


def plot_bags(bags: Sequence[np.ndarray], y: np.ndarray, ax: Axes | None = None, title: str = "") -> Axes:
    """Plot two-dimensional bags, with the convex hull of each positive bag, and fix the axis limits.

    Parameters
    ----------
    bags : sequence of ndarray of shape (n_instances, 2)
    y : ndarray of shape (n_bags,)
        1 for a positive bag and 0 for a negative one.
    ax : Axes, optional
        By default, the axes of a new figure.
    title : str, default=""

    Returns
    -------
    Axes
    """
    from scipy.spatial import ConvexHull

    ax = ax or plt.subplots()[1]
    for value, color, marker, name in [(0, BLUE, "o", "negative"), (1, RED, "s", "positive")]:
        points = np.concatenate([bag for bag, label in zip(bags, y, strict=True) if label == value])
        ax.scatter(points[:, 0], points[:, 1], 14, color, marker=marker, lw=0, label=f"In a {name} bag")
    for bag in (bag for bag, label in zip(bags, y, strict=True) if label):
        ax.fill(*bag[ConvexHull(bag).vertices].T, facecolor=(RED, 0.05), edgecolor=(RED, 0.3), linewidth=0.7)
    ax.set(title=title, xlabel="Feature 1", ylabel="Feature 2", aspect="equal")
    ax.autoscale_view()
    ax.set_autoscale_on(False)
    return ax


def plot_plane(w: np.ndarray, w0: float, ax: Axes | None = None) -> Axes:
    """Plot the decision boundary ``w @ x + w0 = 0`` and its margins within the current axis limits.

    Parameters
    ----------
    w : ndarray of shape (2,)
        The weights. Nothing is drawn if they are all zero.
    w0 : float
        The intercept.
    ax : Axes, optional
        By default, the axes of a new figure.

    Returns
    -------
    Axes
    """
    ax = ax or plt.subplots()[1]
    x, y = np.meshgrid(ax.get_xlim(), ax.get_ylim())
    if np.any(w):
        scores = w[0] * x + w[1] * y + w0
        ax.contour(x, y, scores, [-1, 0, 1], colors=[GRAY, DARK_GRAY, GRAY], linestyles=[":", "-", ":"])
    return ax


def plot_alternation(bags: Sequence[np.ndarray], y: np.ndarray, path: Sequence[Mapping], step: int) -> Figure:
    """Plot one step of `ConvexHullMILSVM`'s alternation, and the objective (Dundar et al., eq. 2).

    Parameters
    ----------
    bags : sequence of ndarray of shape (n_instances, 2)
    y : ndarray of shape (n_bags,)
        1 for a positive bag and 0 for a negative one.
    path : sequence of mapping
        Each step's "coef", "intercept", "witnesses" and "objective".
    step : int
        The step to show, from 1 to ``len(path)``.

    Returns
    -------
    Figure
    """
    figure, (left, right) = plt.subplots(1, 2, figsize=(9.5, 4), width_ratios=(3, 2))
    state, positive_bags = path[step - 1], [bag for bag, label in zip(bags, y, strict=True) if label]
    witnesses = np.array([bag[index] for bag, index in zip(positive_bags, state["witnesses"], strict=True)])
    plot_bags(bags, y, left, f"Synthetic toy, step {step} of {len(path)}")
    plot_plane(state["coef"], state["intercept"], left)
    left.scatter(*witnesses.T, s=90, color="none", edgecolors=DARK_GRAY, label="Witness")
    steps, objectives = np.arange(1, len(path) + 1), [record["objective"] for record in path]
    right.plot(steps, objectives, "o-", color=GRAY)
    right.plot(step, state["objective"], "o", color=DARK_GRAY, markersize=10)
    right.set(xlabel="Step", ylabel="Objective of eq. 2", xticks=steps, ylim=(0, 1.1 * objectives[0]))
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def plot_witnesses(cases: Sequence[tuple[Sequence[Entry], pd.DataFrame]], max_count: int = 6) -> Figure:
    """Plot each patient's regions in descending order of score, with the witness framed.

    Parameters
    ----------
    cases : sequence of (entries, DataFrame)
        For each row, a patient's files and the model's `explain` table.
    max_count : int, default=6
        Maximum number of regions per row, sampled at evenly spaced ranks.

    Returns
    -------
    Figure
    """
    width = min(max_count, max(len(regions) for _, regions in cases))
    figure, axes = plt.subplots(len(cases), width, figsize=(1.8 * width, 2 * len(cases)), squeeze=False)
    for row, (entries, regions) in zip(axes, cases, strict=True):
        ranks = np.linspace(0, len(regions) - 1, min(width, len(regions))).round().astype(int)
        sample = regions.sort_values(["selected", "score"], ascending=False).iloc[ranks]
        for ax, (_, region) in zip(row, sample.iterrows(), strict=False):
            entry = entries[region["file"]]
            title = f"{region['score']:+.2f}" + (f"  {entry.roi_label}" if entry.roi_label else "")
            ((image, mpp),) = read_crops(entry, region[BOX_COLUMNS].to_numpy(int)[None], 256)
            plot_image(image, ax, title, mpp=mpp)
            ax.spines[:].set(visible=bool(region["selected"]), color=DARK_GRAY, linewidth=3)
        for ax in row[len(sample) :]:
            ax.set_axis_off()
        row[0].set_ylabel(f"Patient {entries[0].patient}")
    return figure
