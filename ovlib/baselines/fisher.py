"""Fisher vectors: the gradient of a descriptor set's log-likelihood under a Gaussian mixture."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator
from sklearn.mixture import GaussianMixture
from sklearn.utils.validation import check_is_fitted

from ovlib._utils.validation import require_count


@dataclass(eq=False, repr=False)
class FisherEncoder(BaseEstimator):
    """The improved Fisher vector (Perronnin et al. 2010) of a mixture with diagonal covariances.

    With u = (x - mean_k) / std_k and g_k the posterior of component k, it consists of the means over x of
    g_k u / sqrt(weight_k) and of g_k (u^2 - 1) / sqrt(2 weight_k), after a signed square root and L2
    normalization. `transform` maps (n, descriptors, d) to (n, 2 * n_components * d).

    Parameters
    ----------
    n_components : int
    n_descriptors : int
        Maximum number of descriptors to which the mixture is fitted.
    """

    n_components: int
    n_descriptors: int

    def fit(self, descriptors: np.ndarray, rng: np.random.Generator) -> Self:
        require_count(n_components=self.n_components, n_descriptors=self.n_descriptors)
        rows = descriptors.reshape(-1, descriptors.shape[2])
        sample_size = max(min(len(rows), self.n_descriptors), self.n_components, 2)
        rows = rng.choice(rows, sample_size, replace=sample_size > len(rows)).astype(float)
        mixture = GaussianMixture(
            self.n_components,
            covariance_type="diag",
            reg_covar=0.1 * rows.var(axis=0).mean() + 1e-6,  # prevents collapse onto zero descriptors
            tol=0.01,
            init_params="k-means++",
            random_state=int(rng.integers(2**32)),
        ).fit(rows)
        self.weights_, self.means_, self.variances_ = mixture.weights_, mixture.means_, mixture.covariances_
        return self

    def transform(self, descriptors: np.ndarray) -> np.ndarray:
        check_is_fitted(self)
        x = descriptors
        parameters = self.weights_, self.means_, self.variances_
        weights, means, variances = (parameter.astype(x.dtype) for parameter in parameters)
        squares = x**2
        offsets = np.log(weights) - (means**2 / variances + np.log(variances)).sum(axis=1) / 2
        log_joint = (means / variances) @ x.mT - (0.5 / variances) @ squares.mT + offsets[:, None]
        posteriors = softmax(log_joint, axis=1) / x.shape[1]
        # The sufficient statistics of order 0, 1 and 2.
        s0, s1, s2 = posteriors.sum(axis=2, keepdims=True), posteriors @ x, posteriors @ squares
        mean_gradient = (s1 - s0 * means) / np.sqrt(variances)
        std_gradient = ((s2 - 2 * s1 * means + s0 * means**2) / variances - s0) / 2**0.5
        gradients = np.stack([mean_gradient, std_gradient], axis=1) / np.sqrt(weights)[:, None]
        vectors = (np.sign(gradients) * np.sqrt(np.abs(gradients))).reshape(len(x), -1)
        return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
