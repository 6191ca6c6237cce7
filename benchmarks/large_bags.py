"""Synthetic bags of 10,000 x 1,024 features, the size of a slide from a pathology encoder."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd

PATCH_COUNT, FEATURE_COUNT, FACTOR_COUNT = 10_000, 1024, 32


def generate_bag(
    index: int, patch_count: int = PATCH_COUNT, fraction: float = 0.02, shift: float = 2
) -> np.ndarray:
    """Return correlated features with an offset per slide. If `index` is odd, `fraction` are shifted."""
    loadings = np.random.default_rng(0).standard_normal((FACTOR_COUNT, FEATURE_COUNT), np.float32) / 5
    rng = np.random.default_rng([1, index])
    factors = rng.standard_normal((patch_count, FACTOR_COUNT), np.float32) + rng.normal(
        0, 0.3, FACTOR_COUNT
    ).astype("f4")
    factors[rng.random(patch_count) < fraction * (index % 2), :4] += shift
    return factors @ loadings + rng.random((patch_count, FEATURE_COUNT), np.float32)


def write_cohort(directory: Path, bag_count: int, dtype: str) -> Path:
    """Write one feature file per bag, and return the path of their label sheet."""
    directory.mkdir(exist_ok=True)
    for index in range(bag_count):
        with h5py.File(directory / f"{index}.h5", "w") as file:
            file["features"] = generate_bag(index).astype(dtype)
    rows = [{"path": f"{i}.h5", "label": ["normal", "tumor"][i % 2], "patient": i} for i in range(bag_count)]
    pd.DataFrame(rows).to_csv(directory / "labels.csv", index=False)
    return directory / "labels.csv"
