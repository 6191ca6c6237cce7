"""An order of training samples and classes that depends on their content, not on position or class names."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def argsort_by_content(
    keys: Sequence[Any],
    get_arrays: Callable[[int], Sequence[np.ndarray]],
    class_indices: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sample indices in content order, and the class indices in order of first appearance there.

    Samples are sorted by `keys`, a cheap summary of each. Only where keys are equal are the sample's arrays
    hashed, which `get_arrays(index)` returns. Identical samples of different classes are sorted by their
    classes' other samples.
    """
    key_counts = Counter(keys)
    full_keys = [
        (
            key,
            [hashlib.sha256(array.tobytes()).digest() for array in get_arrays(i)]
            if key_counts[key] > 1
            else [],
        )
        for i, key in enumerate(keys)
    ]
    classes = [0] * len(keys) if class_indices is None else class_indices.tolist()
    keys_by_class: list[list] = [[] for _ in set(classes)]
    for key, class_index in sorted(zip(full_keys, classes, strict=True)):
        keys_by_class[class_index].append(key)
    class_order = sorted(range(len(keys_by_class)), key=keys_by_class.__getitem__)
    class_ranks = np.argsort(class_order)
    sample_order = sorted(range(len(keys)), key=lambda i: (full_keys[i], class_ranks[classes[i]]))
    return np.array(sample_order), np.array(class_order)
