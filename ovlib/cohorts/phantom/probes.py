"""The phantoms' difficulty, measured with linear probes: `python -m ovlib.cohorts.phantom.probes`.

The generator is calibrated with these probes and by visual inspection. It must never be tuned to favor
either paper's method.
"""

import cv2
import numpy as np
from skimage.feature import local_binary_pattern
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ovlib._utils.parallel import parallel_map
from ovlib.cohorts.cohort import Cohort, Entry
from ovlib.cohorts.phantom.cohorts import duct_phantom, ovarian_phantom


def compute_color_features(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the mean and standard deviation of each channel within `mask`."""
    return np.ravel(cv2.meanStdDev(image, mask=mask))


def compute_texture_features(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return histograms of local binary patterns within `mask`, at downsample factors 2, 4 and 8."""
    gray, histograms = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), []
    for _ in range(3):
        gray, mask = (cv2.resize(a, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for a in (gray, mask))
        codes = local_binary_pattern(gray, 8, 1, "uniform")[mask > 127].astype(int)
        histograms.append(np.bincount(codes, minlength=10) / len(codes))
    return np.ravel(histograms)


def score_probes(cohort: Cohort, tumor_only: bool = False) -> dict[str, float]:
    """Return logistic regression's cross-validated balanced accuracy on mean color and on mean texture."""

    def compute_features(entry: Entry) -> np.ndarray:
        image = cv2.imread(str(entry.path))
        mask = np.full(image.shape[:2], 255, np.uint8)
        if tumor_only:
            mask = cv2.imread(str(entry.mask_path), cv2.IMREAD_GRAYSCALE)
            mask = cv2.resize(mask, image.shape[1::-1], interpolation=cv2.INTER_NEAREST)
        return np.concatenate([compute_color_features(image, mask), compute_texture_features(image, mask)])

    def compute_mean_features(entries: list[Entry]) -> np.ndarray:
        return np.mean([compute_features(entry) for entry in entries], axis=0)

    features = np.array(parallel_map(compute_mean_features, cohort.files.values()))
    model = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=1000))
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=4, random_state=0)
    labels = cohort.labels.to_numpy(str)
    return {
        name: float(cross_val_score(model, columns, labels, cv=folds, scoring="balanced_accuracy").mean())
        for name, columns in [("color", features[:, :6]), ("texture", features[:, 6:])]
    }


if __name__ == "__main__":
    ovarian = ovarian_phantom()
    for cohort, tumor_only in [(ovarian, False), (ovarian, True), (duct_phantom(), False)]:
        scores = ", ".join(f"{name} {value:.2f}" for name, value in score_probes(cohort, tumor_only).items())
        print(f"{cohort.title}, {'tumor mask' if tumor_only else 'whole image'}: {scores}")
