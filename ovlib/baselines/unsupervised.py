"""The base class of the shallow feature baselines, and their bag of visual words."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ovlib._utils.validation import require_seed
from ovlib.features.base import (
    PatchFeatures,
    PatchSample,
    argsort_patches,
    check_level,
    check_patches,
    check_samples,
)
from ovlib.features.clustering import fit_kmeans

CHUNK_PIXELS = 1 << 15  # pixels encoded at once, so that the working set fits in the CPU cache


def split_into_chunks(patches: np.ndarray) -> list[np.ndarray]:
    size = max(1, CHUNK_PIXELS // (patches.shape[1] * patches.shape[2]))
    return [patches[start : start + size] for start in range(0, len(patches), size)]


class UnsupervisedFeatures(PatchFeatures):
    """Features learned per level, without labels. Subclasses implement the four private methods."""

    random_state: int | None

    def _check_parameters(self) -> None:
        """Raise `InputError` unless the constructor's parameters are valid."""
        raise NotImplementedError

    def _get_min_patch_size(self) -> int:
        raise NotImplementedError

    def _fit_level(self, patches: np.ndarray, rng: np.random.Generator) -> Any:
        """Return one level's model, given its shuffled patches."""
        raise NotImplementedError

    def _encode_patches(self, patches: np.ndarray, model: Any) -> np.ndarray:
        raise NotImplementedError

    def fit(self, samples: dict[int, PatchSample]) -> Self:
        """Learn one model per level, and return the estimator.

        Parameters
        ----------
        samples : dict of int to PatchSample
            Training patches of each level. Labels are ignored.
        """
        self._check_parameters()
        require_seed(self.random_state)
        check_samples(samples)
        models = {}
        for level, sample in sorted(samples.items()):
            rng = np.random.default_rng(self.random_state)
            patches = check_patches(sample.patches, self._get_min_patch_size())
            models[int(level)] = self._fit_level(patches[rng.permutation(argsort_patches(patches)[0])], rng)
        self.models_ = models
        return self

    def transform(self, patches: np.ndarray, level: int) -> np.ndarray:
        """Return the features of each patch.

        Parameters
        ----------
        patches : uint8 ndarray of shape (n_patches, height, width, 3)
        level : int
            A level that was passed to `fit`.

        Returns
        -------
        float32 ndarray of shape (n_patches, n_features)
        """
        check_is_fitted(self)
        check_level(level, self.models_)
        chunks = split_into_chunks(check_patches(patches, self._get_min_patch_size()))
        model = self.models_[level]
        return np.concatenate([self._encode_patches(chunk, model) for chunk in chunks], dtype=np.float32)


def assign_words(descriptors: np.ndarray, words: np.ndarray) -> np.ndarray:
    """Return the index of the nearest word to each descriptor."""
    return (descriptors @ words.T - (words**2).sum(axis=1) / 2).argmax(axis=-1)


def learn_words(descriptors: np.ndarray, n_words: int, rng: np.random.Generator) -> np.ndarray:
    center = descriptors.mean(axis=0)  # K-means initializes with directions from the origin
    return (fit_kmeans(descriptors - center, n_words, rng) + center).astype(np.float32)


def compute_histograms(values: np.ndarray, n_bins: int) -> np.ndarray:
    """Convert (n, ...) bin indices to (n, n_bins) square-root frequencies, so no bin dominates."""
    counts = np.array([np.bincount(row.ravel(), minlength=n_bins) for row in values])
    return np.sqrt(counts / values[0].size)
