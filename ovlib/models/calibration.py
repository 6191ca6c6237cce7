"""Temperature scaling (Guo et al. 2017): one parameter that turns class scores into probabilities."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from ovlib.models.base import center_scores

TEMPERATURE_RANGE = (1e-2, 1e3)  # in standard deviations of the scores


def fit_temperature(scores: np.ndarray, y: np.ndarray) -> float:
    """Return the T for which softmax(scores / T) has the lowest log loss.

    Parameters
    ----------
    scores : ndarray of shape (n_bags, n_classes)
        Class scores of bags that the model was not trained on.
    y : ndarray of shape (n_bags,)
        Each bag's class index.

    Notes
    -----
    As in Platt scaling, the target of the true class is (n + 1) / (n + 2) for n bags, so that a few correct
    predictions do not give certainty. Without informative scores, the probabilities are nearly uniform.
    """
    if not len(y) or not (scale := float(center_scores(scores).std())):
        return TEMPERATURE_RANGE[1]
    error_rate, class_count = 1 / (len(y) + 2), scores.shape[1]
    targets = np.where(np.eye(class_count)[y], 1 - error_rate, error_rate / (class_count - 1))

    def compute_log_loss(log_temperature: float) -> float:
        return -np.sum(targets * log_softmax(scores / (scale * np.exp(log_temperature)), axis=1))

    return scale * float(np.exp(minimize_scalar(compute_log_loss, bounds=np.log(TEMPERATURE_RANGE)).x))
