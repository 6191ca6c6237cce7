"""K-means features (BenTaieb et al. 2017, section 3.3).

A *descriptor* is a small square of pixels, whose side is the *receptive field*. K-means clusters whitened
descriptors into a *dictionary* of *visual words* (section 3.3.1). A patch is then encoded by the activation
of each word, max-pooled over each quadrant (section 3.3.2).
"""

from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ovlib._utils.labels import encode_labels
from ovlib._utils.validation import require_choice, require_count, require_seed
from ovlib.errors import InputError
from ovlib.features._kernel import VARIANCE_FLOOR, FilterEncoder
from ovlib.features.base import argsort_patches, check_patches
from ovlib.features.clustering import fit_kmeans

ZCA_EPSILON = 0.1  # added to each eigenvalue, so that whitening does not amplify noise (Coates et al. 2011)
MAX_RECEPTIVE_FIELD = 64


def sample_descriptors(
    patches: np.ndarray, side: int, n: int, rng: np.random.Generator, indices: np.ndarray | None = None
) -> np.ndarray:
    """Sample descriptors at random positions of random patches (section 3.3.1).

    Parameters
    ----------
    patches : ndarray of shape (n_patches, h, w, 3), uint8
    side : int
        Receptive field in pixels.
    n : int
        Number of descriptors.
    rng : numpy.random.Generator
    indices : ndarray of int, optional
        Indices of the patches to sample from. By default, all.

    Returns
    -------
    ndarray of shape (n, 3 * side**2), uint8
        Each descriptor, flattened row by row.
    """
    pixel_rows = patches.reshape(*patches.shape[:2], -1)
    windows = sliding_window_view(pixel_rows, (side, 3 * side), axis=(1, 2))[:, :, ::3]
    patch_indices = rng.choice(len(patches) if indices is None else indices, n)
    top, left = (rng.integers(size, size=n) for size in windows.shape[1:3])
    return windows[patch_indices, top, left].reshape(n, -1)


def normalize_descriptors(descriptors: np.ndarray) -> np.ndarray:
    """Remove each descriptor's brightness and contrast: (x - mean(x)) / sqrt(var(x) + 10).

    The paper specifies no normalization. This is that of Coates et al. 2011, whom it follows.

    Parameters
    ----------
    descriptors : ndarray of shape (n, d)
        Pixel values from 0 to 255.

    Returns
    -------
    ndarray of shape (n, d), float32
    """
    centered = descriptors.astype(np.float32)
    centered -= centered.mean(axis=1, keepdims=True)
    variance = np.einsum("ij,ij->i", centered, centered) / centered.shape[1]
    centered /= np.sqrt(variance + VARIANCE_FLOOR)[:, None]
    return centered


def compute_zca_matrix(centered: np.ndarray) -> np.ndarray:
    """Return the symmetric matrix that decorrelates `centered` (n, d) with the least displacement."""
    covariance = (centered.T @ centered).astype(float) / len(centered)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    return (eigenvectors / np.sqrt(eigenvalues + ZCA_EPSILON)) @ eigenvectors.T


class KMeansEncoder(TransformerMixin, BaseEstimator):
    """Encode a patch by the maximum activation of each visual word in each quadrant.

    A normalized descriptor d is whitened to u = (d - mean_) @ whitening_. The activation of word k is::

        z_k = |u - centroids_[k]|^2           (eq. 8)
        f_k = max(0, mean(z) - z_k)           (eq. 7)

    Parameters
    ----------
    n_words : int, default=200
        Dictionary size K, from the number of classes to `n_descriptors`.
    receptive_field : int, default=4
        Side of a descriptor in pixels, at most 64.
    stride : int, default=1
        Distance in pixels between the descriptors that `transform` encodes.
    random_state : int, Generator or None, default=None
        Seed of the descriptor sample and of the initial centroids.
    n_descriptors : int, default=60000
        Number of descriptors that `fit` samples.
    class_specific : bool, default=False
        Give each class an equal number of descriptors and words (the CSP dictionary of section 4.2).

    Attributes
    ----------
    mean_ : ndarray of shape (d,)
        Mean of the normalized descriptors, where d = 3 * receptive_field**2.
    whitening_ : ndarray of shape (d, d)
        ZCA whitening matrix.
    centroids_ : ndarray of shape (n_words, d)
        The visual words, in whitened space.
    word_labels_ : ndarray of shape (n_words,)
        The class of each word. Set only if `class_specific`.
    """

    _filter_encoder: FilterEncoder | None = None

    def __init__(
        self,
        n_words: int = 200,
        receptive_field: int = 4,
        stride: int = 1,
        random_state: int | None = None,
        n_descriptors: int = 60_000,
        class_specific: bool = False,
    ) -> None:
        self.n_words = n_words
        self.receptive_field = receptive_field
        self.stride = stride
        self.random_state = random_state
        self.n_descriptors = n_descriptors
        self.class_specific = class_specific

    def fit(self, patches: Any, y: Any = None) -> Self:
        """Learn the dictionary (section 3.3.1). It depends neither on patch order nor on class names.

        Parameters
        ----------
        patches : array-like of shape (n, h, w, 3), uint8
        y : array-like of shape (n,), optional
            The class of each patch. Used only if `class_specific`.

        Returns
        -------
        self
        """
        patches = self._check_patches(patches, min_count=1)
        require_choice((False, True), class_specific=self.class_specific)
        require_count(n_words=self.n_words, n_descriptors=self.n_descriptors)
        require_seed(self.random_state)
        classes, class_indices = encode_labels(y if self.class_specific else [0] * len(patches), len(patches))
        if not len(classes) <= self.n_words <= self.n_descriptors:
            limits = f"from {len(classes)} to n_descriptors={self.n_descriptors}"
            raise InputError(f"n_words must be {limits}, got {self.n_words}")

        # 1. Sample equally many descriptors from each class, in an order that depends on content alone.
        rng = np.random.default_rng(self.random_state)
        order, class_order = argsort_patches(patches, class_indices)
        groups = [order[class_indices[order] == index] for index in class_order]
        group_size = self.n_descriptors // len(groups)
        samples = [sample_descriptors(patches, self.receptive_field, group_size, rng, g) for g in groups]
        descriptors = normalize_descriptors(np.concatenate(samples))

        # 2. Whiten the descriptors of all classes together.
        self.mean_ = descriptors.mean(axis=0, dtype=float)
        descriptors -= self.mean_.astype(np.float32)
        self.whitening_ = compute_zca_matrix(descriptors)
        whitened = np.split(descriptors @ self.whitening_.astype(np.float32), len(groups))

        # 3. Cluster the descriptors of each class into its part of the dictionary.
        word_counts = [len(words) for words in np.array_split(np.arange(self.n_words), len(groups))]
        centroids = [fit_kmeans(u, count, rng) for u, count in zip(whitened, word_counts, strict=True)]
        self.centroids_ = np.concatenate(centroids)
        if self.class_specific:
            self.word_labels_ = np.repeat(classes[class_order].tolist(), word_counts)
        return self

    def transform(self, patches: Any) -> np.ndarray:
        """Apply eq. 7-8 to every descriptor, and max-pool over quadrants (section 3.3.2).

        Parameters
        ----------
        patches : array-like of shape (n, h, w, 3), uint8
            With sides of at least `receptive_field + stride`, so that each quadrant has a descriptor.

        Returns
        -------
        ndarray of shape (n, 4 * n_words), float32
            The top left, top right, bottom left and bottom right quadrants, in that order. The middle one
            of an odd number of descriptor rows or columns belongs to the top or left.
        """
        patches = self._check_patches(patches, min_count=0)
        return self._get_filter_encoder().encode_patches(patches, self.receptive_field, self.stride)

    def transform_invariant(self, patches: Any) -> np.ndarray:
        """Average `transform` over the quadrants and a patch's 8 rotations and reflections. Not in the paper.

        Parameters
        ----------
        patches : array-like of shape (n, h, w, 3), uint8

        Returns
        -------
        ndarray of shape (n, n_words), float32
        """
        patches = self._check_patches(patches, min_count=0)
        return self._get_filter_encoder().encode_orientations(patches, self.receptive_field, self.stride)

    def _get_filter_encoder(self) -> FilterEncoder:
        """Eq. 7-8 reduce to a bank of linear filters, derived in `_kernel` and built once for each fit."""
        check_is_fitted(self)
        if self._filter_encoder is None or self._filter_encoder.centroids is not self.centroids_:
            self._filter_encoder = FilterEncoder(
                self.mean_, self.whitening_, self.centroids_, self.receptive_field
            )
        return self._filter_encoder

    def words(self) -> np.ndarray:
        """Return the visual words as images, with the whitening inverted.

        Returns
        -------
        ndarray of shape (n_words, receptive_field, receptive_field, 3)
        """
        check_is_fitted(self)
        pixels = self.centroids_ @ np.linalg.inv(self.whitening_) + self.mean_
        return pixels.reshape(-1, self.receptive_field, self.receptive_field, 3)

    def _check_patches(self, patches: Any, min_count: int) -> np.ndarray:
        require_count(1, MAX_RECEPTIVE_FIELD, receptive_field=self.receptive_field)
        require_count(stride=self.stride)
        return check_patches(patches, self.receptive_field + self.stride, min_count)
