"""Boosting for bags, with several clusters of positive instances."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.cluster import kmeans_plusplus
from sklearn.metrics import pairwise_distances_argmin

from ovlib._utils.jit import njit
from ovlib._utils.parallel import parallel_map
from ovlib._utils.validation import require_count, require_positive, require_seed
from ovlib.models.bags import Instances
from ovlib.models.labels import compute_sample_weights
from ovlib.models.one_sided import OneSidedClassifier

N_BINS = 32


@dataclass(eq=False, repr=False)
class MILBoost(OneSidedClassifier):
    """A reconstruction of multiple clustered instance learning (Xu et al. 2012, 2014), BenTaieb's "MIL".

        h_k(x) = sum_t step_kt stump_kt(x)         one scorer per cluster k; a stump is 1 or -1
        P(bag is positive) = (mean over instances j and clusters k of sigmoid(2 h_k(x_j))^r)^(1/r)

    Each round adds to each cluster the decision stump that best fits the negative gradient of the bags'
    class-balanced log-loss. A bag's score is the log-odds of that probability.

    Parameters
    ----------
    n_rounds : int, default=150
    n_clusters : int, default=3
    exponent : float, default=20
        r. The generalized mean approaches the maximum as it increases.
    max_features : int, default=100
        Number of features sampled for each stump. Each is searched at 31 quantiles.
    positive : label, optional
        The positive class; see `OneSidedClassifier`.
    random_state : int or None, default=0
        Seeds the initial clusters and the feature sampling.

    Attributes
    ----------
    features_, thresholds_, steps_ : ndarray of shape (n_scorers, n_clusters, n_rounds)
        The stumps, which are 1 above their threshold.
    """

    n_rounds: int = 150
    n_clusters: int = 3
    exponent: float = 20
    max_features: int = 100
    positive: Any = None
    random_state: int | None = 0

    def _check_parameters(self, classes: list) -> None:
        require_positive(exponent=self.exponent)
        require_count(n_rounds=self.n_rounds, n_clusters=self.n_clusters, max_features=self.max_features)
        require_seed(self.random_state)
        super()._check_parameters(classes)

    def fit(self, bags: Iterable[Any], y: Any) -> Self:
        """Fit the classifier, and return it.

        Parameters
        ----------
        bags : iterable of Bag or of array-like of shape (n_instances, n_features)
        y : array-like of shape (n_bags,)
            The class of each bag.
        """
        sorted_bags, class_indices, *_ = self._start_fit(bags, y)
        instances = Instances(sorted_bags, np.float32)
        bins, edges = quantize_columns(instances.features)
        targets = [class_indices == index for index in self.positive_indices_]
        stumps = parallel_map(lambda is_positive: self._fit_stumps(instances, bins, is_positive), targets)
        self.features_, cuts, self.steps_ = map(np.array, zip(*stumps, strict=True))
        self.thresholds_ = edges[self.features_, cuts]
        return self

    def _fit_stumps(
        self, instances: Instances, bins: np.ndarray, is_positive: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rng, shape = np.random.default_rng(self.random_state), (self.n_clusters, self.n_rounds)
        features, cuts, steps = np.zeros(shape, int), np.zeros(shape, int), np.zeros(shape)
        loss = BagLoss(instances, is_positive, self.n_clusters, self.exponent)
        positive_rows = np.flatnonzero(is_positive[instances.bag])
        initial_clusters = _initialize_clusters(instances.features[positive_rows], self.n_clusters, rng)
        for t, k in np.ndindex(self.n_rounds, self.n_clusters):
            negative_gradient = loss.compute_negative_gradient(k)
            if t == 0:  # break the symmetry between the clusters
                negative_gradient[positive_rows] *= self.n_clusters * (initial_clusters == k)
            candidates = rng.choice(len(bins), min(self.max_features, len(bins)), replace=False)
            features[k, t], cuts[k, t], sign = find_best_stump(bins, candidates, negative_gradient)
            stump = np.where(bins[features[k, t]] > cuts[k, t], sign, -sign)
            steps[k, t] = sign * loss.add_stump(k, stump)
        return features, cuts, steps

    def _compute_instance_scores(self, features: np.ndarray) -> np.ndarray:
        is_above = features.astype(np.float32, copy=False)[:, self.features_] > self.thresholds_
        h = np.einsum("nskt,skt->kns", is_above, 2 * self.steps_) - self.steps_.sum(axis=2).T[:, None]
        return self._pool_scores(2 * h)

    def _pool_scores(self, scores: np.ndarray) -> np.ndarray:
        """Return the log-odds of the generalized mean of the probabilities whose log-odds are `scores`."""
        powers = -self.exponent * np.logaddexp(0, -scores)
        max_power = powers.max(axis=0)
        log_mean = max_power + np.log1p(np.expm1(powers - max_power).mean(axis=0))
        log_p = (log_mean / self.exponent).clip(max=-1e-300)
        return log_p - np.log(-np.expm1(log_p))


class BagLoss:
    """The bags' log-loss as a function of the scores `h` (clusters, instances), computed in log space."""

    def __init__(
        self, instances: Instances, is_positive: np.ndarray, n_clusters: int, exponent: float
    ) -> None:
        self.instances, self.is_positive, self.exponent = instances, is_positive, exponent
        self.weights = compute_sample_weights("balanced", is_positive, is_positive)
        self.log_counts = np.log(n_clusters * instances.sizes)
        self.h = np.zeros((n_clusters, len(instances.bag)))
        self.log_sums = np.array([self._compute_log_sums(h) for h in self.h])

    def _compute_log_sums(self, h: np.ndarray) -> np.ndarray:
        """Return log sum_j p_j^r for each bag."""
        powers = self.exponent * _compute_log_sigmoid(2 * h)
        max_power = self.instances.max(powers)
        shifted = powers - np.repeat(max_power, self.instances.sizes)
        return max_power + np.log(self.instances.sum(np.exp(shifted)))

    def _compute_log_p(self, log_total: np.ndarray) -> np.ndarray:
        return np.minimum((log_total - self.log_counts) / self.exponent, -1e-12)

    def compute_loss(self, log_sums: np.ndarray) -> float:
        log_p = self._compute_log_p(np.logaddexp.reduce(log_sums))
        return -self.weights @ np.where(self.is_positive, log_p, np.log(-np.expm1(log_p)))

    def compute_negative_gradient(self, k: int) -> np.ndarray:
        """Return minus the gradient with respect to h[k]: the instances' signed weights."""
        log_total, log_instance = np.logaddexp.reduce(self.log_sums), _compute_log_sigmoid(2 * self.h[k])
        odds = 1 / np.expm1(-self._compute_log_p(log_total))
        bag_gradient = self.weights * np.where(self.is_positive, 1, -odds)
        responsibility = np.exp(self.exponent * log_instance - log_total[self.instances.bag])
        return bag_gradient[self.instances.bag] * responsibility * -2 * np.expm1(log_instance)

    def add_stump(self, k: int, stump: np.ndarray) -> float:
        """Add `step * stump` to h[k], and return the step: the best of 1/2, 1/4, ..., or 0 if none helps."""
        best_step, min_loss, trial = 0.0, self.compute_loss(self.log_sums), self.log_sums.copy()
        for step in 0.5 ** np.arange(1, 9):
            trial[k] = self._compute_log_sums(self.h[k] + step * stump)
            if (loss := self.compute_loss(trial)) < min_loss:
                best_step, min_loss, self.log_sums[k] = step, loss, trial[k]
            elif best_step:
                break
        self.h[k] += best_step * stump
        return best_step


def _compute_log_sigmoid(z: np.ndarray) -> np.ndarray:
    """Several times faster than SciPy's `log_expit`, which is not vectorized."""
    return np.minimum(z, 0) - np.log1p(np.exp(-np.abs(z)))


def _initialize_clusters(points: np.ndarray, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
    centers, _ = kmeans_plusplus(points, min(n_clusters, len(points)), random_state=int(rng.integers(2**31)))
    return pairwise_distances_argmin(points, centers)


def quantize_columns(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return bins (d, n) and upper edges (d, N_BINS). A value exceeds edge c iff its bin exceeds c."""
    columns = np.ascontiguousarray(features.T)
    ranks = np.arange(1, N_BINS + 1) * (len(features) - 1) // N_BINS
    edges = np.ascontiguousarray(np.sort(columns)[:, ranks])
    edges[:, -1] = np.inf  # a stump with this threshold is constant
    return _assign_bins(columns, edges), edges


@njit(cache=True, nogil=True)
def _assign_bins(columns: np.ndarray, edges: np.ndarray) -> np.ndarray:
    bins = np.zeros(columns.shape, np.uint8)
    for feature in range(len(columns)):
        column, counts = columns[feature], bins[feature]
        for edge in edges[feature]:
            for i in range(len(column)):
                counts[i] += column[i] > edge
    return bins


@njit(cache=True, nogil=True)
def find_best_stump(bins: np.ndarray, candidates: np.ndarray, weights: np.ndarray) -> tuple[int, int, float]:
    """Return the feature, cut and sign that maximize sum_i weights_i stump(x_i), from histograms."""
    total, max_agreement, best = weights.sum(), -1.0, (0, 0, 1.0)
    histograms = np.zeros((len(candidates) + 3, N_BINS))
    for first in range(0, len(candidates), 4):  # four at a time, since each addition waits for the last
        a, b, c, d = [bins[candidates[min(first + k, len(candidates) - 1)]] for k in range(4)]
        sums = histograms[first : first + 4]
        for i, weight in enumerate(weights):
            sums[0, a[i]] += weight
            sums[1, b[i]] += weight
            sums[2, c[i]] += weight
            sums[3, d[i]] += weight
    for index, feature in enumerate(candidates):
        agreement, histogram = total, histograms[index]
        for cut in range(N_BINS):
            agreement -= 2 * histogram[cut]
            if abs(agreement) > max_agreement:
                max_agreement, best = abs(agreement), (feature, cut, 1.0 if agreement > 0 else -1.0)
    return best
