"""Haralick's statistics of the three Lab channels of one region, against scikit-image and mahotas."""

import cv2
import mahotas
import numpy as np
from skimage.feature import graycomatrix, graycoprops
from timing import make_result_row, sample_real_patches, time_implementations

from ovlib.features.haralick import HaralickFeatures, compute_cooccurrence, compute_statistics

LEVELS = 64


def benchmark_haralick() -> dict:
    """The peers cannot count within a mask, so all three use the whole region."""
    (image,) = sample_real_patches(1, 500)
    channels = [channel // 4 for channel in cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2LAB))]
    full_mask = np.ones(image.shape[:2], bool)

    def compute_with_skimage(gray: np.ndarray) -> list:
        counts = graycomatrix(gray, [1], np.arange(4) * np.pi / 4, LEVELS, symmetric=True).sum(
            axis=3, keepdims=True
        )
        return [graycoprops(counts, name).item() for name in ("ASM", "contrast", "correlation")]

    def compute_with_mahotas(gray: np.ndarray) -> np.ndarray:
        counts = [np.empty((LEVELS, LEVELS), np.int32) for _ in range(4)]
        total = sum(
            mahotas.features.texture.cooccurence(gray, direction, counts[direction]) for direction in range(4)
        )
        return mahotas.features.texture.haralick_features([total])[0, :3]

    seconds, results = time_implementations(
        {
            "ovlib": lambda: [
                compute_statistics(compute_cooccurrence(gray, full_mask, LEVELS)) for gray in channels
            ],
            "scikit-image": lambda: [compute_with_skimage(gray) for gray in channels],
            "mahotas": lambda: [compute_with_mahotas(gray) for gray in channels],
            "all": lambda: HaralickFeatures().describe_region(image),
        },
        rounds=30,
    )
    for peer in ("scikit-image", "mahotas"):
        np.testing.assert_allclose(np.ravel(results["ovlib"]), np.ravel(results[peer]), rtol=1e-6)
    note = f"equal to 1e-6; {1000 * seconds.pop('all'):.1f} ms with Lab conversion and segmentation"
    return make_result_row("Haralick statistics of a 500 px region", seconds, note)
