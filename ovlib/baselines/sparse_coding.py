"""Convolutional sparse coding with hard quantization: the "CSC" column of BenTaieb's Table 3."""

from dataclasses import dataclass

import numpy as np

from ovlib._utils.validation import require_count
from ovlib.baselines.coder import ConvolutionalCoder, compute_descriptors, subtract_local_mean
from ovlib.baselines.unsupervised import (
    UnsupervisedFeatures,
    assign_words,
    compute_histograms,
    learn_words,
    split_into_chunks,
)

DESCRIPTORS_PER_PATCH = 100  # small, so that the words are learned from many patches

type LevelModel = tuple[ConvolutionalCoder, np.ndarray]  # the coder and the visual words


@dataclass(eq=False, repr=False)
class SparseCodingFeatures(UnsupervisedFeatures):
    """One layer of sparse codes, as a bag of words (BenTaieb et al. 2017, section 4.2, after Zhou 2014).

    A reconstruction; `ConvolutionalCoder` gives the objective. Codes are max-pooled over 2 x 2 positions,
    and each position is assigned to its nearest word. The features are the words' square-root frequencies.

    Parameters
    ----------
    n_filters : int, default=16
    n_words : int, default=200
        Size of the vocabulary.
    stride : int, default=2
        Spacing of the filters in pixels; they are twice as wide.
    penalty : float, default=0.1
        Weight of the codes' L1 norm.
    n_steps : int, default=5
        Number of FISTA iterations.
    n_batches : int, default=25
        Number of filter updates.
    n_descriptors : int, default=30000
        Approximate number of descriptors from which the vocabulary is learned.
    random_state : int or None, default=0
        Seeds the initialization and the sampling.
    """

    n_filters: int = 16
    n_words: int = 200
    stride: int = 2
    penalty: float = 0.1
    n_steps: int = 5
    n_batches: int = 25
    n_descriptors: int = 30_000
    random_state: int | None = 0

    @property
    def filters_(self) -> np.ndarray:
        """The filters at the finest fitted level, of shape (n_filters, 2 * stride, 2 * stride, 3)."""
        return self.models_[max(self.models_)][0].filters_

    def _check_parameters(self) -> None:
        require_count(n_words=self.n_words, stride=self.stride, n_descriptors=self.n_descriptors)

    def _get_min_patch_size(self) -> int:
        return 2 * self.stride

    def _fit_level(self, patches: np.ndarray, rng: np.random.Generator) -> LevelModel:
        images = subtract_local_mean(patches)
        coder = ConvolutionalCoder(self.n_filters, self.stride, self.penalty, self.n_steps, self.n_batches)
        coder.fit(images, rng)
        descriptors = [
            rng.choice(row, DESCRIPTORS_PER_PATCH)
            for chunk in split_into_chunks(images[: self.n_descriptors // DESCRIPTORS_PER_PATCH + 1])
            for row in compute_descriptors(coder.compute_pooled_codes(chunk, pool_stride=1))
        ]
        return coder, learn_words(np.concatenate(descriptors), self.n_words, rng)

    def _encode_patches(self, patches: np.ndarray, model: LevelModel) -> np.ndarray:
        coder, words = model
        codes = coder.compute_pooled_codes(subtract_local_mean(patches), pool_stride=1)
        return compute_histograms(assign_words(compute_descriptors(codes), words), len(words))
