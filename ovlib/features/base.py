"""The interface of feature extractors, and validation of their inputs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from ovlib._utils.ordering import argsort_by_content
from ovlib.errors import InputError


def check_patches(patches: Any, min_side: int = 1, min_count: int = 1) -> np.ndarray:
    patches = np.asarray(patches)
    if patches.dtype != np.uint8 or patches.ndim != 4 or patches.shape[3] != 3 or len(patches) < min_count:
        raise InputError(f"patches must be uint8 (n > 0, h, w, 3), got {patches.dtype} {patches.shape}")
    if min(patches.shape[1:3]) < min_side:
        raise InputError(f"patches must have sides of {min_side} px or more, got {patches.shape[1:3]}")
    return patches


def argsort_patches(
    patches: np.ndarray, class_indices: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Apply `argsort_by_content` with each patch's middle row of pixels as the key."""
    keys = [patch[len(patch) // 2].tobytes() for patch in patches]
    return argsort_by_content(keys, lambda index: (patches[index],), class_indices)


def check_level(level: int, fitted_levels: Iterable[int]) -> None:
    if level not in (levels := list(fitted_levels)):
        raise InputError(f"the extractor was fitted on levels {levels}, got level {level!r}")


@dataclass(frozen=True)
class PatchSample:
    """Patches of one level, sampled from the training patients.

    Parameters
    ----------
    patches : ndarray of shape (n, h, w, 3), uint8
        RGB patches.
    labels : ndarray of shape (n,)
        The class of each patch's patient.
    """

    patches: np.ndarray
    labels: np.ndarray


def check_samples(samples: Any) -> None:
    values = samples.values() if isinstance(samples, dict) else []
    if not values or not all(isinstance(sample, PatchSample) for sample in values):
        raise InputError("samples must be a non-empty dict from level to PatchSample")


class PatchFeatures(BaseEstimator):
    """Base class of feature extractors, which map patches to vectors of a fixed length.

    A subclass implements `transform`, and `fit` if it has anything to learn.

    Attributes
    ----------
    learns : bool, default=True
        False if `fit` ignores its samples, so that one set of features serves every split.
    per_level : bool, default=True
        False if one fit needs the samples of all levels together.
    whole_regions : bool, default=False
        True if a bag is a flat list of regions, each described at full resolution.
    """

    learns = True
    per_level = True
    whole_regions = False

    def fit(self, samples: dict[int, PatchSample]) -> Self:
        """Learn from a sample of each level. The default learns nothing.

        Parameters
        ----------
        samples : dict of int to PatchSample
            Training patches by magnification level, 0 being the coarsest.

        Returns
        -------
        self
        """
        return self

    def transform(self, patches: np.ndarray, level: int) -> np.ndarray:
        """Compute a feature vector for each patch.

        Parameters
        ----------
        patches : ndarray of shape (n, h, w, 3), uint8
            RGB patches.
        level : int
            Magnification level of `patches`.

        Returns
        -------
        ndarray of shape (n, n_features), float32
        """
        raise NotImplementedError
