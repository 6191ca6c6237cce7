"""Hyperparameter selection, and the models and splits that it is given."""

from pathlib import Path

import numpy as np
import pytest

from ovlib.cohorts.cohort import Cohort, Entry
from ovlib.errors import InputError
from ovlib.models import ContextLSVM, ConvexHullMILSVM, Tuned
from ovlib.study.methods import make_model
from ovlib.study.profiles import PROFILES
from ovlib.study.splits import get_given_split


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("step", [1, -1], ids=["better first", "better last"])
@pytest.mark.parametrize(
    ("model", "name", "better", "worse"),
    [(ContextLSVM(), "n_salient", 1, 30), (ConvexHullMILSVM(), "C", 1.0, 1e-4)],
)
def test_tuned_selects_higher_scoring_candidate(model, name, better, worse, step, class_count):
    """One patch of 30 is discriminative. V = 30 adds noise to its score, and C = 1e-4 gives zero weights."""
    y = np.arange(36) % class_count
    bags = np.random.default_rng(0).normal(size=(36, 30, 3))
    bags[np.arange(36), 0, y] += 7
    tuned = Tuned(model, {name: [better, worse][::step]}).fit(bags, y)
    scores = {trial[name]: trial["score"] for trial in tuned.trials_}
    assert scores[better] > max(0.8, scores[worse] + 0.05)  # a local minimum can cost 0.2
    assert tuned.best_params_ == {name: better} and tuned.model_.get_params()[name] == better


def test_make_model_defaults_to_sequential_inference():
    assert make_model("lsvm", PROFILES["smoke"]).model.inference == "sequential"
    assert make_model("lsvm", PROFILES["smoke"], inference="exact").model.inference == "exact"


def test_get_given_split_rejects_cohort_without_training_patients():
    entries = tuple(Entry(Path(name), name, name, "roi", split="test") for name in "ab")
    with pytest.raises(InputError, match="no training patients"):
        get_given_split(Cohort("cohort", entries, ("a", "b")))
