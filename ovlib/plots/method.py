"""Illustrations of BenTaieb et al. 2017: bags, descriptors, inference and training."""

from collections.abc import Callable, Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ovlib.cohorts import Entry
from ovlib.models.bags import BOX_COLUMNS, Bag
from ovlib.plots import tissue
from ovlib.plots.overlays import overlay_saliency
from ovlib.plots.style import BLUE, DARK_GRAY, GRAY, GREEN, LIGHT_GRAY, RED, get_class_colors
from ovlib.plots.tissue import Zoom, draw_boxes, get_path_to_node, make_mosaic, plot_image
from ovlib.plots.words import plot_words
from ovlib.slides import Layout, open_slide


def plot_bag(entries: Sequence[Entry], layouts: Sequence[Layout], n_tiles: int = 7) -> Figure:
    """Plot instances of one patient's bag: unlabeled and, if the cohort has them, with instance labels.

    Parameters
    ----------
    entries : sequence of Entry
        The patient's files. Of several files each is an instance; of one file, its patches are.
    layouts : sequence of Layout
        Each file's patch pyramid.
    n_tiles : int, default=7
        Maximum number of instances shown.

    Returns
    -------
    Figure
    """
    bag_label = entries[0].label
    if len(entries) > 1:
        instances = [(entry, layout.box[0]) for entry, layout in zip(entries, layouts, strict=True)]
        labels = [entry.roi_label for entry in entries]
    else:
        (entry,), (layout,) = entries, layouts
        boxes = layout.box[layout.level == min(2, layout.level.max())]
        instances, labels = [(entry, box) for box in boxes], [None] * len(boxes)
        if entry.mask_path:
            from ovlib.cohorts.phantom import salient_share

            labels = [bag_label if share > 0.5 else "other tissue" for share in salient_share(entry, boxes)]
    order = np.argsort([label == bag_label for label in labels], kind="stable")
    indices = np.unique(order[np.linspace(0, len(instances) - 1, n_tiles).round().astype(int)])
    tiles = [tissue.read_crops(instances[i][0], instances[i][1][None])[0] for i in indices]

    rows = [(f"Given: the patient's label is {bag_label}. Which pieces show it?", ["?"] * len(tiles))]
    if any(labels):
        rows.append(("Hidden from training: what each piece is", [labels[i] or "?" for i in indices]))
    figure = plt.figure(figsize=(max(5.5, 1.25 * len(tiles)), 1.85 * len(rows)))
    for row, (title, names) in zip(figure.subfigures(len(rows), squeeze=False).flat, rows, strict=True):
        row.suptitle(title, fontweight="bold")
        for ax, tile, name in zip(row.subplots(1, len(tiles), squeeze=False)[0], tiles, names, strict=True):
            plot_image(tile.image, ax, mpp=tile.mpp).set_xlabel(name)
            ax.images[0].set_alpha(1 if name in ("?", bag_label) else 0.4)
    return figure


def plot_pipeline(
    entries: Sequence[Entry],
    bag: Bag,
    words: np.ndarray,
    patches: pd.DataFrame,
    scores: pd.Series,
    patch_px: int,
) -> Figure:
    """Plot the stages from pixels to class scores, with their array shapes (BenTaieb et al., Figure 3).

    Parameters
    ----------
    entries : sequence of Entry
        The patient's files. The one with the top selected patch is shown.
    bag : Bag
        The patient's features.
    words : ndarray of shape (n_words, height, width, 3)
        The dictionary's filters.
    patches : DataFrame
        The model's `explain` table for `bag`.
    scores : Series
        Centered decision scores, indexed by class.
    patch_px : int
        The side of a patch.

    Returns
    -------
    Figure
    """
    file = patches[patches["selected"]].sort_values("score")["file"].iloc[-1]
    entry, patches = entries[file], patches[patches["file"] == file]
    leaves = patches[patches["level"] == patches["level"].max()]
    boxes = leaves[BOX_COLUMNS].to_numpy()
    width_ratios = [1.3, 0.1, 1, 0.1, 1, 0.1, 1.3, 0.1, 0.8]  # the narrow columns hold the arrows
    figure, grid = plt.subplots(3, 9, figsize=(10.5, 2.7), width_ratios=width_ratios, height_ratios=[1, 9, 2])
    pyramid, mosaic, dictionary, saliency, bars = grid[1, ::2]

    tissue.plot_thumbnail(entry, pyramid)
    draw_boxes(pyramid, patches.loc[patches["parent"] < 0, BOX_COLUMNS].to_numpy())
    tiles = [crop.image for crop in tissue.read_crops(entry, boxes[:: max(1, len(boxes) // 9)][:9], 100)]
    plot_image(make_mosaic(tiles, gap=len(tiles[0]) // 12), mosaic)
    plot_words((words - words.mean(axis=0))[:: max(1, len(words) // 16)][:16], dictionary)
    with open_slide(entry.path, entry.mpp) as slide:
        width, height = slide.size
        plot_image(overlay_saliency(slide.read_thumbnail(512), slide.size, leaves), saliency)
    bars.barh(scores.index, scores, color=list(get_class_colors(scores.index).values()))
    bars.axvline(0, color=GRAY, linewidth=0.8)
    bars.set(xticks=[0], box_aspect=1.1)
    bars.invert_yaxis()

    patch_count, feature_count = bag.features.shape
    stages = [
        ("Place roots", f"image\n({height}, {width}, 3)"),
        ("Cut the pyramid", f"patches\n({patch_count}, {patch_px}, {patch_px}, 3)"),
        (f"Encode: {len(words)} words", f"features\n({patch_count}, {feature_count})"),
        ("Score and select", f"patch scores\n({len(scores)}, {patch_count})"),
        ("Sum", f"class scores\n({len(scores)},)"),
    ]
    center: dict = {"ha": "center", "va": "center", "in_layout": False}
    for number, ((top, _, bottom), (action, shape)) in enumerate(zip(grid.T[::2], stages, strict=True), 1):
        top.text(0.5, 0.5, f"{number}. {action}", fontweight="bold", **center)
        bottom.text(0.5, 0.5, shape, family="monospace", **center)
    for ax in grid[1, 1::2]:
        ax.text(0.5, 0.5, "→", size=18, **center)
    for ax in set(grid.flat) - set(grid[1, ::2]):
        ax.set_axis_off()
    return figure


def make_selection_zooms(entries: Sequence[Entry], patches: pd.DataFrame, leaf_count: int = 3) -> list[Zoom]:
    """Make rows of `plot_zooms` from the top selected leaves and their ancestors.

    Parameters
    ----------
    entries : sequence of Entry
        The patient's files.
    patches : DataFrame
        The model's `explain` table for the patient.
    leaf_count : int, default=3
        Maximum number of rows. Leaves with the same box count once.

    Returns
    -------
    list of Zoom
        In descending order of leaf score. Each title gives the patch's level and score.
    """
    leaves = patches[patches["selected"] & ~patches.index.isin(patches["parent"])]
    leaves = leaves.drop_duplicates(["file", *BOX_COLUMNS]).nlargest(leaf_count, "score")
    rows = []
    for rank, (leaf, file) in enumerate(leaves["file"].items(), 1):
        path = patches.loc[get_path_to_node(leaf, patches["parent"].to_numpy())]
        titles = [f"Level {node.level}: {node.score:+.3f}" for node in path.itertuples()]
        rows.append(Zoom(f"Leaf {rank}", entries[file], path[BOX_COLUMNS].to_numpy(), titles))
    return rows


def plot_codes(encode: Callable[[np.ndarray, np.ndarray], np.ndarray], words: np.ndarray) -> Figure:
    """Plot each word's code over the square [-2, 2] x [-2, 2].

    Parameters
    ----------
    encode : callable
        ``encode(points, words)`` maps points (n_points, 2) to codes (n_points, n_words).
    words : ndarray of shape (n_words, 2)
        The centroids, one per panel.

    Returns
    -------
    Figure
    """
    grid = np.linspace(-2, 2, 60)
    codes = encode(np.stack(np.meshgrid(grid, grid), axis=-1).reshape(-1, 2), words)
    contour_levels = np.linspace(0.01, codes.max(), 9)
    figure, axes = plt.subplots(1, len(words), figsize=(2.5 * len(words), 2.6), squeeze=False)
    for k, ax in enumerate(axes.flat):
        ax.contourf(grid, grid, codes[:, k].reshape(len(grid), -1), contour_levels, cmap="Blues")
        ax.scatter(*words.T, c=np.where(np.arange(len(words)) == k, RED, GRAY), edgecolors="white", s=60)
        ax.set(title=f"Code for word {k}", xticks=[], yticks=[], aspect=1)
    return figure


def plot_descriptor(stages: Mapping[str, np.ndarray]) -> Figure:
    """Plot the first 24 descriptors and the correlation matrix at each preprocessing stage.

    Parameters
    ----------
    stages : mapping of str to ndarray of shape (n_descriptors, 3 * side**2)
        The descriptors for each column title.

    Returns
    -------
    Figure
    """
    figure, axes = plt.subplots(2, len(stages), figsize=(9, 5), height_ratios=[1, 1.3])
    for (top, bottom), (title, values) in zip(axes.T, stages.items(), strict=True):
        side = round((values.shape[1] / 3) ** 0.5)
        images = values[:24].reshape(-1, side, side, 3)
        if images.dtype != np.uint8:  # a shared scale keeps the descriptors' contrasts comparable
            images = np.clip(127.5 + 50 * images / max(values.std(), 1e-9), 0, 255).astype(np.uint8)
        plot_image(make_mosaic(images, 6), top, title)
        matrix_image = bottom.imshow(np.corrcoef(values.T), cmap="RdBu_r", vmin=-1, vmax=1)
        bottom.set(xticks=[], yticks=[], xlabel=f"The {values.shape[1]} values of a descriptor")
    figure.colorbar(matrix_image, ax=axes[1], label="Correlation", shrink=0.8)
    return figure


def plot_tree(scores: np.ndarray, parent: np.ndarray, selections: Mapping[str, np.ndarray]) -> Figure:
    """Plot a small forest of scored patches, once per selection. Selected patches are green.

    Parameters
    ----------
    scores : ndarray of shape (n_patches,)
    parent : ndarray of shape (n_patches,)
        Index of each patch's parent, or -1 for a root.
    selections : mapping of str to bool ndarray of shape (n_patches,)
        The selection mask for each panel title.

    Returns
    -------
    Figure
    """
    y = -np.array([len(get_path_to_node(node, parent)) for node in range(len(parent))])
    x = np.cumsum(~np.isin(np.arange(len(parent)), parent)).astype(float)
    for node in np.unique(parent[parent >= 0])[::-1]:
        x[node] = x[parent == node].mean()
    figure, axes = plt.subplots(1, len(selections), figsize=(4.2 * len(selections), 2.7), squeeze=False)
    for ax, (name, selected) in zip(axes.flat, selections.items(), strict=True):
        for node, parent_node in enumerate(parent):
            color, text_color = (GREEN, "white") if selected[node] else (LIGHT_GRAY, DARK_GRAY)
            if parent_node >= 0:
                ax.plot(x[[node, parent_node]], y[[node, parent_node]], color=color, linewidth=2.5, zorder=1)
            ax.scatter(x[node], y[node], s=800, color=color, zorder=2)
            ax.text(x[node], y[node], f"{scores[node]:+g}", color=text_color, ha="center", va="center")
        ax.set_title(f"{name}: total {scores[selected].sum():+g}")
        ax.margins(0.18)
        ax.set_axis_off()
    return figure


def plot_training_history(history: np.ndarray, tol: float) -> Figure:
    """Plot NRBM's objective (BenTaieb et al., eq. 4) and relative gap at each iteration.

    Parameters
    ----------
    history : ndarray of shape (n_iterations, 3)
        `ContextLSVM.history_`: the objective, the best objective so far and the lower bound.
    tol : float
        The relative gap at which training stops.

    Returns
    -------
    Figure
    """
    objective, best, lower_bound = history.T
    steps = np.arange(1, len(history) + 1)
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.2))
    left.plot(steps, objective, ".", color=GRAY, markersize=4, label="At the point tried")
    left.plot(steps, best, color=BLUE, label="Best so far")
    right.plot(steps, np.maximum((best - lower_bound) / best, tol / 100), color=BLUE)
    right.axhline(tol, color=GRAY, linestyle="--", linewidth=1, label="Stop here")
    for ax, ylabel in ((left, "Objective (eq. 4)"), (right, "Gap, as a share of the best")):
        ax.set(xlabel="Step", ylabel=ylabel, yscale="log")
        ax.legend()
        ax.locator_params("x", integer=True)
        ax.yaxis.set_major_formatter("{x:g}")  # the default log formatter needs mathtext, which is disabled
        ax.yaxis.set_minor_formatter("" if np.ptp(np.log10(ax.get_ylim())) > 1 else "{x:g}")
    return figure
