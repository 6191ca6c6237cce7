import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from ovlib._utils import int16_products
from ovlib.errors import InputError
from ovlib.features import KMeansEncoder
from ovlib.features.kmeans import compute_zca_matrix, normalize_descriptors, sample_descriptors
from tests.classifiers import assert_invalid_parameters_raise
from tests.features.patches import assert_matches_equations, make_noise_patches, make_smooth_patches


@pytest.mark.parametrize("seed", range(12))
def test_transform_matches_equations_for_random_shapes(seed):
    rng = np.random.default_rng(seed)
    side, stride, n_words = int(rng.integers(1, 13)), int(rng.integers(1, 4)), int(rng.integers(2, 150))
    patches = make_smooth_patches(3, *(side + stride + rng.integers(0, 25, 2)), seed)
    encoder = KMeansEncoder(n_words, side, stride, seed, n_descriptors=2000).fit(
        make_smooth_patches(4, 40, 40)
    )
    assert encoder.transform(patches).shape == (3, 4 * n_words)
    assert encoder.transform(patches).dtype == np.float32
    assert_matches_equations(encoder, patches)


@pytest.mark.parametrize("side", [4, 8, 12])
def test_transform_matches_equations_for_constant_and_saturated_patches(side):
    encoder = KMeansEncoder(70, side, random_state=0, n_descriptors=3000).fit(make_smooth_patches(4, 40, 40))
    flat = [np.full((31, 31, 3), color, np.uint8) for color in (0, 255, 240, (255, 0, 255))]
    binary_noise = np.random.default_rng(0).choice(np.uint8([0, 255]), (31, 31, 3))
    # The pixels that maximize one filter's response: the worst case for int32 sums.
    first_filter = encoder.whitening_ @ (encoder.centroids_[0] - encoder.centroids_.mean(axis=0))
    worst = (first_filter > 0) * np.uint8(255)
    assert_matches_equations(
        encoder, np.stack([*flat, binary_noise, np.tile(worst.reshape(side, side, 3), (8, 8, 1))[:31, :31]])
    )


def test_transform_matches_equations_with_pruning():
    patches = make_smooth_patches(2, 215, 221)
    patches[1, :120] = 255
    assert_matches_equations(KMeansEncoder(390, 4, random_state=0, n_descriptors=5000).fit(patches), patches)


@pytest.mark.parametrize(("side", "n_words", "size"), [(4, 400, 230), (8, 200, 64), (12, 200, 57)])
def test_transform_matches_equations_on_real_tissue(mirror, side, n_words, size):
    image = cv2.imread(str(mirror / "ovarian" / "hgsc_nest.jpg"), cv2.IMREAD_COLOR_RGB)
    encoder = KMeansEncoder(n_words, side, random_state=0, n_descriptors=10_000).fit(image[None])
    assert_matches_equations(encoder, np.stack([image[:size, :size], image[-size:, -size:]]))


def test_zca_matrix_flattens_covariance_spectrum():
    descriptors = normalize_descriptors(
        sample_descriptors(make_smooth_patches(4, 40, 40), 4, 5000, np.random.default_rng(0))
    )
    descriptors -= descriptors.mean(axis=0)
    before = np.linalg.eigvalsh(np.cov(descriptors.T, bias=True))
    after = np.linalg.eigvalsh(np.cov((descriptors @ compute_zca_matrix(descriptors)).T, bias=True))
    assert np.allclose(after, before / (before + 0.1), atol=1e-4)


def test_fit_transform_is_independent_of_thread_count(monkeypatch):
    patches, results = make_smooth_patches(5, 40, 40), []
    for n in ("1", "3"):
        monkeypatch.setenv("OVLIB_WORKERS", n)
        results.append(
            clone(KMeansEncoder(20, 4, random_state=1, n_descriptors=20_000)).fit_transform(patches)
        )
    assert np.array_equal(*results)


def test_transform_uses_new_centroids_after_refit():
    encoder = KMeansEncoder(8, 4, random_state=0, n_descriptors=500)
    for seed in (0, 1):
        assert_matches_equations(
            encoder.fit(make_smooth_patches(2, 20, 20, seed)), make_smooth_patches(1, 20, 20)
        )


def test_transform_validates_patches():
    encoder = KMeansEncoder(4, 4, n_descriptors=100)
    with pytest.raises(NotFittedError):
        encoder.transform(make_smooth_patches(1, 16, 16))
    encoder.fit(make_smooth_patches(1, 16, 16))
    for patches in (
        make_smooth_patches(1, 16, 16) / 255,
        make_smooth_patches(1, 16, 16)[0],
        make_smooth_patches(1, 4, 16),
    ):
        with pytest.raises(InputError):
            encoder.transform(patches)
    assert encoder.transform(make_smooth_patches(1, 16, 16)[:0]).shape == (0, 16)


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_word_labels_match_source_class(names):
    horizontal = np.zeros((1, 24, 24, 3), np.uint8)
    horizontal[:, ::2] = 255
    patches = np.concatenate([horizontal] * 9 + [horizontal.transpose(0, 2, 1, 3)])
    encoder = KMeansEncoder(4, 4, 1, 0, 400, class_specific=True).fit(patches, [names[0]] * 9 + [names[1]])
    words = encoder.words()
    is_horizontal = words.std(axis=1).mean(axis=(1, 2)) > words.std(axis=2).mean(axis=(1, 2))
    assert is_horizontal.sum() == 2
    assert encoder.word_labels_.tolist() == np.where(is_horizontal, *names).tolist()


def test_encoder_invalid_parameters_raise_input_error():
    assert_invalid_parameters_raise(KMeansEncoder(4, n_descriptors=100), make_noise_patches(2, 32))


def test_words_raises_not_fitted_error_before_fit():
    with pytest.raises(NotFittedError):
        KMeansEncoder().words()


@pytest.mark.skipif(int16_products.LANES < 8, reason="narrower vector widths require an x86 CPU with AVX2")
@pytest.mark.parametrize(("cpu", "features", "lanes"), [("haswell", "+avx2", 8), ("generic", "", 4)])
def test_kernels_match_references_at_narrower_vector_widths(cpu, features, lanes):
    script = f"""
from ovlib._utils.int16_products import LANES
from tests.features import test_clustering, test_kmeans
assert LANES == {lanes}
test_kmeans.test_transform_matches_equations_for_random_shapes(1)
test_kmeans.test_transform_matches_equations_with_pruning()
test_clustering.test_find_nearest_centroids_matches_brute_force(0)
"""
    environment = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    subprocess.run([sys.executable, "-c", script], env=environment, cwd=Path(__file__).parents[2], check=True)
