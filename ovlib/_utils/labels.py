"""Validation and encoding of class labels."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from ovlib.errors import InputError


def encode_labels(y: Any, sample_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Validate `y`, and return its sorted classes and each sample's index into them."""
    values = np.asarray(y, dtype=object)  # as strings, NaN would become the class "nan"
    if values.shape != (sample_count,):
        raise InputError(f"y must have shape ({sample_count},), one label per sample, got {values.shape}")
    kind = infer_dtype(values, skipna=False)
    is_numeric = kind in ("integer", "floating", "mixed-integer-float")
    if kind not in ("string", "boolean") and not (is_numeric and all(value.is_integer() for value in values)):
        raise InputError(
            f"y must hold only strings, only integers or only booleans, with none missing, got {kind} values"
        )
    return np.unique(np.asarray(y), return_inverse=True)


def stratify_patients(labels: pd.Series, groups: pd.Series) -> pd.Series:
    """Return each patient's stratum: of their bags' labels, the one that the fewest patients have.

    `groups` holds each bag's patient, in the order of `labels`. Ties do not depend on the classes' names.
    """
    pairs = pd.DataFrame({"patient": groups.to_numpy(), "label": labels.to_numpy()}, labels.index)
    pairs = pairs.sort_index(kind="stable").drop_duplicates().reset_index(drop=True)
    counts = pairs["label"].value_counts(sort=False).sort_values(kind="stable")
    rarest = counts.index.get_indexer(pairs["label"]).argsort(kind="stable")
    return pairs.iloc[rarest].drop_duplicates("patient").set_index("patient")["label"]
