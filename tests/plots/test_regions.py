import numpy as np
import pandas as pd

from ovlib.plots import plot_features


def test_plot_features_is_reproducible_and_restores_global_generator():
    features = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), columns=["a", "b"])
    labels, generator = pd.Series(["_a", "_b"] * 10), np.random.get_bit_generator()
    axes = [plot_features(features, labels, ["_a", "_b"]) for _ in range(2)]
    first, second = (np.vstack([points.get_offsets() for points in ax.collections]) for ax in axes)
    assert first.shape == (features.size + 4, 2)  # all values, and a median per feature and class
    np.testing.assert_array_equal(first, second)
    assert np.random.get_bit_generator() is generator
    assert len(axes[0].get_legend().get_texts()) == 2
