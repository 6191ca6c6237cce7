"""One layer of convolutional sparse coding, used by the CSC and DN baselines."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ovlib._utils.jit import njit
from ovlib._utils.validation import MAX_POSITIVE, require_between, require_count

BATCH_SIZE = 24


def subtract_local_mean(patches: np.ndarray) -> np.ndarray:
    """Subtract 80% of the local mean color, which the filters would otherwise have to encode."""
    images = patches.astype(np.float32)
    for image in images:
        image -= 0.8 * cv2.blur(image, (9, 9))
    return images


def extract_windows(maps: np.ndarray, size: int, stride: int = 1, pad: int = 0) -> np.ndarray:
    """Convert (n, h, w, c) to (n, rows, columns, size * size * c), after zero-padding by `pad`."""
    if pad:
        n, height, width, channels = maps.shape
        padded = np.zeros((n, height + 2 * pad, width + 2 * pad, channels), maps.dtype)
        padded[:, pad:-pad, pad:-pad] = maps
        maps = padded
    view = sliding_window_view(maps, (size, size), axis=(1, 2))[:, ::stride, ::stride]
    return view.transpose(0, 1, 2, 4, 5, 3).reshape(*view.shape[:3], -1)


def _multiply_per_image(maps: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Use one matrix product per image, so that rounding does not depend on the rest of the batch."""
    return (maps.reshape(len(maps), -1, len(matrix)) @ matrix).reshape(*maps.shape[:3], -1)


def apply_max_pooling(codes: np.ndarray, stride: int) -> np.ndarray:
    """Return the maximum of 2 x 2 positions at every `stride` positions, zero-padding the far edges."""
    codes = np.pad(codes, [(0, 0), (0, 1), (0, 1), (0, 0)])
    rows = np.maximum(codes[:, :-1:stride], codes[:, 1::stride])
    return np.maximum(rows[:, :, :-1:stride], rows[:, :, 1::stride])


def compute_descriptors(codes: np.ndarray) -> np.ndarray:
    """Convert (n, h, w, n_filters) codes to their square roots, of shape (n, h * w, n_filters)."""
    return np.sqrt(codes.reshape(len(codes), -1, codes.shape[3]))


@dataclass(eq=False, repr=False)
class ConvolutionalCoder(BaseEstimator):
    """Represents an image x as a sparse sum of shifted filters (Zeiler et al. 2010).

        minimize  |x - sum_k d_k * z_k|^2 / 2 + penalty * sum_k |z_k|_1,   with z >= 0 and |d_k| = 1

    x is `(image - mean_) / scale_`, which gives the training windows a mean squared norm of 1.

    Parameters
    ----------
    n_filters : int
    stride : int
        Spacing of the filters in pixels. They are twice as wide, so neighbors overlap.
    penalty : float
        Weight of the L1 norm.
    n_steps : int
        Iterations of FISTA (Beck and Teboulle 2009) that compute the codes.
    n_batches : int
        Number of filter updates.
    """

    n_filters: int
    stride: int
    penalty: float
    n_steps: int
    n_batches: int

    def fit(self, images: np.ndarray, rng: np.random.Generator) -> Self:
        """Alternate between codes and least-squares filters, on mini-batches of (n, h, w, c) images."""
        k, stride, channels = self.n_filters, self.stride, images.shape[3]
        require_count(n_filters=k, stride=stride, n_steps=self.n_steps, n_batches=self.n_batches)
        require_between(0, MAX_POSITIVE, penalty=self.penalty)
        pixels = rng.choice(images.reshape(-1, channels), 100_000).astype(float)
        self.mean_ = pixels.mean(axis=0).astype(np.float32)
        self.scale_ = float(2 * stride * np.sqrt(pixels.var(axis=0).sum())) or 1.0
        self._set_filters(rng.standard_normal((k, 2 * stride, 2 * stride, channels)))

        # Each stride x stride tile of an image is a linear function of the four codes that overlap it.
        gram, targets = np.zeros((4 * k, 4 * k)), np.zeros((4 * k, stride * stride * channels))
        for _ in range(self.n_batches):
            batch = rng.choice(images, BATCH_SIZE)
            codes = extract_windows(self.transform(batch), 2, pad=1).reshape(-1, 4 * k)
            tiles = extract_windows(self._standardize_images(batch), stride, stride).reshape(len(codes), -1)
            gram = gram / 2 + codes.T @ codes  # exponential decay of the codes of older filters
            targets = targets / 2 + codes.T @ tiles
            # A small proximal term toward the current filters keeps the unused ones well defined.
            damping = 0.01 * gram.diagonal().mean() + 1e-6
            current = self._get_quadrants().reshape(targets.shape)
            solved = np.linalg.solve(gram + damping * np.eye(4 * k), targets + damping * current)
            quadrants = solved.reshape(2, 2, k, stride, stride, channels)[::-1, ::-1]
            self._set_filters(quadrants.transpose(2, 0, 3, 1, 4, 5).reshape(self.filters_.shape))
        return self

    def transform(self, images: np.ndarray) -> np.ndarray:
        """Encode float32 (n, h, w, c) images as (n, h // stride - 1, w // stride - 1, n_filters) codes."""
        check_is_fitted(self)
        windows = extract_windows(self._standardize_images(images), 2 * self.stride, self.stride)
        dictionary = self.filters_.reshape(self.n_filters, -1).T
        correlations = _multiply_per_image(windows, dictionary) - self.penalty
        # Row k of each block is what a unit code of filter k adds to a row of its 3 x 3 neighbors.
        overlaps = self.gram_.reshape(3, 3, self.n_filters, -1)[::-1, ::-1].transpose(2, 0, 1, 3)
        rows = np.ascontiguousarray(overlaps, correlations.dtype).reshape(self.n_filters, 3, -1)
        return _make_fista(self.n_filters)(
            correlations, rows, correlations.dtype.type(self.step_), self.n_steps
        )

    def compute_pooled_codes(self, images: np.ndarray, pool_stride: int) -> np.ndarray:
        return apply_max_pooling(self.transform(images), pool_stride)

    def _standardize_images(self, images: np.ndarray) -> np.ndarray:
        rows = images.reshape(*images.shape[:2], -1)  # NumPy is slow to broadcast over three channels
        return ((rows - np.tile(self.mean_, images.shape[2])) / self.scale_).reshape(images.shape)

    def _get_quadrants(self) -> np.ndarray:
        """Return (2, 2, n_filters, pixels): the filter quadrants that the 2 x 2 codes add to a tile."""
        k, stride = self.n_filters, self.stride
        quadrants = self.filters_.reshape(k, 2, stride, 2, stride, -1).transpose(1, 3, 0, 2, 4, 5)
        return quadrants.reshape(2, 2, k, -1)[::-1, ::-1]

    def _set_filters(self, filters: np.ndarray) -> None:
        """Normalize the filters, and precompute FISTA's Gram matrix and step size."""
        norms = np.sqrt((filters**2).sum(axis=(1, 2, 3), keepdims=True))
        self.filters_ = np.ascontiguousarray(filters / norms, np.float32)

        # The inner products of each filter with every filter at the 3 x 3 positions around it.
        k, quadrants = self.n_filters, self._get_quadrants()
        overlaps = np.zeros((3, 3, k, k), np.float32)
        for row, column in np.ndindex(2, 2):
            overlaps[1 - row : 3 - row, 1 - column : 3 - column] += quadrants @ quadrants[row, column].T
        self.gram_ = overlaps.reshape(9 * k, k)

        # The step size is the reciprocal of the largest eigenvalue at any frequency. Six frequencies per axis
        # approximate that eigenvalue to within a factor of cos(15 degrees)^4 = 0.87.
        centered = np.roll(np.pad(overlaps, [(0, 3), (0, 3), (0, 0), (0, 0)]), (-1, -1), axis=(0, 1))
        self.step_ = 0.87 / float(np.linalg.eigvalsh(np.fft.rfft2(centered, axes=(0, 1))).max())


@cache
def _make_fista(k: int) -> Callable:
    """Return FISTA for `k` filters. As a constant, `k` lets the compiler vectorize the short inner loop."""

    @njit(cache=True, nogil=True, fastmath={"contract"})
    def run_fista(correlations: np.ndarray, overlaps: np.ndarray, step: Any, n_steps: int) -> np.ndarray:
        n, height, width, _ = correlations.shape
        codes, zero = np.zeros((n, height, width * k), correlations.dtype), correlations.dtype.type(0)
        extrapolated = np.empty((height, width * k), correlations.dtype)
        product = np.empty((height + 2, (width + 2) * k), correlations.dtype)  # the Gram matrix times that
        nonzero = np.empty(width * k + 1, np.uint64)
        for image in range(n):
            momentum, targets = 1.0, correlations[image].reshape(height, width * k)
            extrapolated[:] = 0
            for iteration in range(n_steps):
                product[:] = 0
                for y in range(height if iteration else 0):
                    z, count = extrapolated[y], 0
                    for j in range(width * k):  # most codes are zero
                        nonzero[count] = j
                        count += z[j] != 0
                    for index in nonzero[:count]:
                        value, source = z[index], index % np.uint64(k)
                        for dy in range(3):
                            for j in range(3 * k):
                                product[y + dy, index - source + np.uint64(j)] += (
                                    value * overlaps[source, dy, j]
                                )
                previous_momentum, momentum = momentum, (1 + (1 + 4 * momentum**2) ** 0.5) / 2
                inertia = correlations.dtype.type((previous_momentum - 1) / momentum)
                for y in range(height):
                    z, row, target, fitted = extrapolated[y], codes[image, y], targets[y], product[y + 1, k:]
                    for j in range(width * k):
                        code = max(z[j] + step * (target[j] - fitted[j]), zero)
                        z[j], row[j] = code + inertia * (code - row[j]), code
        return codes.reshape(correlations.shape)

    return run_fista
