"""Dundar et al. 2010, section 4: cluster a region's colors, then describe the components' texture.

The paper says that clustering in Lab segments "different cytological components", that Haralick descriptors
"for each channel" characterize those components' texture, and that there are nine features. It lists none.
Our reading takes the one component that its Figure 1 shows, the nuclei. Each channel has a co-occurrence
matrix of the neighbors that both lie in a nucleus, and gives Haralick's first three statistics of it.
"""

import cv2
import numpy as np

from ovlib._utils.jit import njit
from ovlib.errors import InputError
from ovlib.features._color_clustering import cluster_colors
from ovlib.features.base import PatchFeatures

GRAY_LEVELS = 16
STATISTICS = ("angular second moment", "contrast", "correlation")
FEATURE_NAMES = tuple(f"{channel} {statistic}" for channel in "Lab" for statistic in STATISTICS)


class HaralickFeatures(PatchFeatures):
    """The nine texture features of Dundar et al. 2010, section 4, in the order of `FEATURE_NAMES`.

    It has no parameters, and `fit` learns nothing.
    """

    learns = False
    whole_regions = True

    def describe_region(self, image: np.ndarray) -> np.ndarray:
        """Compute the features of one region: segment it, then describe each channel within the nuclei.

        Parameters
        ----------
        image : ndarray of shape (h, w, 3), uint8
            An RGB region.

        Returns
        -------
        ndarray of shape (9,), float32
        """
        lab = _convert_to_lab(image)
        is_nucleus = cluster_colors(lab) == 0
        channels = [quantize_channel(channel) for channel in cv2.split(lab)]
        matrices = [compute_cooccurrence(channel, is_nucleus, GRAY_LEVELS) for channel in channels]
        return np.concatenate([compute_statistics(counts) for counts in matrices], dtype=np.float32)

    def transform(self, patches: np.ndarray, level: int = 0) -> np.ndarray:
        """Apply `describe_region` to each region.

        Parameters
        ----------
        patches : ndarray of shape (n, h, w, 3), uint8
            RGB patches.
        level : int, default=0
            Ignored.

        Returns
        -------
        ndarray of shape (n, 9), float32
        """
        return np.array([self.describe_region(p) for p in patches], np.float32).reshape(
            -1, len(FEATURE_NAMES)
        )


def quantize_channel(channel: np.ndarray) -> np.ndarray:
    """Reduce a channel to 16 equally frequent gray levels, which removes the stain's intensity.

    This is the equal-probability quantization of Haralick et al. 1973.

    Parameters
    ----------
    channel : ndarray of shape (h, w), uint8

    Returns
    -------
    ndarray of shape (h, w), uint8
    """
    return cv2.equalizeHist(channel) // (256 // GRAY_LEVELS)


def segment_components(image: np.ndarray) -> np.ndarray:
    """Segment a region into four cytological components, by K-means on its Lab colors (section 4).

    The centroids are fitted on this image alone, so they adapt to its stain. If it has no nuclei,
    component 0 is only its darkest part.

    Parameters
    ----------
    image : ndarray of shape (h, w, 3), uint8
        An RGB region.

    Returns
    -------
    ndarray of shape (h, w), uint8
        Each pixel's component, from the darkest (0, nuclei) to the lightest (3).
    """
    return cluster_colors(_convert_to_lab(image))


@njit(cache=True, nogil=True)
def compute_cooccurrence(gray: np.ndarray, mask: np.ndarray, levels: int) -> np.ndarray:
    """Compute the gray-level co-occurrence matrix of the 8-neighbors that are both in a mask.

    Parameters
    ----------
    gray : ndarray of shape (h, w), integers in [0, levels)
    mask : ndarray of shape (h, w), bool
    levels : int
        Number of gray levels, below 256.

    Returns
    -------
    ndarray of shape (levels, levels)
        Symmetric: entry (i, j) counts the pixels of level i with a neighbor of level j.
    """
    if gray.shape != mask.shape or gray.min() < 0 or not gray.max() < levels < 256:
        raise ValueError("gray must have the shape of mask and values in [0, levels), with levels < 256")
    # Pixels outside the mask or the image get an extra gray level, so that the loop needs no branch.
    height, width = gray.shape
    padded = np.full((height + 1, width + 2), levels, np.uint8)
    for y in range(height):
        for x in range(width):
            padded[y, x + 1] = gray[y, x] if mask[y, x] else levels
    # Each direction has its own counters, so that consecutive increments have no data dependency.
    counts = np.zeros((levels + 1, 4, levels + 1), np.uint32)
    for y in range(height):
        center, right, left_below = padded[y, 1:], padded[y, 2:], padded[y + 1]
        below, right_below = left_below[1:], left_below[2:]
        for x in range(width):
            level = center[x]
            counts[level, 0, right[x]] += 1
            counts[level, 1, left_below[x]] += 1
            counts[level, 2, below[x]] += 1
            counts[level, 3, right_below[x]] += 1
    total = np.zeros((levels, levels), np.int64)
    for direction in range(4):
        total += counts[:levels, direction, :levels]
    return total + total.T


@njit(cache=True, nogil=True)
def compute_statistics(counts: np.ndarray) -> np.ndarray:
    """Compute Haralick's first three statistics of a co-occurrence matrix, normalized to p(i, j).

    Parameters
    ----------
    counts : ndarray of shape (levels, levels)
        A symmetric co-occurrence matrix.

    Returns
    -------
    ndarray of shape (3,)
        The angular second moment, sum p^2; the contrast, sum (i - j)^2 p; and the correlation of i and j,
        which is 1 for a constant image. All three are 0 if `counts` is zero.
    """
    if not counts.any():
        return np.zeros(3)
    p, level = counts / counts.sum(), np.arange(len(counts))
    marginal = counts.sum(axis=1) / counts.sum()
    variance = (marginal * (level - (marginal * level).sum()) ** 2).sum()
    contrast = (p * (level[:, None] - level) ** 2).sum()
    # The two marginal distributions are equal, so contrast = 2 (variance - covariance).
    correlation = 1 - contrast / (2 * variance) if variance > 0 else 1.0
    return np.array([(p**2).sum(), contrast, correlation])


def _convert_to_lab(image: np.ndarray) -> np.ndarray:
    """Return OpenCV's 8-bit Lab: L scaled to 0-255, and a and b offset by 128."""
    image = np.asarray(image)
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise InputError(f"image must be a uint8 RGB array (h, w, 3), got {image.dtype} {image.shape}")
    return cv2.cvtColor(image, cv2.COLOR_RGB2Lab)
