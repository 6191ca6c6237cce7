"""Calibration, the novelty flag and rotation, on three cohorts: `python benchmarks/reliability.py`."""

import tempfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import skimage
from defaults import DESIGNS, make_splits

from ovlib.audit.run import open_design
from ovlib.cohorts import Entry
from ovlib.study import Model, Study, predict

PHOTOGRAPHS = [
    "astronaut.png",
    "chelsea.png",
    "coffee.png",
    "ihc.png",
    "motorcycle_left.png",
    "retina.jpg",
    "rocket.jpg",
]
IMAGE_COUNT, FOREIGN_IMAGE_COUNT = 80, 20


def measure_calibration(study: Study, features: object) -> dict[str, float]:
    """Return the accuracy, the mean confidence, and the expected calibration error over five equal bins."""
    table = study.evaluate(
        features, study.model(improved=True), make_splits(study), probabilities=True
    ).predictions
    confidence, is_correct = (
        table.filter(like="probability_").max(axis=1),
        table["label"] == table["predicted"],
    )
    gaps = (confidence - is_correct).groupby(pd.qcut(confidence, 5, labels=False)).mean()
    rarest = study.labels.value_counts().idxmin()
    return {
        "accuracy": is_correct.mean(),
        "confidence": confidence.mean(),
        "calibration error": gaps.abs().mean(),
        "rarest class: frequency": (table["label"] == rarest).mean(),
        "rarest class: probability": table[f"probability_{rarest}"].mean(),
    }


def predict_images(model: Model, entries: list[Entry], rotation_count: int | None = None) -> pd.DataFrame:
    """Predict each image alone, or its central square after `rotation_count` right angles."""
    with tempfile.TemporaryDirectory() as directory:
        rows = []
        for index, entry in enumerate(entries):
            path = entry.path
            if rotation_count is not None:
                image, path = cv2.imread(path), Path(directory, f"{index}.png")
                margin = (image.shape[1] - len(image)) // 2
                cv2.imwrite(path, np.rot90(image[:, margin : margin + len(image)], rotation_count))
            rows.append({"path": path, "mpp": entry.mpp or model.geometry.region_mpp})
        pd.DataFrame(rows).to_csv(sheet := Path(directory, "images.csv"), index=False)
        return predict(model, [sheet], Path(directory, "out")).dropna(subset="predicted")


def sample_entries(study: Study, patients: list[str], count: int) -> list[Entry]:
    entries = [entry for name in patients for entry in study.patients[name].entries]
    return [entries[index] for index in np.random.default_rng(0).permutation(len(entries))[:count]]


def measure_model(study: Study, features: object, measure_novelty: bool = True) -> dict[str, str]:
    """Train on half of the patients, and count the flagged images and those that a rotation changes."""
    train = make_splits(study)[0].feature_train
    model = Model.train(study, features, study.model(improved=True), train)
    held_out = sample_entries(study, sorted(set(study.patients) - set(train)), IMAGE_COUNT)
    counts = {}
    if features.learns:
        upright, rotated = (predict_images(model, held_out, count)["predicted"] for count in (0, 1))
        counts["changed by rotation"] = upright != rotated
    if measure_novelty:
        others = [other for other in studies if other is not study]
        groups = {
            "held-out": held_out,
            "other tissue": [
                e for s in others for e in sample_entries(s, list(s.patients), FOREIGN_IMAGE_COUNT)
            ],
            "photographs": [
                replace(held_out[0], path=Path(skimage.__file__).with_name("data") / name, mpp=None)
                for name in PHOTOGRAPHS
            ],
        }
        counts |= {
            f"flagged: {name}": predict_images(model, group)["unfamiliar"] for name, group in groups.items()
        }
    return {name: f"{values.sum()} of {len(values)}" for name, values in counts.items()}


if __name__ == "__main__":
    studies = [open_design(design, "quick")[0] for design in DESIGNS]
    for study in studies:
        earlier = study.features(improved=True, invariant=False, stride=1)
        print(
            study.cohort.name, "kmeans in one orientation", measure_model(study, earlier, False), flush=True
        )
        for name in ("kmeans", "dinov2"):
            features = study.features(name, improved=True)
            calibration = {
                key: round(float(value), 2) for key, value in measure_calibration(study, features).items()
            }
            print(study.cohort.name, name, calibration | measure_model(study, features), flush=True)
