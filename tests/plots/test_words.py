import numpy as np
import pytest

from ovlib.plots.words import find_best_match


@pytest.mark.parametrize("seed", range(5))
def test_find_best_match_equals_enumeration_within_patches(seed):
    rng = np.random.default_rng(seed)
    patches = rng.integers(256, size=(3, 9, 7, 3), dtype=np.uint8)
    word = patches.reshape(-1, 7, 3)[7:11, :4].astype(float)  # its exact copy spans two patches

    def correlate_window(position):
        index, top, left = position
        window = patches[index, top : top + 4, left : left + 4]
        return np.corrcoef((window - patches.mean(axis=(0, 1, 2))).ravel(), word.ravel())[0, 1]

    assert find_best_match(word, patches) == max(np.ndindex(3, 6, 4), key=correlate_window)
