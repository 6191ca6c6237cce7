"""Deterministic K-means on the Lab colors of one image, fitted on a sample of its pixels."""

import numpy as np

from ovlib._utils.jit import njit

N_COMPONENTS = 4  # H&E distinguishes nuclei, cytoplasm, stroma, and unstained lumen or glass
SAMPLE_SIZE = 1024


def cluster_colors(lab: np.ndarray) -> np.ndarray:
    """Return each pixel's cluster, uint8 (h, w), numbered by increasing lightness."""
    pixels = lab.reshape(-1, 3)
    # The golden-ratio sequence covers the image evenly, and does not alias with the row length.
    fractions = np.arange(SAMPLE_SIZE) * 0.6180339887498949 % 1
    sample = pixels[(fractions * len(pixels)).astype(np.intp)]
    labels = np.empty(SAMPLE_SIZE, np.uint8)  # initially, equal-count bands of lightness
    labels[np.argsort(sample[:, 0], kind="stable")] = np.arange(SAMPLE_SIZE) * N_COMPONENTS // SAMPLE_SIZE
    centroids = _fit_centroids(sample, labels)
    return _assign_pixels(pixels, centroids[np.argsort(centroids[:, 0], kind="stable")]).reshape(
        lab.shape[:2]
    )


@njit(cache=True, nogil=True)
def _fit_centroids(sample: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Run Lloyd's algorithm from the clusters `labels`, and return the centroids."""
    centroids = np.zeros((N_COMPONENTS, 3), np.float32)
    for _ in range(50):
        sums, sizes = np.zeros((N_COMPONENTS, 3)), np.zeros(N_COMPONENTS)
        for pixel, label in enumerate(labels):
            sizes[label] += 1
            for channel in range(3):
                sums[label, channel] += sample[pixel, channel]
        for k in np.flatnonzero(sizes):
            for channel in range(3):
                centroids[k, channel] = sums[k, channel] / sizes[k]
        previous, labels = labels, _assign_pixels(sample, centroids)
        if (previous == labels).all():
            break
    return centroids


@njit(cache=True, nogil=True)
def _assign_pixels(pixels: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    labels = np.empty(len(pixels), np.uint8)
    flat = pixels.ravel()  # a compile-time stride lets LLVM vectorize the loop
    for i in range(len(labels)):
        nearest, min_distance = 0, np.float32(np.inf)
        for k in range(N_COMPONENTS):
            lightness = (flat[3 * i] - centroids[k, 0]) * np.float32(100 / 255)  # back to CIE units
            distance = lightness**2 + (flat[3 * i + 1] - centroids[k, 1]) ** 2
            distance += (flat[3 * i + 2] - centroids[k, 2]) ** 2
            if distance < min_distance:
                nearest, min_distance = k, distance
        labels[i] = nearest
    return labels
