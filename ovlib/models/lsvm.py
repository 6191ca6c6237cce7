"""The context-aware latent SVM (BenTaieb et al. 2017, section 3.2).

This module has the training procedure. `inference` has the computations on one bag, and `nrbm` the optimizer.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any, Self

import numpy as np

from ovlib._utils.parallel import parallel_map
from ovlib._utils.validation import require_between, require_choice, require_count, require_positive
from ovlib.errors import InputError
from ovlib.models._risk import make_risk
from ovlib.models._working_set import (
    compute_skew_bags,
    minimize_on_working_set,
    needs_working_set,
    score_patches,
)
from ovlib.models.bags import Bag, is_large
from ovlib.models.base import MAX_TOLERANCE, BagClassifier
from ovlib.models.inference import infer_selections
from ovlib.models.labels import check_class_weight, compute_sample_weights
from ovlib.models.nrbm import Solution, minimize_nrbm


class ContextLSVM(BagClassifier):
    """Classify a bag by its V most discriminative patches, each in the context of its ancestors.

    There is a weight vector for each class y and level. The latent variables v select V leaves and their
    ancestors. The score of bag X is that of its best selection::

        f(X, y) = max over v of  sum over selected p of  w[y, level(p)] . psi(p)              (eq. 1-2)

    Training requires the true class y_n to outscore every other by a margin alpha_n. It minimizes::

        |w|^2 / 2 + C sum over n of (max over y of [f(X_n, y) + alpha_n (y != y_n)] - f(X_n, y_n))   (eq. 4)

    The term -f(X_n, y_n) is concave, so the result is a local minimum. The model has no intercept and does
    not scale its features: put a `BagScaler` before it.

    Parameters
    ----------
    C : float, default=1.0
        Weight of the loss relative to the regularizer.
    n_salient : int, default=3
        The number V of leaves to select.
    inference : {"exact", "sequential"}, default="exact"
        "exact" maximizes eq. 2. "sequential" selects the leaves first, as the paper does (section 3.2.2).
    class_weight : "balanced", dict or None, default="balanced"
        The margin alpha of each class. "balanced" is N / (n_classes * class count), and None is 1.
    tol : float in [0, 0.5], default=0.01
        Relative gap at which NRBM stops.
    max_iter : int, default=300
        Maximum number of NRBM iterations.
    step_size : float in [0.01, 1], default=0.3
        NRBM's step. 1 is the original method, which needs about twice the iterations. With sequential
        inference, whose objective is discontinuous, a short step ends at a higher value.

    Attributes
    ----------
    coef_ : ndarray of shape (n_classes, n_levels, n_features)
        The weights w.
    objective_ : float
        Eq. 4 at `coef_`.
    history_ : ndarray of shape (n_iter_, 3)
        For each iteration: eq. 4, its lowest value so far, and NRBM's estimate of the minimum. On
        large bags, an iteration is one scan of all patches, followed by NRBM on the highest-scoring ones.
    n_iter_ : int
        Number of NRBM iterations.
    """

    hierarchical = True

    def __init__(
        self,
        C: float = 1.0,
        n_salient: int = 3,
        inference: str = "exact",
        class_weight: str | dict | None = "balanced",
        tol: float = 0.01,
        max_iter: int = 300,
        step_size: float = 0.3,
    ) -> None:
        self.C = C
        self.n_salient = n_salient
        self.inference = inference
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.step_size = step_size

    def _check_parameters(self, classes: list) -> None:
        self._get_inference_rule()
        require_positive(C=self.C)
        require_between(0, MAX_TOLERANCE, tol=self.tol)
        require_count(max_iter=self.max_iter)
        require_between(0.01, 1, step_size=self.step_size)
        check_class_weight(self.class_weight, classes)

    def _get_inference_rule(self) -> tuple[int, bool]:
        """Return `n_salient` and `exact`, validated on each use since they may be set after fitting."""
        require_count(n_salient=self.n_salient)
        require_choice(("exact", "sequential"), inference=self.inference)
        return int(self.n_salient), self.inference == "exact"

    def fit(self, bags: Iterable[Any], y: Any) -> Self:
        """Minimize eq. 4 by NRBM, starting from a linear SVM (Algorithm 1).

        Parameters
        ----------
        bags : sequence of Bag, or of arrays of shape (n_instances, n_features)
        y : array-like of shape (n_bags,)
            The class of each bag.

        Returns
        -------
        self
        """
        bags, class_indices, class_ranks, _ = self._start_fit(bags, y)
        margins = compute_sample_weights(self.class_weight, class_ranks, self.classes_[class_indices])
        # Only the levels that occur get weights, so that the cost is proportional to their number.
        levels = np.unique(np.concatenate([bag.level for bag in bags]))
        shape = (len(self.classes_), len(levels), self.n_features_in_)

        # A risk maps w to the mean loss of eq. 4 and its subgradient, eq. 5 (Algorithm 1, lines 3 to 11).
        rule = self._get_inference_rule()
        get_risk = partial(make_risk, y=class_ranks, margins=margins, levels=levels, rule=rule)
        svm_risk = get_risk(parallel_map(self._average_levels, bags, serial=not is_large(bags)))
        latent_risk = None if needs_working_set(bags) else get_risk(bags)
        # A small lesion hardly moves the mean of a large bag, so those also start from an SVM on their skew.
        svm_risks = (
            [svm_risk] if latent_risk else [svm_risk, get_risk(compute_skew_bags(bags, self.n_salient))]
        )
        run_nrbm = partial(minimize_nrbm, tol=self.tol, max_iter=self.max_iter, step_size=self.step_size)

        def minimize_objective(C: float, start: np.ndarray | None = None) -> Solution:
            # Eq. 4 divided by C N is (lam / 2) |w|^2 + risk(w), the form that NRBM minimizes.
            minimize = partial(run_nrbm, lam=1 / (C * len(bags)))
            # A linear SVM initializes w (section 3.4). A looser tolerance here gives worse local minima.
            starts = (
                [minimize(risk, np.zeros(np.prod(shape))).w for risk in svm_risks]
                if start is None
                else [start]
            )
            if latent_risk:
                return minimize(latent_risk, starts[0])
            # Large bags: the same objective, on their highest-scoring patches.
            solve = partial(minimize_on_working_set, minimize, get_risk, bags, levels, rule, tol=self.tol)
            return min(map(solve, starts), key=lambda solution: solution.objective)

        # A small C can lead to the trivial local minimum w = 0, where each bag's loss is its margin.
        # The solution for a larger C is then a better initialization.
        solutions = [minimize_objective(self.C)]
        while len(solutions) < 3 and solutions[-1].objective > 0.9999 * margins.mean():
            solutions.append(minimize_objective(self.C * 10 ** len(solutions)))
        w, _, history = solutions.pop()
        while solutions:
            restarted = minimize_objective(self.C * 10 ** (len(solutions) - 1), w / 10)
            w, _, history = min(solutions.pop(), restarted, key=lambda solution: solution.objective)

        if len(history) == self.max_iter and not w.any():
            raise InputError(
                f"training did not improve on zero weights in max_iter={self.max_iter} steps: "
                f"raise max_iter, lower C={self.C:g}, or standardize the features with BagScaler"
            )
        self.coef_ = np.zeros((shape[0], levels[-1] + 1, shape[2]))
        self.coef_[:, levels] = self._restore_class_order(w.reshape(shape))
        self.history_ = history * self.C * len(bags)  # in the units of eq. 4
        self.objective_, self.n_iter_ = float(self.history_[-1, 1]), len(history)
        return self

    def _average_levels(self, bag: Bag) -> Bag:
        """Return a chain of one patch per level. It has only one selection, so eq. 4 becomes a linear SVM."""
        levels, patch_counts = np.unique(bag.level, return_counts=True)
        # Each patch is its level's mean, times the number of patches that a selection can have there.
        selected_fraction = np.minimum(patch_counts, self.n_salient) / patch_counts
        weights = (bag.level == levels[:, None]) * selected_fraction[:, None]
        features = sum(bag.map_blocks(lambda x, rows: weights[:, rows].astype(x.dtype) @ x))
        return Bag(features, levels, np.arange(len(levels)) - 1)

    def _run_inference(self, bag: Bag) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return, for each class, the patch scores (eq. 1), the bag's score (eq. 2) and the selection."""
        unseen_level_count = max(0, bag.level.max() + 1 - self.coef_.shape[1])  # these levels score 0
        padding = (0, 0), (0, unseen_level_count), (0, 0)
        patch_scores = score_patches(
            bag, bag.level, np.pad(self.coef_, padding) if unseen_level_count else self.coef_
        )
        class_scores, selected = infer_selections(patch_scores, bag.parent, *self._get_inference_rule())
        return patch_scores, class_scores, selected

    def _compute_scores(self, bags: list[Bag]) -> np.ndarray:
        return np.array(
            parallel_map(lambda bag: self._run_inference(bag)[1], bags, serial=not is_large(bags))
        )

    def _compute_patch_evidence(self, bag: Bag, class_index: int) -> tuple[np.ndarray, np.ndarray]:
        patch_scores, _, selected = self._run_inference(bag)
        return patch_scores[class_index], selected[class_index]

    def _compute_heat(self, bag: Bag, score: np.ndarray) -> np.ndarray:
        return score if self.inference == "sequential" else super()._compute_heat(bag, score)
