import numpy as np
import pytest
from skimage.feature import local_binary_pattern

from ovlib.baselines.handcrafted import (
    PATTERNS,
    HandcraftedFeatures,
    compute_binary_patterns,
    compute_dense_sift,
)
from tests.baselines.test_features import make_random_patches, make_unlabeled_sample


def test_color_histograms_match_numpy():
    patches = make_random_patches(4, 32) // np.uint8([1, 2, 4])
    features = HandcraftedFeatures(n_words=5).fit({0: make_unlabeled_sample(patches)}).transform(patches, 0)
    counts = [np.histogram(patches[1, ..., channel], 16, (0, 256))[0] for channel in range(3)]
    np.testing.assert_allclose(features[1, :48] ** 2, np.concatenate(counts) / 32**2, atol=1e-6)


@pytest.mark.parametrize("radius", [1, 2])
def test_binary_patterns_match_scikit_image(radius):
    """scikit-image samples a circle, so the square's sides and corners come from two radii."""
    gray = make_random_patches(1, 24)[..., 0] // 2 * 2
    gray[0, ::3, ::3] += 1  # centers that tie with no neighbour, since interpolation breaks ties at random
    sides, corners = (local_binary_pattern(gray[0], 8, r).astype(int) for r in (radius, radius * 2**0.5))
    codes = (sides & 0b01010101 | corners & 0b10101010)[3:-3:3, 3:-3:3]
    rotations = [[int(f"{c:08b}"[t:] + f"{c:08b}"[:t], 2) for t in range(8)] for c in codes.flat]
    actual = np.pad(PATTERNS[compute_binary_patterns(gray, radius)[0]], radius)[3:-3:3, 3:-3:3]
    np.testing.assert_array_equal(actual.ravel(), np.min(rotations, axis=1))


def test_dense_sift_encodes_edge_orientation_and_position():
    gray = np.zeros((2, 32, 64), np.uint8)
    gray[0, :, 8:], gray[1, 8:] = 200, 200
    descriptors = compute_dense_sift(gray, 16)
    assert descriptors.shape == (2, 8, 128)
    assert descriptors[:, 0].reshape(2, 16, 8).sum(axis=1).argmax(axis=1).tolist() == [0, 6]
    assert not descriptors[0, 2].any()
