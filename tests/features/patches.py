"""Synthetic patches, and a reference implementation of the K-means encoding."""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial.distance import cdist


def encode_reference(encoder, patch):
    """Evaluate eq. 7-8 and quadrant pooling directly, in float64."""
    side, stride = encoder.receptive_field, encoder.stride
    windows = sliding_window_view(patch.astype(float), (side, side, 3))[::stride, ::stride, 0]
    d = windows.reshape(-1, 3 * side * side)
    d = (d - d.mean(axis=1, keepdims=True)) / np.sqrt(d.var(axis=1, keepdims=True) + 10)
    z = cdist((d - encoder.mean_) @ encoder.whitening_, encoder.centroids_, "sqeuclidean")
    f = np.maximum(0, z.mean(axis=1, keepdims=True) - z).reshape(*windows.shape[:2], -1)
    return np.concatenate(
        [q.max(axis=(0, 1)) for half in np.array_split(f, 2) for q in np.array_split(half, 2, 1)]
    )


def assert_matches_equations(encoder, patches):
    for patch, features in zip(patches, encoder.transform(patches), strict=True):
        expected = encode_reference(encoder, patch)
        assert np.abs(features - expected).max() <= 1e-4 * expected.max()


def make_smooth_patches(n, height, width, seed=0):
    rng = np.random.default_rng(seed)
    coarse = rng.integers(0, 256, (n, height // 4 + 2, width // 4 + 2, 3), dtype=np.uint8)
    return np.stack([cv2.resize(image, (width, height), interpolation=cv2.INTER_CUBIC) for image in coarse])


def make_noise_patches(n, side):
    return np.random.default_rng(0).integers(256, size=(n, side, side, 3), dtype=np.uint8)
