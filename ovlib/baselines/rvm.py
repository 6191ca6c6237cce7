"""The linear relevance vector machine, for bags and for single instances."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.linalg import cho_solve, cholesky
from scipy.linalg.lapack import dtrtri
from scipy.sparse import csr_array
from scipy.special import expit

from ovlib.models.bags import Instances
from ovlib.models.one_sided import OneSidedClassifier

MAX_PRECISION = 1e4  # at this prior precision, a feature changes the log-odds by about 0.01
INTERCEPT_PRECISION = 1e-4
MAX_ITERATIONS = 300


@dataclass(eq=False, repr=False)
class MILRVM(OneSidedClassifier):
    """A reconstruction of Bayesian multiple-instance learning: Raykar, Krishnapuram, Bi, Dundar and Rao 2008.

        P(bag is positive) = 1 - prod_j (1 - sigmoid(w.x_j + w0)),   w_k ~ Normal(0, 1 / alpha_k)

    Newton steps toward the posterior mode alternate with updates toward alpha_k = 1 / (w_k^2 + Sigma_kk),
    where Sigma is the posterior covariance. Features whose alpha diverges are pruned, so there is no
    hyperparameter to tune. A bag's score is the log-odds of that probability.

    Parameters
    ----------
    positive : label, optional
        The positive class; see `OneSidedClassifier`.

    Attributes
    ----------
    coef_ : ndarray of shape (n_scorers, n_features)
        Zero for pruned features, which are usually the majority.
    intercept_ : ndarray of shape (n_scorers,)
    """

    positive: Any = None

    def fit(self, bags: Iterable[Any], y: Any) -> Self:
        """Fit the classifier, and return it.

        Parameters
        ----------
        bags : iterable of Bag or of array-like of shape (n_instances, n_features)
        y : array-like of shape (n_bags,)
            The class of each bag.
        """
        sorted_bags, class_indices, *_ = self._start_fit(bags, y)
        instances = Instances(sorted_bags)
        sizes, labels = self._get_training_groups(instances, class_indices)
        likelihoods = (NoisyOr(sizes, labels == index) for index in self.positive_indices_)
        self._set_planes(fit_relevance_weights(instances.features, likelihood) for likelihood in likelihoods)
        return self

    def _get_training_groups(self, instances: Instances, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the size and the label of each group of instances in the likelihood."""
        return instances.sizes, labels

    def _pool_scores(self, scores: np.ndarray) -> np.ndarray:
        total = np.logaddexp(0, scores).sum(axis=0).clip(min=1e-300)
        return total + np.log(-np.expm1(-total))


class RVM(MILRVM):
    """A reconstruction of the linear RVM (Tipping 2000), on instances that inherit their bag's label.

    It is `MILRVM` with one instance per bag, and has the same attributes. A bag's score is the maximum
    log-odds of its instances.

    Parameters
    ----------
    positive : label, optional
        The positive class; see `OneSidedClassifier`.
    """

    def _get_training_groups(self, instances: Instances, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.ones_like(instances.bag), labels[instances.bag]

    def _pool_scores(self, scores: np.ndarray) -> np.ndarray:
        return scores.max(axis=0)


class NoisyOr:
    """The negative log-likelihood of bag labels, given the instances' log-odds z.

    With S the sum of log(1 + exp(z)) over a bag, it is S if negative and -log(1 - exp(-S)) if positive.
    """

    def __init__(self, sizes: np.ndarray, is_positive: np.ndarray) -> None:
        self.sizes, self.is_positive, self.starts = sizes, is_positive, np.cumsum(sizes) - sizes
        self.in_negative = np.repeat(~is_positive, sizes)

    def _compute_totals(self, z: np.ndarray) -> np.ndarray:
        return np.add.reduceat(np.logaddexp(0, z), self.starts).clip(min=1e-300)

    def compute_loss(self, z: np.ndarray) -> float:
        totals = self._compute_totals(z)
        return np.where(self.is_positive, -np.log(-np.expm1(-totals)), totals).sum()

    def compute_derivatives(self, x: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient in w, for z = x w, and a positive semidefinite upper bound on the Hessian.

        A positive bag's Hessian can be indefinite, so its Fisher information replaces it. The bound is exact
        for negative bags and for bags of one instance.
        """
        p, odds_against = expit(z), 1 / np.expm1(self._compute_totals(z).clip(max=700))
        gradient = (p * np.repeat(np.where(self.is_positive, -odds_against, 1), self.sizes)) @ x
        scale = np.where(self.in_negative, np.sqrt(p * (1 - p)), p * np.repeat(odds_against**0.5, self.sizes))
        rows = scale[:, None] * x
        if self.sizes.max() > 1:
            rows = _sum_segments(rows, np.union1d(self.starts, np.flatnonzero(self.in_negative)))
        return gradient, rows.T @ rows


def _sum_segments(rows: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Compute `np.add.reduceat(rows, starts)`, which is slow on a matrix."""
    return csr_array((np.ones(len(rows)), np.arange(len(rows)), np.append(starts, len(rows)))) @ rows


def fit_relevance_weights(features: np.ndarray, likelihood: NoisyOr) -> tuple[np.ndarray, float]:
    """Return (w, w0). Features are standardized internally, so one pruning threshold applies to all."""
    center, std = features.mean(axis=0), features.std(axis=0)
    active = np.flatnonzero(std > 1e-9 * max(std.max(), np.abs(center).max()))
    x = np.column_stack([(features[:, active] - center[active]) / std[active], np.ones(len(features))])
    alpha = np.append(np.ones(len(active)), INTERCEPT_PRECISION)
    w = np.append(np.zeros(len(active)), -np.log(likelihood.sizes.mean()))  # else all bags start positive
    for _ in range(MAX_ITERATIONS):
        w, variance, gain = _take_newton_step(x, w, alpha, likelihood)
        if gain > 1:  # too far from the mode for the Laplace approximation
            continue
        # MacKay's form of the update has the same fixed points, and converges much faster.
        updated = ((1 - alpha * variance).clip(min=1e-12) / (w**2).clip(min=1e-30)).clip(min=1e-4)
        updated[-1] = INTERCEPT_PRECISION
        if gain < 1e-6 and np.abs(np.log(updated / alpha)).max() < 1e-2:
            break
        alpha, is_active = updated, updated < MAX_PRECISION
        if not is_active.all():
            x, w, alpha, active = x[:, is_active], w[is_active], alpha[is_active], active[is_active[:-1]]
    coef = np.zeros(len(center))
    coef[active] = w[:-1] / std[active]
    return coef, w[-1] - center @ coef


def _take_newton_step(
    x: np.ndarray, w: np.ndarray, alpha: np.ndarray, likelihood: NoisyOr
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the updated w, the posterior variances, and the increase in log-posterior."""
    z = x @ w
    gradient, curvature = likelihood.compute_derivatives(x, z)
    factor = cholesky(curvature + np.diag(alpha), check_finite=False)
    step = -cho_solve((factor, False), gradient + alpha * w, check_finite=False)
    variance = np.square(dtrtri(factor)[0]).sum(axis=1)
    objective, z_step = likelihood.compute_loss(z) + alpha @ w**2 / 2, x @ step
    for step_size in 0.5 ** np.arange(30):
        new_w = w + step_size * step
        gain = objective - likelihood.compute_loss(z + step_size * z_step) - alpha @ new_w**2 / 2
        if gain >= 0:
            return new_w, variance, gain
    return w, variance, 0.0
