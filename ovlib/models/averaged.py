"""An ensemble of latent SVMs and mean pooling, with no tuning."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from ovlib._utils.parallel import parallel_map
from ovlib._utils.validation import require_between, require_counts, require_positive
from ovlib.models._working_set import needs_working_set
from ovlib.models.bags import Bag, is_large
from ovlib.models.base import BagClassifier, center_scores
from ovlib.models.inference import select_sequential
from ovlib.models.lsvm import ContextLSVM
from ovlib.models.pooled import PooledRidge, estimate_pooling_reliability


class AveragedLSVM(BagClassifier):
    """An equally weighted ensemble of one `ContextLSVM` for each V. Not in the paper.

    The commands' default has V = 3 alone, and `pooled=0.5`. Each model's
    class scores are centered, and divided by their standard deviation on the training bags. The models select
    different patches, so `explain` selects the leaves of highest `heat`, as many as the median V.

    Parameters
    ----------
    C : float, default=1.0
        The latent SVM with V salient patches uses C / V.
    n_salient : sequence of int, default=(1, 3, 10)
        The values of V.
    pooled : float in [0, 1], default=0.0
        Ensemble weight of a `PooledRidge`, which corresponds to selecting every patch. On large bags, whose
        mean may not show a small lesion, it is multiplied by `estimate_pooling_reliability`.

    Attributes
    ----------
    models_ : list of BagClassifier
        The fitted latent SVMs, followed by the `PooledRidge` if `pooled` is positive.
    weights_ : ndarray of shape (n_models,)
        Each model's ensemble weight, divided by the standard deviation of its scores.
    """

    hierarchical = True

    def __init__(self, C: float = 1.0, n_salient: Sequence[int] = (1, 3, 10), pooled: float = 0.0) -> None:
        self.C = C
        self.n_salient = n_salient
        self.pooled = pooled

    def _check_parameters(self, classes: list) -> None:
        require_positive(C=self.C)
        require_counts(n_salient=self.n_salient)
        require_between(0, 1, pooled=self.pooled)

    def fit(self, bags: Iterable[Any], y: Any) -> Self:
        """Fit each model of the ensemble on all bags.

        Parameters
        ----------
        bags : sequence of Bag, or of arrays of shape (n_instances, n_features)
        y : array-like of shape (n_bags,)
            The class of each bag.

        Returns
        -------
        self
        """
        bags, class_indices, *_ = self._start_fit(bags, y)
        models: list[BagClassifier] = [ContextLSVM(self.C / V, V) for V in self.n_salient]
        ensemble_weights = [(1 - self.pooled) / len(models)] * len(models)
        if self.pooled:
            is_mixed_on_large_bags = self.pooled < 1 and needs_working_set(bags)
            reliability = estimate_pooling_reliability(bags, class_indices) if is_mixed_on_large_bags else 1
            models, ensemble_weights = (
                [*models, PooledRidge()],
                [*ensemble_weights, self.pooled * reliability],
            )
        self.models_ = parallel_map(
            lambda model: model.fit(bags, class_indices), models, serial=is_large(bags)
        )
        stds = np.array([center_scores(model._compute_scores(bags)).std() for model in self.models_])
        self.weights_ = np.divide(ensemble_weights, stds, out=np.zeros_like(stds), where=stds > 1e-12)
        return self

    def _compute_scores(self, bags: list[Bag]) -> np.ndarray:
        return np.tensordot(
            self.weights_, [center_scores(model._compute_scores(bags)) for model in self.models_], 1
        )

    def _compute_patch_evidence(self, bag: Bag, class_index: int) -> tuple[np.ndarray, np.ndarray]:
        scores = self.weights_ @ [
            model._compute_patch_evidence(bag, class_index)[0] for model in self.models_
        ]
        heat, leaf_count = self._compute_heat(bag, scores), int(np.median(self.n_salient))
        return scores, select_sequential(heat, bag.parent, leaf_count)
