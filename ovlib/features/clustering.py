"""Lloyd's K-means in integer arithmetic, so that a seed gives the same centroids for any thread count."""

from functools import partial
from typing import Any

import numpy as np

from ovlib._utils import int16_products as int16
from ovlib._utils.int16_products import LANES, TILE_ROWS, VECTORS, TileBuilder, compute_row_addresses
from ovlib._utils.jit import njit
from ovlib._utils.parallel import parallel_map

ITERATION_COUNT = 20
BLOCK_SIZE = 8192  # points in one thread task


def fit_kmeans(points: np.ndarray, n_words: int, rng: np.random.Generator) -> np.ndarray:
    """Return the centroids (n_words, d) of `points` (n, d), from random unit vectors (section 3.3.1)."""
    n_points, width = points.shape
    scale = 32000 / max(1.0, float(np.sqrt(np.einsum("ij,ij->i", points, points).max())))
    quantized = np.zeros((n_points, width + width % 2), np.int16)
    quantized[:, :width] = np.rint(points * scale)
    blocks = [int16.pack_rows(quantized[i : i + BLOCK_SIZE]) for i in range(0, n_points, BLOCK_SIZE)]

    centroids = np.zeros((n_words, quantized.shape[1]))
    centroids[:, :width] = rng.standard_normal((n_words, width))
    centroids *= scale / np.linalg.norm(centroids, axis=1, keepdims=True)
    sums, labels = np.zeros(centroids.shape, np.int64), np.full(n_points, -1, np.int32)
    for _ in range(ITERATION_COUNT):
        assign_block = partial(find_nearest_centroids, centroids=np.rint(centroids).astype(np.int16))
        _update_sums(quantized, np.concatenate(parallel_map(assign_block, blocks)), labels, sums)
        counts = np.bincount(labels, minlength=n_words)
        centroids = sums / np.maximum(counts, 1)[:, None]
        centroids[counts == 0] = quantized[rng.integers(n_points, size=np.count_nonzero(counts == 0))]
    return centroids[:, :width] / scale


@njit(cache=True, nogil=True)
def _update_sums(points: np.ndarray, new_labels: np.ndarray, labels: np.ndarray, sums: np.ndarray) -> None:
    """Update `labels` and each cluster's sum for the points that changed cluster."""
    for i in range(len(points)):
        old, new = labels[i], new_labels[i]
        if new != old:
            for j in range(points.shape[1]):
                sums[new, j] += points[i, j]
            if old >= 0:
                for j in range(points.shape[1]):
                    sums[old, j] -= points[i, j]
            labels[i] = new


def _update_argmax(tile: TileBuilder, sums: Any, _: int, row: Any, column: Any, bias: Any, out: Any) -> None:
    """The epilogue that keeps each vector's maxima of `sums + bias[row]` in `out`, followed by their rows."""
    builder, score_index = tile.builder, tile.compute_index(column, 0, 2)
    scores = builder.add(sums, tile.broadcast_scalar(tile.load_value(bias, row, int16.INT32)))
    is_greater = builder.icmp_signed(">", scores, tile.load_value(out, score_index, int16.INT_VECTOR))
    rows = tile.broadcast_scalar(builder.trunc(row, int16.INT32))
    for new, index in ((scores, score_index), (rows, tile.compute_index(score_index, LANES))):
        old = tile.load_value(out, index, int16.INT_VECTOR)
        tile.store_value(builder.select(is_greater, new, old), out, index)


_argmax_tile = int16.make_tile(VECTORS, _update_argmax)


def find_nearest_centroids(packed_points: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Return the index of the int16 centroid nearest to each point. All norms must be below 2^15."""
    starts, offsets = compute_row_addresses(centroids)
    squared_norms = np.einsum("ij,ij->i", centroids, centroids, dtype=np.int64)
    bias = (-squared_norms // 2).astype(np.int32)[starts // centroids.shape[1]]
    out = np.full((len(packed_points), 2, LANES), -(2**31), np.int32)
    _run_argmax_tiles(centroids, starts, offsets, packed_points, bias, out)
    return out[:, 1].ravel()


@njit(cache=True, nogil=True)
def _run_argmax_tiles(
    centroids: np.ndarray,
    starts: np.ndarray,
    offsets: np.ndarray,
    packed: np.ndarray,
    bias: np.ndarray,
    out: np.ndarray,
) -> None:
    for vector in range(0, len(packed), VECTORS):
        for row in range(0, len(starts), TILE_ROWS):
            _argmax_tile(centroids, starts, offsets, packed, row, vector, bias, out)
