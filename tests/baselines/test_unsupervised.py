import numpy as np

from ovlib.baselines.unsupervised import assign_words, learn_words


def test_learn_words_covers_separated_clusters():
    rng = np.random.default_rng(0)
    centers = 100 + 20 * np.eye(3, dtype="f4")
    points = np.repeat(centers, 50, axis=0) + rng.normal(size=(150, 3)).astype("f4")
    words = learn_words(points, 6, rng)
    assigned = assign_words(points, words)
    np.testing.assert_array_equal(assigned, np.linalg.norm(points[:, None] - words, axis=2).argmin(axis=1))
    assert np.linalg.norm(points - words[assigned], axis=1).max() < 5
