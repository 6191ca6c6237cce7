"""Validation of the `class_weight` parameter, and its conversion to sample weights."""

from typing import Any

import numpy as np

from ovlib._utils.validation import require_positive
from ovlib.errors import InputError


def check_class_weight(class_weight: Any, classes: list) -> None:
    if isinstance(class_weight, dict):
        for label, weight in class_weight.items():
            if label not in classes:
                raise InputError(f"class_weight key {label!r} is not one of the labels {classes}")
            require_positive(class_weight=weight)
    elif not (class_weight is None or (isinstance(class_weight, str) and class_weight == "balanced")):
        raise InputError(f'class_weight must be None, "balanced" or a dict, got {class_weight!r}')


def compute_sample_weights(class_weight: Any, groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return sample weights: "balanced" gives `groups` equal totals, and a dict is keyed by `labels`."""
    if class_weight is None:
        return np.ones(len(groups))
    if class_weight == "balanced":
        _, group, counts = np.unique(groups, return_inverse=True, return_counts=True)
        return (len(groups) / (len(counts) * counts))[group]
    return np.array([class_weight.get(label, 1) for label in labels.tolist()], float)
