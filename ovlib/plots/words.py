"""Visual words and other learned filters, beside the tissue that they match."""

from collections.abc import Mapping, Sequence

import cv2
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ovlib.plots.overlays import GREEN
from ovlib.plots.style import get_class_colors
from ovlib.plots.tissue import draw_boxes, make_mosaic, plot_image
from ovlib.slides.pyramid import PAPER_LEVEL_NAMES

TILE_PX, GAP_PX = 72, 5
MIN_CROP_PX = 20


def plot_words(
    words: np.ndarray,
    ax: Axes | None = None,
    column_count: int | None = None,
    patches: np.ndarray | None = None,
) -> Axes:
    """Plot filters as a mosaic. Each is contrast-stretched about its mean, which maps to gray.

    Parameters
    ----------
    words : ndarray of shape (n_words, side, side, 3)
    ax : Axes, optional
        By default, the axes of a new figure.
    column_count : int, optional
        By default, the grid is as square as possible.
    patches : uint8 ndarray of shape (n_patches, height, width, 3), optional
        If given, each word is shown above the window of these that correlates best with it.

    Returns
    -------
    Axes
    """
    words = np.asarray(words, float)
    centered = words - words.mean(axis=(1, 2, 3), keepdims=True)
    amplitude = np.abs(centered).max(axis=(1, 2, 3), keepdims=True)
    amplitude = amplitude.clip(min=np.median(amplitude) / 4 + 1e-12)  # limits the gain of near-constant words
    tiles = [_enlarge_tile(np.rint(127.5 + 127.5 * word).astype(np.uint8)) for word in centered / amplitude]
    if patches is not None:
        crops = [_render_best_match(word, patches) for word in centered / amplitude]
        tiles = [make_mosaic(pair, 1, gap=1) for pair in zip(tiles, crops, strict=True)]
    return plot_image(make_mosaic(tiles, column_count, GAP_PX), ax)


def _enlarge_tile(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, (TILE_PX, TILE_PX), interpolation=cv2.INTER_NEAREST_EXACT)


def find_best_match(word: np.ndarray, patches: np.ndarray) -> tuple[int, ...]:
    """Return the patch index, row and column of the window that correlates best with `word`.

    The patches' mean color is subtracted first, so that a word of one color finds tissue that deviates so.
    """
    side, (count, height, width, _) = len(word), patches.shape
    column = patches.reshape(-1, width, 3)
    values = (column - np.float32(cv2.mean(column)[:3])).reshape(len(column), -1)
    scores = cv2.matchTemplate(values, word.reshape(side, -1).astype(np.float32), cv2.TM_CCOEFF_NORMED)[
        :, ::3
    ]
    # Windows that span two patches are dropped.
    scores = np.pad(scores, ((0, side - 1), (0, 0))).reshape(count, height, -1)[:, : height - side + 1]
    return tuple(map(int, np.unravel_index(scores.argmax(), scores.shape)))


def _render_best_match(word: np.ndarray, patches: np.ndarray) -> np.ndarray:
    index, *corner = find_best_match(word, patches)
    side, size = len(word), np.array(patches.shape[1:3])
    crop_side = min(max(MIN_CROP_PX, 2 * side), *size)
    top, left = np.clip(np.array(corner) - (crop_side - side) // 2, 0, size - crop_side)
    tile = _enlarge_tile(patches[index, top : top + crop_side, left : left + crop_side])
    box = np.array([corner[1] - left, corner[0] - top, side, side]) * TILE_PX // crop_side
    return cv2.rectangle(tile, box.tolist(), GREEN, 2)


def plot_filters(filters: Mapping[str, np.ndarray], patches: np.ndarray, max_count: int = 12) -> Figure:
    """Plot a row for each filter bank, with each filter's best match (BenTaieb et al., Figure 4).

    Parameters
    ----------
    filters : mapping of str to ndarray of shape (n_filters, side, side, 3)
        The filter bank for each title.
    patches : uint8 ndarray of shape (n_patches, height, width, 3)
        The tissue in which to search.
    max_count : int, default=12
        Maximum number of filters per bank, sampled at even intervals.

    Returns
    -------
    Figure
    """
    figure, axes = plt.subplots(len(filters), figsize=(0.66 * max_count, 1.6 * len(filters)), squeeze=False)
    for ax, (name, bank) in zip(axes.flat, filters.items(), strict=True):
        sample = bank[np.linspace(0, len(bank) - 1, min(max_count, len(bank))).astype(int)]
        title = f"{name}: {len(sample)} of {len(bank)}, {bank.shape[1]} pixels wide"
        plot_words(sample, ax, len(sample), patches).set_title(title, loc="left")
        ax.set_anchor("W")
    return figure


def plot_top_words(
    words: Mapping[int, Sequence[np.ndarray]], patches: Mapping[int, np.ndarray], classes: Sequence[str]
) -> Figure:
    """Plot the top-weighted visual words of each class and level (BenTaieb et al., Figure 6).

    Parameters
    ----------
    words : mapping of int to sequence of ndarray of shape (n_words, side, side, 3)
        For each level, each class's words in descending order of weight.
    patches : mapping of int to uint8 ndarray of shape (n_patches, height, width, 3)
        For each level, the tissue in which to search for each word's best match.
    classes : sequence of str
        Class names, in the order of the sequences in `words`.

    Returns
    -------
    Figure
    """
    size = (2.7 * len(words) + 0.9, 1.05 * len(classes) + 0.4)
    figure, axes = plt.subplots(1, len(words), figsize=size, squeeze=False)
    for ax, (level, rows) in zip(axes[0], words.items(), strict=True):
        plot_words(np.concatenate(rows), ax, len(rows[0]), patches[level])
        ax.set_title(f"Level {level} ({PAPER_LEVEL_NAMES[level]}): {rows[0].shape[1]} pixels wide")
    ax = axes[0, 0]
    ax.set_yticks((np.arange(len(classes)) + 0.5) * ax.get_ylim()[0] / len(classes), classes)
    ax.tick_params(length=0)
    for text, color in zip(ax.get_yticklabels(), get_class_colors(classes).values(), strict=True):
        text.set(color=color, fontweight="bold")
    return figure


def plot_word_activations(
    word: np.ndarray, patches: Sequence[np.ndarray], maps: Sequence, mpp: float | None = None
) -> Figure:
    """Plot a visual word's activation maps, and outline the maximum in each patch.

    Parameters
    ----------
    word : ndarray of shape (side, side, 3)
        The filter.
    patches : sequence of uint8 ndarray of shape (patch_side, patch_side, 3)
    maps : sequence of ndarray of shape (n_positions, n_positions)
        The word's code at each position of each patch.
    mpp : float, optional
        Microns per pixel of the patches, for a scale bar.

    Returns
    -------
    Figure
    """
    figure, axes = plt.subplots(2, len(patches) + 1, figsize=(1.7 * (len(patches) + 1), 3.8))
    plot_words(word[None], axes[0, 0]).set_title("The word")
    axes[1, 0].set_axis_off()
    axes[1, 0].text(0.5, 0.5, "Its code at\neach position", ha="center", va="center")
    for (top, bottom), patch, codes in zip(axes.T[1:], patches, maps, strict=True):
        stride = (len(patch) - len(word)) // max(1, len(codes) - 1)
        y, x = stride * np.array(np.unravel_index(codes.argmax(), codes.shape))
        draw_boxes(plot_image(patch, top, mpp=mpp), np.array([x - 0.5, y - 0.5, len(word), len(word)]))
        plot_image(codes, bottom).images[0].set(cmap="magma", clim=(0, np.max(maps)))
    return figure
