import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from ovlib._utils import int16_products
from ovlib.features.clustering import find_nearest_centroids, fit_kmeans


@pytest.mark.parametrize("seed", range(5))
def test_find_nearest_centroids_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    points, centroids = (rng.integers(-3000, 3000, (n, 18), np.int16) for n in (333, rng.integers(1, 40)))
    nearest = find_nearest_centroids(int16_products.pack_rows(points), centroids)
    assert np.array_equal(nearest[:333], cdist(points, centroids).argmin(axis=1))


def test_fit_kmeans_inertia_is_within_2_percent_of_scikit_learn():
    points = np.random.default_rng(0).standard_t(5, (6000, 9)).astype(np.float32)
    inertia = cdist(points, fit_kmeans(points, 40, np.random.default_rng(0)), "sqeuclidean").min(axis=1).sum()
    assert inertia < 1.02 * KMeans(40, max_iter=20, n_init=1, random_state=0).fit(points).inertia_
