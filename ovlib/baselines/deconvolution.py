"""A deconvolution network with Fisher vectors: the "DN" column of BenTaieb's Table 3."""

from dataclasses import dataclass

import numpy as np

from ovlib._utils.validation import require_count, require_counts
from ovlib.baselines.coder import ConvolutionalCoder, compute_descriptors, subtract_local_mean
from ovlib.baselines.fisher import FisherEncoder
from ovlib.baselines.unsupervised import UnsupervisedFeatures, split_into_chunks

type Layers = list[tuple[ConvolutionalCoder, FisherEncoder]]


@dataclass(eq=False, repr=False)
class DeconvolutionFeatures(UnsupervisedFeatures):
    """Stacked sparse coding, then Fisher vectors (BenTaieb et al. 2017, section 4.2, after their 2015 paper).

    A reconstruction. The layers are trained in sequence, each on the max-pooled codes of the previous one;
    `ConvolutionalCoder` gives the objective. A small patch has few positions in the top layer, so every layer
    contributes a Fisher vector. The output has `2 * n_components * sum(n_filters)` features and unit norm.

    Parameters
    ----------
    n_filters : tuple of int, default=(16, 16, 16)
        Number of filters in each layer.
    n_components : int, default=8
        Number of components of each layer's Gaussian mixture.
    stride : int, default=2
        Spacing of the first layer's filters in pixels; they are twice as wide.
    penalty : float, default=0.1
        Weight of the codes' L1 norm.
    n_steps : int, default=3
        Number of FISTA iterations.
    n_batches : int, default=20
        Number of filter updates.
    n_descriptors : int, default=5000
        Maximum number of descriptors to which each mixture is fitted.
    random_state : int or None, default=0
        Seeds the initialization and the sampling.
    """

    n_filters: tuple[int, ...] = (16, 16, 16)
    n_components: int = 8
    stride: int = 2
    penalty: float = 0.1
    n_steps: int = 3
    n_batches: int = 20
    n_descriptors: int = 5_000
    random_state: int | None = 0

    @property
    def filters_(self) -> np.ndarray:
        """The second layer's filters at the finest level, as images: (n_filters[1], side, side, 3).

        Each quadrant is the sum of the first layer's filters, weighted by that position's coefficients. The
        shifts that max pooling allows are ignored. A network of one layer gives that layer's filters.
        """
        images, *others = (coder.filters_ for coder, _ in self.models_[max(self.models_)][:2])
        for weights in others:
            side = 2 * images.shape[1]
            images = np.einsum("kijf,fyxc->kiyjxc", weights, images).reshape(len(weights), side, side, 3)
        return images

    def _check_parameters(self) -> None:
        require_counts(n_filters=self.n_filters)
        require_count(stride=self.stride)

    def _get_min_patch_size(self) -> int:
        return self.stride * 2 ** len(self.n_filters)

    def _fit_level(self, patches: np.ndarray, rng: np.random.Generator) -> Layers:
        layers: Layers = []
        maps = subtract_local_mean(patches)
        for n_filters in self.n_filters:
            stride = 1 if layers else self.stride
            coder = ConvolutionalCoder(n_filters, stride, self.penalty, self.n_steps, self.n_batches)
            coder.fit(maps, rng)
            chunks = split_into_chunks(maps)
            maps = np.concatenate([coder.compute_pooled_codes(chunk, pool_stride=2) for chunk in chunks])
            fisher = FisherEncoder(self.n_components, self.n_descriptors)
            layers.append((coder, fisher.fit(compute_descriptors(maps), rng)))
        return layers

    def _encode_patches(self, patches: np.ndarray, layers: Layers) -> np.ndarray:
        maps, vectors = subtract_local_mean(patches), []
        for coder, fisher in layers:
            maps = coder.compute_pooled_codes(maps, pool_stride=2)
            vectors.append(fisher.transform(compute_descriptors(maps)))
        return np.hstack(vectors) / np.sqrt(len(layers))
