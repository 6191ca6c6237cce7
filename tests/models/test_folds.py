"""Splits and protocols built on `models.folds` depend neither on row order nor on class names."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from ovlib.notebook import protocols
from ovlib.study import splits

NAMES = np.array(list("abc"))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "make_splits",
    [
        lambda labels: splits.make_folds(labels, 4, 2),
        lambda labels: splits.make_half_splits(labels, 2),
        lambda labels: protocols.make_imbalance_splits(labels, 2),
        protocols.make_training_size_splits,
    ],
)
def test_splits_are_independent_of_row_order_and_class_names(make_splits, seed):
    rng = np.random.default_rng(seed)
    labels = pd.Series(rng.permutation(np.repeat(NAMES, 13)), [f"p{i}" for i in range(39)])
    renamed = labels.map({"a": "z", "b": "y", "c": "x"}).sample(frac=1, random_state=seed)
    assert make_splits(renamed) == make_splits(labels)


@pytest.mark.parametrize("classes", ["abc", "cba"])
@pytest.mark.parametrize("names", ["pqrst", "tsrqp"])
def test_majority_class_breaks_ties_by_file_content(classes, names):
    labels = pd.Series([classes[i] for i in (1, 0, 2, 0, 2)], list(names), name="label")
    patients = {name: SimpleNamespace(digests=[key]) for name, key in zip(names, "03124", strict=True)}
    study = SimpleNamespace(labels=labels, patients=patients, classes=tuple(classes))
    result = protocols.evaluate_majority_class(study, [splits.Split(sorted(names), [names[0]])])
    assert result.predictions["predicted"].tolist() == [classes[2]]
