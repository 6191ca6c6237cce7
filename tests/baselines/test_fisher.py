import numpy as np
from scipy.stats import norm

from ovlib.baselines.fisher import FisherEncoder


def test_fisher_vector_equals_normalized_log_likelihood_gradient():
    rng = np.random.default_rng(0)
    descriptors = rng.normal(size=(10, 20, 3)) + rng.integers(3, size=(10, 20, 1))
    encoder = FisherEncoder(2, 1000).fit(descriptors, rng)
    point = np.stack([encoder.means_, np.sqrt(encoder.variances_)])

    def compute_log_likelihood(means_and_stds):
        return np.log(
            norm.pdf(descriptors[0, :, None], *means_and_stds).prod(axis=2) @ encoder.weights_
        ).mean()

    steps = 1e-6 * np.eye(point.size).reshape(-1, *point.shape)
    gradient = np.array(
        [compute_log_likelihood(point + step) - compute_log_likelihood(point - step) for step in steps]
    )
    information = np.array([1, 2])[:, None, None] * encoder.weights_[:, None] / encoder.variances_
    expected = np.sign(gradient) * np.sqrt(np.abs(gradient) / np.sqrt(information.ravel()))
    np.testing.assert_allclose(
        encoder.transform(descriptors)[0], expected / np.linalg.norm(expected), atol=1e-6
    )
