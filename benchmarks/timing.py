"""Shared benchmark helpers: timing, result rows and real tissue patches."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import cv2
import numpy as np

from ovlib.cohorts.public import sample


def time_implementations(
    implementations: dict[str, Callable[[], Any]], rounds: int = 3
) -> tuple[dict[str, float], dict[str, Any]]:
    """Return each one's minimum time and its result. Runs are interleaved, so system load affects all."""
    seconds, results = dict.fromkeys(implementations, np.inf), {}
    for _ in range(rounds):
        for name, function in implementations.items():
            start_time = perf_counter()
            results[name] = function()
            seconds[name] = min(seconds[name], perf_counter() - start_time)
    return seconds, results


def make_result_row(workload: str, seconds: dict[str, float], agreement: str) -> dict[str, Any]:
    """Return a row of the results table, comparing ovlib with the fastest peer."""
    peer = min((name for name in seconds if name != "ovlib"), key=seconds.__getitem__)
    return {
        "work": workload,
        "peer": peer,
        "peer_s": seconds[peer],
        "ovlib_s": seconds["ovlib"],
        "agreement": agreement,
    }


def sample_real_patches(count: int, side: int, seed: int = 0) -> np.ndarray:
    """Return `count` random crops of an ovarian carcinoma and its stroma."""
    rng = np.random.default_rng(seed)
    images = [cv2.imread(str(sample(name)), cv2.IMREAD_COLOR_RGB) for name in ("hgsc_nest", "hgsc_stroma")]
    corners = rng.integers(min(min(image.shape[:2]) for image in images) - side + 1, size=(count, 2))
    return np.stack([images[i % 2][y : y + side, x : x + side] for i, (y, x) in enumerate(corners)])
