"""Fast evaluation of eq. 7-8 and quadrant pooling: int16 dot products fused with a running maximum.

Let u = (d - mean) W be a whitened descriptor and c_k a word. With the squared distances of eq. 8,
|u|^2 cancels from eq. 7:

    mean(z) - z_k  =  u . 2(c_k - mean c)  +  mean|c|^2 - |c_k|^2  =  u . g_k + h_k

The descriptor is d = (x - mean x) / contrast for pixels x, so that

    u . g_k  =  (x . a_k) / contrast - mean . W g_k

where the filter a_k is W g_k minus its own mean. The terms without x and the clip at zero commute with
max pooling, so they are applied once, at the end. What remains is a filter bank and a running maximum:

1. Filters are rounded to 16 bits, and products are accumulated exactly in 32. Each weight's rounding
   error is passed to later weights along the Cholesky factor of W W', which leaves it in directions where
   descriptors hardly vary. Each filter still sums to exactly zero, so brightness adds no error.
2. A tile of positions x words stays in registers, and reads its pixels directly from the image.
3. u . g_k <= |u| |g_k|. Large patches are visited by decreasing |u|, and a word is skipped once no
   remaining descriptor can exceed its maximum. The sorting is in NumPy, since Numba is slow to compile it.
4. To encode a rotated or reflected patch, the filters are reoriented instead, so a patch is read once.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ovlib._utils import int16_products as int16
from ovlib._utils.int16_products import LANES, TILE_ROWS, VECTORS, TileBuilder, make_tile, pack_rows
from ovlib._utils.jit import njit
from ovlib._utils.parallel import get_worker_count, parallel_map

BATCH_SIZE, BATCH_BYTES = 64, 8_000_000  # maximum count and size of the patches in one thread task
FLIPS = list(product((False, True), repeat=2))  # whether the rows, and the columns, are reversed
LOWEST_SUM = -3e38
CHUNK_SIZE = 16 * TILE_ROWS  # descriptors whose pixels stay in the L1 cache during a pass over the words
VARIANCE_FLOOR = 10.0  # added before dividing by the contrast, on 0-255 pixels (Coates et al. 2011)


class FilterEncoder:
    """A fitted dictionary as filters on pixels: `words` for g_k, `offset` for h_k and `axes` for |u|."""

    def __init__(self, mean: np.ndarray, whitening: np.ndarray, centroids: np.ndarray, side: int) -> None:
        self.centroids, squared_norms = centroids, (centroids**2).sum(axis=1)
        self.words = _make_filters(mean, whitening, 2 * (centroids - centroids.mean(axis=0)), side)
        self.axes = _make_filters(mean, whitening, np.eye(len(mean)), side)
        self.offset = (squared_norms.mean() - squared_norms).astype(np.float32)

    def encode_patches(self, patches: np.ndarray, side: int, stride: int) -> np.ndarray:
        """Return the maximum of eq. 7 over each quadrant of each patch: float32 (n, 4 * n_words)."""
        grids = _list_quadrants(patches.shape[1:3], side, stride, (False, False))
        offsets = _list_pair_offsets(side, patches.shape[2])
        # Sorting costs as much as a few words for each dimension, and small patches have little to prune.
        use_pruning = math.prod(grids[0, 2:]) >= 100 * CHUNK_SIZE
        use_pruning &= len(self.words.filters) >= 8 * len(self.axes.filters)

        def encode_batch(images: np.ndarray) -> np.ndarray:
            best = np.full((len(images), 4, len(self.words.scale)), LOWEST_SUM, np.float32)
            if use_pruning:
                for image, quadrant_maxima in zip(images, best, strict=True):
                    pixels, integral = _integrate_image(image)
                    for grid, maxima in zip(grids, quadrant_maxima, strict=True):
                        descriptors = pixels, *_index_descriptors(integral, grid, side, stride)
                        _scan_with_pruning(descriptors, offsets, self.words, self.axes, maxima)
            else:
                _scan_images(images, grids, side, stride, offsets, self.words.filters[None], best)
            return self._compute_codes(best).reshape(len(images), 4 * len(self.offset))

        return _map_batches(encode_batch, patches)

    def encode_orientations(self, patches: np.ndarray, side: int, stride: int) -> np.ndarray:
        """Return the mean of `encode_patches` over the quadrants and 8 orientations: float32 (n, n_words)."""
        grids = np.vstack([_list_quadrants(patches.shape[1:3], side, stride, flips) for flips in FLIPS])
        offsets, banks = _list_pair_offsets(side, patches.shape[2]), self._oriented_filters

        def encode_batch(images: np.ndarray) -> np.ndarray:
            best = np.full((len(images), len(grids), 2 * len(self.words.scale)), LOWEST_SUM, np.float32)
            _scan_images(images, grids, side, stride, offsets, banks, best)
            codes = self._compute_codes(best.reshape(len(images), len(FLIPS), 4, 2, len(self.words.scale)))
            # Each orientation adds its quadrants in its own order. The sum over orientations is then exact.
            means = codes[:, :, :, 0].mean(axis=2), codes[:, :, [0, 2, 1, 3], 1].mean(axis=2)
            return np.mean(means, axis=(0, 2), dtype=float).astype(np.float32)

        return _map_batches(encode_batch, patches)

    @cached_property
    def _oriented_filters(self) -> np.ndarray:
        """For each of `FLIPS`, the packed filters followed by their transposes, all flipped."""
        both = np.concatenate([self.words.weights, self.words.weights.swapaxes(1, 2)])
        packed = _pack_filters(
            np.concatenate([np.flip(both, tuple(np.flatnonzero(flips) + 1)) for flips in FLIPS])
        )
        return packed.reshape(len(FLIPS), -1, *packed.shape[1:])

    def _compute_codes(self, maxima: np.ndarray) -> np.ndarray:
        """Convert maxima of x . filter / contrast, for the padded words, to eq. 7."""
        projections = maxima * self.words.scale - self.words.shift
        return np.maximum(projections[..., : len(self.offset)] + self.offset, 0)


def _map_batches(encode: Callable[[np.ndarray], np.ndarray], patches: np.ndarray) -> np.ndarray:
    patches_per_worker = math.ceil(len(patches) / get_worker_count())
    size = max(1, min(patches_per_worker, BATCH_SIZE, BATCH_BYTES // math.prod(patches.shape[1:])))
    batches = [patches[start : start + size] for start in range(0, max(1, len(patches)), size)]
    return np.concatenate(parallel_map(lambda batch: encode(np.array(batch, order="C")), batches))


def _list_quadrants(shape: Sequence[int], side: int, stride: int, flips: Sequence[bool]) -> np.ndarray:
    """Return the descriptor grid of each quadrant of a flipped patch: (top, left, row count, column count).

    The coordinates are those of the patch before it is flipped.
    """
    halves = []
    for length, is_flipped in zip(shape, flips, strict=True):
        positions = np.arange(0, length - side + 1, stride)
        halves.append(np.array_split(length - side - positions if is_flipped else positions, 2))
    return np.array([(y.min(), x.min(), len(y), len(x)) for y, x in product(*halves)])


def _list_pair_offsets(side: int, width: int) -> np.ndarray:
    """Return the index of each pair of a descriptor's values in a flat image, from its first."""
    return np.add.outer(3 * width * np.arange(side), np.arange(0, 3 * side, 2)).ravel()


def _update_maxima(tile: TileBuilder, sums: Any, _: int, row: Any, word: Any, gain: Any, best: Any) -> None:
    """The epilogue that sets `best[word:]` to the maximum of itself and `sums * gain[row]`."""
    builder, row_gain = tile.builder, tile.broadcast_scalar(tile.load_value(gain, row, int16.FLOAT32))
    new = builder.fmul(builder.sitofp(sums, int16.FLOAT_VECTOR), row_gain)
    old = tile.load_value(best, word, int16.FLOAT_VECTOR)
    tile.store_value(builder.select(builder.fcmp_ordered(">", new, old), new, old), best, word)


_maximize_wide_tile, _maximize_narrow_tile = make_tile(VECTORS, _update_maxima), make_tile(1, _update_maxima)
_store_narrow_tile = make_tile(1, int16.store_products)


class FilterBank(NamedTuple):
    """Whitened directions g as pixel filters: u . g = scale (x . filter) / contrast - shift."""

    weights: np.ndarray  # int16 (padded count, side, side, 3)
    filters: np.ndarray  # the same, packed
    scale: np.ndarray
    shift: np.ndarray
    norm: np.ndarray


@njit(cache=True, nogil=True)
def _diffuse_rounding(filters: np.ndarray, diffusion: np.ndarray) -> np.ndarray:
    """Round each weight in turn, and subtract its error, scaled by its row of `diffusion`, from the rest."""
    for weights in filters:
        for j in range(len(weights)):
            error, remaining, coefficients = weights[j] - np.rint(weights[j]), weights[j:], diffusion[j, j:]
            for i in range(len(remaining)):
                remaining[i] -= error * coefficients[i]
    return np.rint(filters)


def _make_filters(mean: np.ndarray, whitening: np.ndarray, directions: np.ndarray, side: int) -> FilterBank:
    filters = directions @ whitening.T
    shift = filters @ mean
    filters -= filters.mean(axis=1, keepdims=True)
    # For zero-sum weights the pixel range is equivalent to -128 to 128, so the second bound fits int32.
    scale = np.maximum(np.abs(filters).max(axis=1) / 32700, np.abs(filters).sum(axis=1) / 2**23) + 1e-20
    zero_sum = whitening - whitening.mean(axis=0)
    cholesky = np.linalg.cholesky(zero_sum @ zero_sum.T + 1e-9 * np.eye(len(mean))).T
    diffusion = np.ascontiguousarray(cholesky / np.diag(cholesky)[:, None])
    rounded = _diffuse_rounding(filters / scale[:, None], diffusion)
    weights = np.pad(rounded.astype(np.int16), ((0, -len(rounded) % LANES), (0, 0))).reshape(
        -1, side, side, 3
    )
    statistics = (scale, shift, np.linalg.norm(directions, axis=1))
    padded = (np.pad(values, (0, -len(values) % LANES)).astype(np.float32) for values in statistics)
    return FilterBank(weights, _pack_filters(weights), *padded)


def _pack_filters(weights: np.ndarray) -> np.ndarray:
    """Pack int16 (n, side, side, 3), with each row of pixels padded to a whole number of pairs."""
    count, side = weights.shape[:2]
    rows = np.pad(weights.reshape(count, side, 3 * side), ((0, 0), (0, 0), (0, side % 2)))
    return pack_rows(rows.reshape(count, -1), LANES)


@njit(cache=True, nogil=True)
def _integrate_image(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat int16 image, and the summed-area tables of its values and of their squares."""
    height, width = image.shape[:2]
    pixels = np.zeros(height * width * 3 + 1, np.int16)
    integral = np.zeros((2, height + 1, width + 1), np.uint32)  # differences are exact despite overflow
    for y in range(height):
        first = second = np.int64(0)
        for x in range(width):
            for channel in range(3):
                value = np.int64(image[y, x, channel])
                pixels[np.uint64((y * width + x) * 3 + channel)] = value
                first += value
                second += value * value
            integral[0, y + 1, x + 1] = integral[0, y, x + 1] + first
            integral[1, y + 1, x + 1] = integral[1, y, x + 1] + second
    return pixels, integral


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _index_descriptors(
    integral: np.ndarray, grid: np.ndarray, side: int, stride: int
) -> tuple[np.ndarray, ...]:
    """Return the start index in the flat image, and the gain (1 / contrast), of each descriptor of `grid`."""
    width, rows, columns, n = integral.shape[2] - 1, grid[2], grid[3], 3 * side * side
    padded = -(-rows * columns // TILE_ROWS) * TILE_ROWS
    starts, gain = np.empty(padded, np.int64), np.empty(padded, np.float32)
    for row in range(rows):
        y = grid[0] + row * stride
        top, bottom = integral[:, y], integral[:, y + side]
        for column in range(columns):
            x = grid[1] + column * stride
            a, b = np.uint64(x), np.uint64(x + side)
            first = np.int64(np.uint32(bottom[0, b] - bottom[0, a] - top[0, b] + top[0, a]))
            second = np.int64(np.uint32(bottom[1, b] - bottom[1, a] - top[1, b] + top[1, a]))
            target = np.uint64(row * columns + column)
            starts[target], gain[target] = (y * width + x) * 3, n * second - first * first
    for index in range(rows * columns, padded):  # the first descriptor pads the last tile
        starts[index], gain[index] = starts[0], gain[0]
    for index in range(padded):
        gain[index] = np.float32(n) / np.sqrt(gain[index] + np.float32(VARIANCE_FLOOR * n * n))
    return starts, gain


@njit(cache=True, nogil=True)
def _raise_maxima(
    descriptors: tuple,
    offsets: np.ndarray,
    filters: np.ndarray,
    min_norm: np.ndarray,
    bound: np.ndarray,
    best: np.ndarray,
) -> None:
    """Raise `best` to each word's maximum x . filter / contrast, over (pixels, starts, gain).

    A chunk of descriptors skips the words from the first whose `min_norm` reaches the chunk's `bound`.
    """
    pixels, starts, gain = descriptors
    for first in range(0, len(starts), CHUNK_SIZE):
        tiles, vector = range(first, min(first + CHUNK_SIZE, len(starts)), TILE_ROWS), 0
        while vector < len(filters) and min_norm[vector * LANES] < bound[first]:
            if vector + VECTORS <= len(filters):
                for position in tiles:
                    _maximize_wide_tile(pixels, starts, offsets, filters, position, vector, gain, best)
                vector += VECTORS
            else:
                for position in tiles:
                    _maximize_narrow_tile(pixels, starts, offsets, filters, position, vector, gain, best)
                vector += 1


@njit(cache=True, nogil=True)
def _scan_images(
    images: np.ndarray,
    grids: np.ndarray,
    side: int,
    stride: int,
    offsets: np.ndarray,
    banks: np.ndarray,
    best: np.ndarray,
) -> None:
    """Call `_raise_maxima` for each image and grid, with a bank of filters for every four grids."""
    zeros = np.zeros(best.shape[2], np.float32)  # below every gain, so that no word is skipped
    for index in range(len(images)):
        pixels, integral = _integrate_image(images[index])
        for grid in range(len(grids)):
            starts, gain = _index_descriptors(integral, grids[grid], side, stride)
            _raise_maxima((pixels, starts, gain), offsets, banks[grid // 4], zeros, gain, best[index, grid])


@njit(cache=True, nogil=True, fastmath=True)
def _compute_norms(descriptors: tuple, offsets: np.ndarray, axes: FilterBank) -> np.ndarray:
    """Return |u| for each descriptor."""
    (pixels, starts, gain), (_, filters, scale, shift, _) = descriptors, axes
    norm, sums = np.empty(len(starts), np.float32), np.empty((TILE_ROWS, len(scale)), np.int32)
    for position in range(0, len(starts), TILE_ROWS):
        for vector in range(len(filters)):
            _store_narrow_tile(pixels, starts, offsets, filters, position, vector, gain, sums)
        for p in range(TILE_ROWS):
            square, factor = np.float32(0), gain[position + p]
            for axis in range(len(scale)):
                square += (np.float32(sums[p, axis]) * scale[axis] * factor - shift[axis]) ** 2
            norm[position + p] = np.sqrt(square)
    return norm


def _scan_with_pruning(
    descriptors: tuple, offsets: np.ndarray, words: FilterBank, axes: FilterBank, best: np.ndarray
) -> None:
    """Call `_raise_maxima` on the descriptors by decreasing |u|, and sort the words again between stages."""
    norm = _compute_norms(descriptors, offsets, axes)
    step = norm.max() / np.float32(255) + np.float32(1e-20)
    bucket = (np.float32(255.5) - norm / step).astype(np.uint8)
    order = np.argsort(bucket, kind="stable")  # a radix sort
    pixels, starts, gain = descriptors[0], descriptors[1][order], descriptors[2][order]
    bound = (np.float32(256) - bucket[order]) * step
    rows = words.filters.transpose(0, 2, 1).reshape(len(best), -1).view(np.int16)
    first, last = 0, 4 * CHUNK_SIZE
    while first < len(starts):
        with np.errstate(over="ignore"):  # the |u| that a descriptor needs to raise each word's maximum
            min_norm = (best * words.scale - words.shift) / (words.norm + np.float32(1e-20))
        ranking = np.argsort(np.where(words.norm > 0, min_norm, np.inf))
        stage, ranked_best = (pixels, starts[first:last], gain[first:last]), best[ranking]
        filters = pack_rows(rows[ranking], LANES)
        _raise_maxima(stage, offsets, filters, min_norm[ranking], bound[first:last], ranked_best)
        best[ranking], first, last = ranked_best, last, 3 * last
