import cv2
import numpy as np
import pytest
from skimage.feature import graycomatrix, graycoprops
from sklearn.base import clone

from ovlib.errors import InputError
from ovlib.features import FEATURE_NAMES, HaralickFeatures
from ovlib.features.haralick import compute_cooccurrence, compute_statistics, segment_components

ANGLES = np.arange(4) * np.pi / 4


def compute_reference_counts(gray, mask, levels):
    """Give the pixels outside `mask` an extra gray level, and remove that level from the result."""
    masked = np.where(mask, gray, levels).astype(np.uint8)
    return graycomatrix(masked, [1], ANGLES, levels + 1, symmetric=True).sum(axis=(2, 3))[:-1, :-1]


def compute_reference_statistics(counts):
    return [graycoprops(counts[:, :, None, None], name).item() for name in ("ASM", "contrast", "correlation")]


@pytest.mark.parametrize("shape", [(37, 53), (1, 40), (40, 1)])
@pytest.mark.parametrize("mask_fraction", [1, 0.4])
def test_cooccurrence_and_statistics_match_scikit_image(shape, mask_fraction):
    rng = np.random.default_rng(0)
    gray, mask = rng.integers(16, size=shape, dtype=np.uint8), rng.random(shape) < mask_fraction
    counts = compute_cooccurrence(gray, mask, 16)
    np.testing.assert_array_equal(counts, compute_reference_counts(gray, mask, 16))
    np.testing.assert_allclose(compute_statistics(counts), compute_reference_statistics(counts), atol=1e-12)


def test_describe_matches_scikit_image_within_nuclei():
    image = cv2.blur(np.random.default_rng(1).integers(256, size=(61, 45, 3), dtype=np.uint8), (3, 3))
    channels = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2Lab))
    counts = [
        compute_reference_counts(cv2.equalizeHist(gray) // 16, segment_components(image) == 0, 16)
        for gray in channels
    ]
    expected = [compute_reference_statistics(matrix) for matrix in counts]
    np.testing.assert_allclose(HaralickFeatures().describe_region(image), np.ravel(expected), rtol=1e-5)


def test_segment_components_recovers_four_colors_darkest_first():
    rng = np.random.default_rng(2)
    expected = rng.choice(4, size=(64, 64), p=[0.15, 0.3, 0.35, 0.2])
    colors = np.array([[60, 30, 120], [170, 110, 190], [235, 160, 190], [245, 243, 245]])
    image = (colors[expected] + rng.integers(-6, 7, size=(64, 64, 3))).astype(np.uint8)
    np.testing.assert_array_equal(segment_components(image), expected)


def test_component_zero_has_most_hematoxylin_in_real_tissue(mirror):
    from skimage.color import rgb2hed

    image = cv2.imread(str(mirror / "ovarian/hgsc_nest.jpg"), cv2.IMREAD_COLOR_RGB)[::3, ::3]
    components, hematoxylin = segment_components(image), rgb2hed(image)[..., 0]
    assert np.argmax([hematoxylin[components == k].mean() for k in range(4)]) == 0


@pytest.mark.parametrize("color", [(0, 0, 0), (255, 255, 255), (200, 90, 160)])
def test_describe_returns_zero_contrast_for_constant_image(color):
    image = np.full((9, 14, 3), color, np.uint8)
    assert not segment_components(image).any()
    np.testing.assert_array_equal(HaralickFeatures().describe_region(image), [1, 0, 1] * 3)


@pytest.mark.parametrize("shape", [(0, 8, 8), (3, 1, 1), (3, 1, 2), (3, 2, 2), (3, 20, 7)])
def test_transform_returns_nine_finite_features_for_any_size(shape):
    patches = np.random.default_rng(3).integers(256, size=(*shape, 3), dtype=np.uint8)
    features = clone(HaralickFeatures()).fit({}).transform(patches[:, ::-1], 0)
    assert features.shape == (len(patches), len(FEATURE_NAMES)) and features.dtype == np.float32
    assert np.isfinite(features).all()


@pytest.mark.parametrize("image", [np.zeros((4, 4, 3)), np.zeros((4, 4), "u1"), np.zeros((0, 4, 3), "u1")])
def test_segment_components_rejects_non_rgb_arrays(image):
    with pytest.raises(InputError, match="uint8 RGB"):
        segment_components(image)


def test_cooccurrence_rejects_out_of_range_gray_levels():
    with pytest.raises(ValueError, match="levels"):
        compute_cooccurrence(np.full((3, 3), 8, np.uint8), np.ones((3, 3), bool), 8)
