"""Synthetic bags for the classifiers' tests."""

import numpy as np


def make_witness_bags(bag_count=45, class_count=2, size=4, shift=5.0, seed=0):
    """Return bags whose first instance is shifted along the feature of the bag's class, and their labels."""
    y = np.arange(bag_count) % class_count
    bags = np.random.default_rng(seed).normal(size=(bag_count, size, 5))
    bags[np.arange(bag_count), 0, y] += shift * ((y > 0) | (class_count > 2))
    return list(bags), y
