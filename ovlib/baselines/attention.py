"""Attention-based multiple-instance learning (ABMIL), a standard modern bag classifier."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax, softmax

from ovlib._utils.validation import (
    MAX_POSITIVE,
    require_between,
    require_count,
    require_positive,
    require_seed,
)
from ovlib.baselines.torch_runtime import describe_torch_runtime, pin_torch_settings, require_packages
from ovlib.models.bags import Bag
from ovlib.models.base import BagClassifier
from ovlib.models.labels import compute_sample_weights


@dataclass(eq=False, repr=False)
class AttentionMIL(BagClassifier):
    """torchmil's ABMIL (Ilse, Tomczak and Welling 2018), with one output per class.

        attention = softmax_j(u.tanh(V x_j + c)),   class logits = W sum_j attention_j x_j + b

    Adam minimizes the class-balanced cross-entropy, one bag per step, on a GPU if available. Fitting requires
    the `deep` extra; prediction uses only NumPy. Class scores are log-probabilities.

    All classes share the attention weights, so `explain` returns the same for each: a patch's attention, and
    whether it is in the smallest set of patches whose attention sums to 0.5.

    Parameters
    ----------
    epochs : int, default=20
    n_hidden : int, default=128
        Width of the attention layer.
    learning_rate : float, default=5e-4
    weight_decay : float, default=1e-4
    random_state : int or None, default=0
        Seeds the initial weights and the order of the bags.

    Attributes
    ----------
    weights_ : dict of str to ndarray
        V (n_hidden, n_features), c (n_hidden,), u (1, n_hidden), W (n_classes, n_features), b (n_classes,).
    """

    epochs: int = 20
    n_hidden: int = 128
    learning_rate: float = 5e-4
    weight_decay: float = 1e-4
    random_state: int | None = 0

    def _check_parameters(self, classes: list) -> None:
        require_count(epochs=self.epochs, n_hidden=self.n_hidden)
        require_positive(learning_rate=self.learning_rate)
        require_between(0, MAX_POSITIVE, weight_decay=self.weight_decay)
        require_seed(self.random_state)

    def describe_runtime(self) -> dict[str, Any]:
        """Return what fitting depends on besides the parameters, for cache keys."""
        return {} if hasattr(self, "weights_") else describe_torch_runtime("attention MIL", "torchmil")

    def fit(self, bags: Iterable[Any], y: Any) -> Self:
        """Fit the classifier, and return it.

        Parameters
        ----------
        bags : iterable of Bag or of array-like of shape (n_instances, n_features)
        y : array-like of shape (n_bags,)
            The class of each bag.
        """
        require_packages("attention MIL", "torchmil")
        import torch

        sorted_bags, _, class_ranks, _ = self._start_fit(bags, y)
        device = "cuda" if torch.cuda.is_available() else "cpu"
        network, parameters = self._build_network()
        network.to(device)

        # PyTorch initializes from a global random stream that all threads share, so reinitialize from `rng`.
        rng = np.random.default_rng(self.random_state)
        for name, parameter in parameters.items():
            if "norm" not in name:  # layer normalization starts as the identity
                bound = parameter.shape[-1] ** -0.5 if parameter.ndim > 1 and name != "W" else 0
                parameter.data.copy_(torch.from_numpy(rng.uniform(-bound, bound, tuple(parameter.shape))))

        optimizer = torch.optim.Adam(
            parameters.values(), self.learning_rate, weight_decay=self.weight_decay, fused=True
        )
        inputs = [torch.tensor(bag.features[None], dtype=torch.float32, device=device) for bag in sorted_bags]
        bag_weights = compute_sample_weights("balanced", class_ranks, class_ranks)
        with pin_torch_settings():
            for _ in range(self.epochs):
                for index in rng.permutation(len(inputs)):
                    optimizer.zero_grad()
                    log_likelihood = network(inputs[index]).log_softmax(1)[0, class_ranks[index]]
                    (log_likelihood * -bag_weights[index]).backward()
                    optimizer.step()
        self.weights_ = {name: parameter.detach().cpu().numpy() for name, parameter in parameters.items()}
        self.weights_ |= {name: self._restore_class_order(self.weights_[name]) for name in "Wb"}
        return self

    def _build_network(self) -> tuple[Any, dict[str, Any]]:
        """Return the network, and its parameters by their names in `weights_`."""
        from torch.nn import Linear
        from torchmil.models import ABMIL

        network = ABMIL((self.n_features_in_,), att_dim=self.n_hidden)
        network.classifier = Linear(self.n_features_in_, len(self.classes_))
        return network, dict(zip("VcuWb", network.parameters(), strict=True))

    def _compute_attention(self, bag: Bag) -> np.ndarray:
        hidden = np.tanh(bag.features @ self.weights_["V"].T + self.weights_["c"])
        return softmax(hidden @ self.weights_["u"][0])

    def _compute_scores(self, bags: list[Bag]) -> np.ndarray:
        pooled = np.array([self._compute_attention(bag) @ bag.features for bag in bags], float)
        return log_softmax(pooled @ self.weights_["W"].T + self.weights_["b"], axis=1)

    def _compute_patch_evidence(self, bag: Bag, class_index: int) -> tuple[np.ndarray, np.ndarray]:
        attention = self._compute_attention(bag)
        descending = np.sort(attention)[::-1]
        return attention, attention >= descending[np.searchsorted(np.cumsum(descending), 0.5)]

    def _compute_heat(self, bag: Bag, score: np.ndarray) -> np.ndarray:
        return score * len(score)  # 1 for uniform attention, in a bag of any size
