"""Conversion and validation of the arrays of a `Bag`."""

from typing import Any

import numpy as np

from ovlib.errors import InputError

MAX_FEATURE_MAGNITUDE = 1e15  # a float32 sum of squares overflows at 3e38


def check_bag_arrays(features: Any, level: Any, parent: Any, box: Any, file: Any) -> dict[str, np.ndarray]:
    """Return the fields of a `Bag` as validated arrays, with the default in place of each None."""
    features = _convert_to_numbers(features, "features")
    if features.ndim != 2 or 0 in features.shape:
        raise InputError(f"features must be a non-empty (instances, features) array, got {features.shape}")
    n = len(features)
    arrays = {
        "features": np.ascontiguousarray(features, "f4" if features.dtype in ("f2", "f4") else "f8"),
        "level": np.zeros(n, np.int64) if level is None else _convert_to_indices(level, "level"),
        "parent": np.full(n, -1) if parent is None else _convert_to_indices(parent, "parent"),
        "box": np.zeros((n, 4)) if box is None else _convert_to_numbers(box, "box").astype(float),
        "file": np.zeros(n, np.int64) if file is None else _convert_to_indices(file, "file"),
    }
    for name, array in arrays.items():
        expected_shape = {"features": features.shape, "box": (n, 4)}.get(name, (n,))
        if array.shape != expected_shape:
            raise InputError(f"{name} must have shape {expected_shape}, got {array.shape}")
    if arrays["level"].min() < 0:
        raise InputError(f"level must be non-negative, got {arrays['level'].min()}")
    parent = arrays["parent"]
    if (is_invalid := (parent < -1) | (parent >= np.arange(n))).any():
        index = is_invalid.argmax()
        raise InputError(f"parent[{index}] must be -1 or an index less than {index}, got {parent[index]}")
    return arrays


def _convert_to_numbers(values: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(values)
        array = array.astype(float) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of real numbers: {error}") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must be an array of real numbers, got dtype {array.dtype}")
    return array


def _convert_to_indices(values: Any, name: str) -> np.ndarray:
    array = _convert_to_numbers(values, name)
    if array.dtype.kind == "f" and not (np.isfinite(array) & (array == np.rint(array))).all():
        raise InputError(f"{name} must contain only integers, got {array}")
    return np.asarray(array, np.int64)


def check_feature_magnitude(magnitude: float, source: str) -> None:
    """Raise `InputError`, naming `source`, for NaN and for values that float32 arithmetic cannot handle."""
    if not np.isfinite(magnitude):
        raise InputError(f"{source} has missing or infinite features")
    if magnitude > MAX_FEATURE_MAGNITUDE:
        limit = f"the float32 limit of {MAX_FEATURE_MAGNITUDE:g}"
        raise InputError(f"{source} has a feature of magnitude {magnitude:.3g}, above {limit}")
