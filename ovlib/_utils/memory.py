"""Refusing an array that cannot fit in memory. Linux would grant it, and later kill the process."""

import math
from typing import Any

import numpy as np
import psutil

MIN_CHECKED_BYTES = 1 << 28  # reading the free memory takes longer than filling a small array


def require_memory(shape: tuple[int, ...], dtype: Any) -> None:
    """Raise `MemoryError` if such an array exceeds the available memory and swap space."""
    required = math.prod(shape) * np.dtype(dtype).itemsize
    if required > MIN_CHECKED_BYTES:
        available = psutil.virtual_memory().available + psutil.swap_memory().free
        if required > available:
            raise MemoryError(
                f"the features need {required / 1e9:.1f} GB, and {available / 1e9:.1f} GB is free"
            )
