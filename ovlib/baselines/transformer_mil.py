"""Attention MIL on patches that first attend to each other, a second modern bag classifier."""

from typing import Any

import numpy as np
from scipy.special import log_softmax, softmax

from ovlib.baselines.attention import AttentionMIL
from ovlib.baselines.torch_runtime import describe_torch_runtime, pin_torch_settings, require_packages
from ovlib.models.bags import Bag


class TransformerMIL(AttentionMIL):
    """torchmil's TransformerABMIL (Castro-Macías et al. 2024), with the parameters of `AttentionMIL`.

    Patches are projected to `n_hidden` features, pass through one self-attention layer, and are then pooled
    by attention. Time is quadratic in a bag's size. Prediction also requires the `deep` extra.

    Attributes
    ----------
    weights_ : dict of str to ndarray
        The network's parameters. W and b are those of the output layer.
    """

    def describe_runtime(self) -> dict[str, Any]:
        """Return what results depend on besides the parameters, for cache keys."""
        return describe_torch_runtime("transformer MIL", "torchmil")

    def _build_network(self) -> tuple[Any, dict[str, Any]]:
        require_packages("transformer MIL", "torchmil")
        from torch.nn import Linear
        from torchmil.models import TransformerABMIL

        width = self.n_hidden
        network = TransformerABMIL(
            (self.n_features_in_,),
            pool_att_dim=width,
            feat_ext=Linear(self.n_features_in_, width),
            transf_att_dim=width,
            transf_n_heads=1,
            transf_use_mlp=False,
        )
        network.last_layer = Linear(width, len(self.classes_))
        names = {"last_layer.weight": "W", "last_layer.bias": "b"}
        return network, {names.get(name, name): value for name, value in network.named_parameters()}

    def _run_network(self, bags: list[Bag]) -> list[tuple[Any, Any]]:
        """Return each bag's class logits and attention logits."""
        network, parameters = self._build_network()
        import torch

        for name, parameter in parameters.items():
            parameter.data.copy_(torch.from_numpy(self.weights_[name]))
        with pin_torch_settings(), torch.no_grad():
            return [network(torch.tensor(bag.features[None]).float(), return_att=True) for bag in bags]

    def _compute_attention(self, bag: Bag) -> np.ndarray:
        return softmax(self._run_network([bag])[0][1][0].double().numpy())

    def _compute_scores(self, bags: list[Bag]) -> np.ndarray:
        return log_softmax([logits[0].tolist() for logits, _ in self._run_network(bags)], axis=1)
