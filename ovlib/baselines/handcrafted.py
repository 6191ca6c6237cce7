"""Handcrafted features: the "H-D" column of BenTaieb's Table 3."""

from dataclasses import dataclass

import cv2
import numpy as np

from ovlib._utils.validation import require_count
from ovlib.baselines.unsupervised import UnsupervisedFeatures, assign_words, compute_histograms, learn_words

COLOR_BINS = 16
SIFT_WINDOW = 16
LBP_RADII = (1, 2)
NEIGHBOR_OFFSETS = [(0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)]

# Tissue has no canonical orientation, so the 256 patterns are merged into 36 rotation-invariant classes.
_MIN_ROTATION = [min((code >> shift | code << 8 - shift) & 255 for shift in range(8)) for code in range(256)]
PATTERNS, PATTERN_INDEX_BY_CODE = np.unique(_MIN_ROTATION, return_inverse=True)


def convert_to_gray(patches: np.ndarray) -> np.ndarray:
    return np.array([cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY) for patch in patches])


def compute_binary_patterns(gray: np.ndarray, radius: int) -> np.ndarray:
    """Return each interior pixel's pattern index: which of 8 neighbors on a square are at least as bright."""
    height, width = gray.shape[1:]

    def shift_image(dy: int, dx: int) -> np.ndarray:
        return gray[:, radius + dy : height - radius + dy, radius + dx : width - radius + dx]

    center = shift_image(0, 0)
    code = np.zeros_like(center)
    for dy, dx in NEIGHBOR_OFFSETS:
        code += code
        code += shift_image(dy * radius, dx * radius) >= center
    return PATTERN_INDEX_BY_CODE.take(code)


def compute_dense_sift(gray: np.ndarray, step: int) -> np.ndarray:
    """Return (n, windows, 128) upright SIFT descriptors of 16 px windows, `step` px apart."""
    rows, columns = (range(SIFT_WINDOW // 2, side - SIFT_WINDOW // 2 + 1, step) for side in gray.shape[1:])
    # OpenCV's window is six times the size of its key point.
    grid = [cv2.KeyPoint(x, y, SIFT_WINDOW / 6, angle=0) for y in rows for x in columns]
    sift = cv2.SIFT.create(nOctaveLayers=1, sigma=0.8)  # the default of 1.6 px would blur the chromatin
    return np.array([sift.compute(image, grid)[1] for image in gray])


@dataclass(eq=False, repr=False)
class HandcraftedFeatures(UnsupervisedFeatures):
    """RGB histograms, a bag of SIFT words and local binary patterns (BenTaieb et al. 2017, section 4.2).

    The paper names the three components but no hyperparameters. Only the SIFT vocabulary is learned.
    The output has `3 * 16 + n_words + 2 * 36` features.

    Parameters
    ----------
    n_words : int, default=100
        Size of the SIFT vocabulary.
    step : int, default=8
        Spacing of the SIFT windows in pixels.
    n_descriptors : int, default=15000
        Approximate number of descriptors from which the vocabulary is learned.
    random_state : int or None, default=0
        Seeds the sampling and K-means.
    """

    n_words: int = 100
    step: int = 8
    n_descriptors: int = 15_000
    random_state: int | None = 0

    def _check_parameters(self) -> None:
        require_count(n_words=self.n_words, step=self.step, n_descriptors=self.n_descriptors)

    def _get_min_patch_size(self) -> int:
        return SIFT_WINDOW

    def _fit_level(self, patches: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        # Non-overlapping windows, so that the descriptors come from as many patches as possible.
        windows_per_patch = (patches.shape[1] // SIFT_WINDOW) * (patches.shape[2] // SIFT_WINDOW)
        gray = convert_to_gray(patches[: self.n_descriptors // windows_per_patch + 1])
        return learn_words(np.concatenate(compute_dense_sift(gray, SIFT_WINDOW)), self.n_words, rng)

    def _encode_patches(self, patches: np.ndarray, words: np.ndarray) -> np.ndarray:
        gray, bins = convert_to_gray(patches), patches // (256 // COLOR_BINS)
        color = [compute_histograms(bins[..., channel], COLOR_BINS) for channel in range(3)]
        word_indices = assign_words(compute_dense_sift(gray, self.step), words)
        patterns = (compute_binary_patterns(gray, radius) for radius in LBP_RADII)
        texture = [compute_histograms(indices, len(PATTERNS)) for indices in patterns]
        return np.hstack([*color, compute_histograms(word_indices, len(words)), *texture])
