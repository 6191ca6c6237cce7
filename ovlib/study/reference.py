"""What a model file records about its training set: identities, a color scale, and novelty detectors."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from ovlib._utils.serialization import compute_digest
from ovlib.cohorts.scan import Patient
from ovlib.cohorts.tables import normalize_value
from ovlib.models import Bag, Tuned, compute_heat_limits
from ovlib.models.novelty import NoveltyDetector
from ovlib.study.study import Study

MAX_REFERENCE_BAGS = 128  # training bags that set the color scale and the novelty detectors


def compute_identity_keys(patient: Patient) -> set[str]:
    """Return hashes of the patient's ID, ignoring case and leading zeros, and of each file's content."""
    patient_id = normalize_value(patient.entries[0].patient).lstrip("0")
    return {compute_digest(value)[:16] for value in (patient_id, *patient.digests)}


def sample_patients(study: Study, names: Sequence[str]) -> list[str]:
    """Return up to `MAX_REFERENCE_BAGS` of `names`, taken from each class in turn, in content order."""
    labels = study.labels[sorted(names, key=lambda name: study.patients[name].digests)]
    return list(labels.groupby(labels).cumcount().sort_values(kind="stable").index[:MAX_REFERENCE_BAGS])


def fit_heat_limits(study: Study, classifier: Tuned, bags: Mapping[str, Bag]) -> list[float]:
    """Return the color scale of the maps, which show the positive class if there is one."""
    positive = study.cohort.positive
    return compute_heat_limits(
        classifier.explain(bag, positive or study.labels[name]) for name, bag in bags.items()
    )


def fit_novelty_detectors(study: Study, classifier: Tuned, bags: Mapping[str, Bag]) -> list[NoveltyDetector]:
    """Return a detector of the features and, for images, one of the color, which features may ignore."""
    patients = [study.patients[name] for name in bags]
    if len(set(ids := [patient.entries[0].patient for patient in patients])) < 2:
        return []
    inputs = map(_list_detector_inputs, patients, classifier.scaler_.transform(bags.values()), strict=True)
    return [NoveltyDetector().fit(detector_bags, ids) for detector_bags in zip(*inputs, strict=True)]


def score_novelty(
    detectors: list[NoveltyDetector], classifier: Tuned, patient: Patient, bag: Bag
) -> np.ndarray:
    """Return the highest score of each of the patient's files, which is NaN without a detector."""
    inputs = _list_detector_inputs(patient, *classifier.scaler_.transform([bag])) if detectors else []
    scores = [detector.score_files(item) for detector, item in zip(detectors, inputs, strict=True)]
    return pd.DataFrame(scores, columns=range(len(patient.entries)), dtype=float).max().to_numpy()


def _list_detector_inputs(patient: Patient, scaled_bag: Bag) -> list[Bag]:
    colors = np.array([layout.color for layout in patient.layouts])
    return [scaled_bag, Bag(colors, file=np.arange(len(colors)))] if colors.size else [scaled_bag]
