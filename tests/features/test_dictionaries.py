import numpy as np
import pytest

from ovlib.errors import InputError
from ovlib.features import KMeansFeatures, MergedKMeansFeatures, PatchSample
from ovlib.features.dictionaries import STAIN_MEAN, normalise_stain
from tests.features.patches import encode_reference, make_noise_patches, make_smooth_patches


def test_encoder_is_shared_by_levels_for_mix_but_not_multi():
    samples = {level: PatchSample(make_smooth_patches(3, 32, 32, level), np.zeros(3)) for level in range(4)}
    mix, multi = (KMeansFeatures(name, 6, 300).fit(samples) for name in ("mix", "multi"))
    assert mix.get_encoder(0) is mix.get_encoder(3)
    assert [multi.get_encoder(level).receptive_field for level in range(4)] == [12, 8, 4, 4]


def test_merged_features_equal_quadrant_mean():
    patches = make_smooth_patches(3, 32, 32)
    features = MergedKMeansFeatures("multi", 6, 300).fit({2: PatchSample(patches, np.zeros(3))})
    quadrants = np.split(encode_reference(features.get_encoder(2), patches[0]), 4)
    assert features.transform(patches, 2)[0] == pytest.approx(np.mean(quadrants, axis=0), abs=1e-2)


def test_stain_normalization_sets_channel_mean_and_std():
    rng = np.random.default_rng(0)
    patches = rng.integers((0, 60, 100), (120, 250, 240), (3, 24, 20, 3), np.uint8)
    normalized = normalise_stain(patches)
    assert normalized.mean(axis=(1, 2)) == pytest.approx(np.tile([165, 120, 165], (3, 1)), abs=0.5)
    assert normalized.std(axis=(1, 2)) == pytest.approx(np.tile([45, 55, 45], (3, 1)), rel=0.02)
    assert np.corrcoef(patches[0, ..., 1].ravel(), normalized[0, ..., 1].ravel())[0, 1] > 0.999
    sensor_noise = rng.integers(239, 242, (1, 24, 20, 3), np.uint8)
    assert normalise_stain(sensor_noise).std(axis=(1, 2)).max() < 10
    glass = np.full((1, 8, 8, 3), 240, np.uint8)
    assert (normalise_stain(glass) == STAIN_MEAN).all()


def test_stain_normalization_reduces_sensitivity_to_fading():
    patches = make_smooth_patches(4, 32, 32)
    faded = (patches * [0.7, 0.5, 0.8] + [70, 110, 30]).round().astype(np.uint8)
    change = {}
    for use_normalization in (False, True):
        features = KMeansFeatures("multi", 12, 600, normalise=use_normalization)
        before = features.fit({2: PatchSample(patches, np.zeros(4))}).transform(patches, 2)
        change[use_normalization] = np.abs(features.transform(faded, 2) - before).mean() / before.mean()
    assert change[True] < change[False] / 3


def test_transform_raises_input_error_for_unfitted_level():
    patches = make_noise_patches(2, 32)
    extractor = KMeansFeatures("multi", 4, 100).fit({2: PatchSample(patches, np.zeros(2, int))})
    with pytest.raises(InputError, match=r"levels \[2\], got level 1"):
        extractor.transform(patches, 1)


@pytest.mark.parametrize("size", [(20, 20), (23, 56), (7, 9)])
@pytest.mark.parametrize("stride", [1, 3])
def test_invariant_features_are_mean_over_rotations_and_reflections(stride, size):
    patches = np.random.default_rng(0).integers(256, size=(6, *size, 3), dtype=np.uint8)
    features = MergedKMeansFeatures("multi", 8, 500, stride).fit({2: PatchSample(patches, np.zeros(6))})
    views = [np.rot90(batch, k, (1, 2)).copy() for batch in (patches, patches[:, ::-1]) for k in range(4)]
    expected = np.mean([features.transform(view, 2) for view in views], axis=0)
    results = [features.set_params(invariant=True).transform(view, 2) for view in views]
    np.testing.assert_allclose(results[0], expected, rtol=1e-5)
    assert all(np.array_equal(result, results[0]) for result in results)
