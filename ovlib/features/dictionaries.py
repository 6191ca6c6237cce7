"""The MIX, MULTI and CSP dictionaries (BenTaieb et al. 2017, section 4.2)."""

from typing import Self

import cv2
import numpy as np
from sklearn.utils.validation import check_is_fitted

from ovlib._utils.validation import require_choice, require_count
from ovlib.features.base import PatchFeatures, PatchSample, check_level, check_patches, check_samples
from ovlib.features.kmeans import KMeansEncoder

RECEPTIVE_FIELDS = (12, 8, 4, 4)  # in pixels, at 4x, 10x, 20x and 40x (section 3.4)
MIX_RECEPTIVE_FIELD = RECEPTIVE_FIELDS[1]  # that of the level on which Table 3 compares dictionaries
STAIN_MEAN, STAIN_STD = np.array([165, 120, 165]), np.array([45, 55, 45])  # a typical H&E purple, in RGB
INVARIANT_STRIDE_FACTOR = 3
NOISE_STD = 5  # gray levels; a patch with a lower standard deviation is not scaled to full contrast


def normalise_stain(patches: np.ndarray) -> np.ndarray:
    """Give each RGB channel of each patch a fixed mean and standard deviation (Reinhard et al. 2001)."""
    normalized = np.empty_like(patches)
    for index, patch in enumerate(patches):
        mean, std = np.squeeze(cv2.meanStdDev(patch))
        gain = STAIN_STD / np.hypot(std, NOISE_STD)
        normalized[index] = cv2.transform(patch, np.column_stack([np.diag(gain), STAIN_MEAN - gain * mean]))
    return normalized


class KMeansFeatures(PatchFeatures):
    """K-means features for every level of a pyramid (section 4.2).

    Parameters
    ----------
    dictionary : {"mix", "multi", "csp"}, default="csp"
        "mix" learns one dictionary from all levels together. "multi" learns one for each level. "csp"
        (class-specific) learns one for each level, with an equal number of words from each class.
    n_words : int, default=200
        Size K of each dictionary.
    n_descriptors : int, default=60000
        Number of descriptors sampled for each dictionary.
    stride : int, default=1
        Distance in pixels between encoded descriptors.
    random_state : int, default=0
        Seed of each `KMeansEncoder`.
    normalise : bool, default=False
        Normalize the stain of each patch first. This step is not in the paper.

    Attributes
    ----------
    encoders_ : dict of int to KMeansEncoder
        The encoder of each level. For "mix", the only key is 0.
    """

    def __init__(
        self,
        dictionary: str = "csp",
        n_words: int = 200,
        n_descriptors: int = 60_000,
        stride: int = 1,
        random_state: int = 0,
        normalise: bool = False,
    ) -> None:
        self.dictionary = dictionary
        self.n_words = n_words
        self.n_descriptors = n_descriptors
        self.stride = stride
        self.random_state = random_state
        self.normalise = normalise

    @property
    def per_level(self) -> bool:  # type: ignore[override]
        return self.dictionary != "mix"

    def fit(self, samples: dict[int, PatchSample]) -> Self:
        """Learn the dictionaries, each with the receptive field of its level.

        Parameters
        ----------
        samples : dict of int to PatchSample
            Training patches by magnification level, 0 being the coarsest.

        Returns
        -------
        self
        """
        require_choice(("mix", "multi", "csp"), dictionary=self.dictionary)
        require_choice((False, True), normalise=self.normalise)
        check_samples(samples)
        for level in samples:
            require_count(0, len(RECEPTIVE_FIELDS) - 1, level=level)
        if self.per_level:
            self.encoders_ = {
                level: self._fit_encoder(RECEPTIVE_FIELDS[level], sample.patches, sample.labels)
                for level, sample in samples.items()
            }
        else:
            patches = np.concatenate([sample.patches for sample in samples.values()])
            self.encoders_ = {0: self._fit_encoder(MIX_RECEPTIVE_FIELD, patches)}
        return self

    def get_encoder(self, level: int) -> KMeansEncoder:
        """Return the fitted `KMeansEncoder` of the magnification level `level`."""
        check_is_fitted(self)
        key = level if self.per_level else 0
        check_level(key, self.encoders_)
        return self.encoders_[key]

    def transform(self, patches: np.ndarray, level: int) -> np.ndarray:
        """Encode patches with the dictionary of their level (eq. 7-8).

        Parameters
        ----------
        patches : ndarray of shape (n, h, w, 3), uint8
            RGB patches.
        level : int
            Magnification level of `patches`.

        Returns
        -------
        ndarray of shape (n, 4 * n_words), float32
        """
        return self.get_encoder(level).transform(self._preprocess_patches(patches))

    def _preprocess_patches(self, patches: np.ndarray) -> np.ndarray:
        return normalise_stain(check_patches(patches)) if self.normalise else patches

    def _fit_encoder(self, side: int, patches: np.ndarray, labels: np.ndarray | None = None) -> KMeansEncoder:
        encoder = KMeansEncoder(self.n_words, side, self.stride, self.random_state, self.n_descriptors)
        encoder.class_specific = self.dictionary == "csp"
        return encoder.fit(self._preprocess_patches(patches), labels)


class MergedKMeansFeatures(KMeansFeatures):
    """`KMeansFeatures` averaged over the four quadrants. Not in the paper.

    Tissue has no preferred orientation, so a classifier needs only a quarter of the weights.

    Parameters
    ----------
    dictionary, n_words, n_descriptors, stride, random_state, normalise
        As in `KMeansFeatures`.
    invariant : bool, default=False
        Also average over the eight rotations and reflections of a patch, so that they all have the same
        features. With `INVARIANT_STRIDE_FACTOR` times the `stride`, the cost is about the same.
    """

    def __init__(
        self,
        dictionary: str = "csp",
        n_words: int = 200,
        n_descriptors: int = 60_000,
        stride: int = 1,
        random_state: int = 0,
        normalise: bool = False,
        invariant: bool = False,
    ) -> None:
        super().__init__(dictionary, n_words, n_descriptors, stride, random_state, normalise)
        self.invariant = invariant

    def fit(self, samples: dict[int, PatchSample]) -> Self:
        """Learn the dictionaries from `samples`, as `KMeansFeatures.fit` does."""
        require_choice((False, True), invariant=self.invariant)
        return super().fit(samples)

    def transform(self, patches: np.ndarray, level: int) -> np.ndarray:
        """As `KMeansFeatures.transform`, but return float32 of shape (n, n_words)."""
        encoder, patches = self.get_encoder(level), self._preprocess_patches(patches)
        return (
            encoder.transform_invariant(patches)
            if self.invariant
            else merge_quadrants(encoder.transform(patches))
        )


def merge_quadrants(features: np.ndarray) -> np.ndarray:
    """Average K-means features over the four quadrants.

    Parameters
    ----------
    features : ndarray of shape (n, 4 * n_words)

    Returns
    -------
    ndarray of shape (n, n_words)
    """
    return features.reshape(len(features), 4, -1).mean(axis=1)
