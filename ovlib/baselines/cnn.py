"""A fine-tuned ImageNet network: the "CNN" column of BenTaieb's Table 3."""

from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache, partial
from math import isqrt
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ovlib._utils.validation import require_count
from ovlib.baselines.network import Network
from ovlib.baselines.pretrained import PretrainedFeatures, map_chunks
from ovlib.baselines.torch_runtime import pin_torch_settings
from ovlib.errors import InputError
from ovlib.features.base import PatchSample, check_patches

BATCH_SIZE = 32
MAX_UNFOLDED_SIDE = 4

# Each estimator's weights and the torch module built from them. Not an attribute, so that it is not pickled.
_TUNED_MODULE_CACHE: WeakKeyDictionary[Any, tuple[dict[str, np.ndarray], Any]] = WeakKeyDictionary()


@dataclass(eq=False, repr=False)
class FineTunedCNN(PretrainedFeatures):
    """A ResNet, fine-tuned on patches that inherit their patient's label (BenTaieb et al. 2017, section 4.2).

    It replaces the paper's AlexNet, and is trained by SGD. Batch normalization keeps its ImageNet statistics.
    The features are the average-pooled last hidden layer, 512 for the default model.
    Requires the `deep` extra.

    Parameters
    ----------
    model : str, default="microsoft/resnet-18"
        A Hugging Face repository name or a directory.
    size : int, default=64
        Side in pixels to which patches are resized.
    n_stages : int, default=1
        Number of final stages to train, out of five.
    n_patches : int, default=800
        Number of training patches, sampled from all levels and equally from the classes.
    n_epochs : int, default=2
    learning_rate : float, default=0.01
        Initial value of a cosine schedule.
    augment : bool, default=False
        Rotate and flip the patches, at the cost of running the frozen stages every epoch.
    random_state : int or None, default=0
        Seeds the sampling, shuffling and augmentation.

    Attributes
    ----------
    filters_ : ndarray of shape (64, 7, 7, 3)
        The first stage's filters, which are ImageNet's unless `n_stages` is 5.
    weights_ : dict of str to ndarray
        The parameters of the trained stages.
    loss_curve_ : list of float
        The mean loss of each epoch.
    """

    model: str = "microsoft/resnet-18"
    size: int = 64
    n_stages: int = 1
    n_patches: int = 800
    n_epochs: int = 2
    learning_rate: float = 0.01
    augment: bool = False
    random_state: int | None = 0

    def fit(self, samples: dict[int, PatchSample]) -> Self:
        """Fine-tune the last `n_stages` stages, and return the estimator.

        Parameters
        ----------
        samples : dict of int to PatchSample
            Labeled training patches of each level.
        """
        require_count(
            size=self.size, n_stages=self.n_stages, n_patches=self.n_patches, n_epochs=self.n_epochs
        )
        rng = np.random.default_rng(self.random_state)
        patches, labels = self._sample_balanced_patches(samples, rng)
        super().fit(samples)
        network = self._get_network()
        frozen, tuned = self._split_stages(network)
        tuned = deepcopy(tuned).requires_grad_(True)
        for layer in tuned.modules():
            if hasattr(layer, "groups"):
                layer.forward = partial(_apply_convolution, layer)
        with pin_torch_settings():
            self.loss_curve_ = self._train_stages(network, frozen, tuned, patches, labels, rng)
        if not np.isfinite(self.loss_curve_).all():
            raise InputError(f"fine-tuning diverged with learning_rate={self.learning_rate}; lower it")
        self.weights_ = {name: weight.detach().cpu().numpy() for name, weight in tuned.named_parameters()}
        stem = next((frozen if len(frozen) else tuned).parameters())
        self.filters_ = stem.detach().cpu().numpy().transpose(0, 2, 3, 1).copy()
        return self

    def transform(self, patches: np.ndarray, level: int) -> np.ndarray:
        """Return the features of each patch.

        Parameters
        ----------
        patches : uint8 ndarray of shape (n_patches, height, width, 3)
        level : int
            Ignored: one network serves all levels.

        Returns
        -------
        float32 ndarray of shape (n_patches, n_features)
        """
        import torch

        check_is_fitted(self, "weights_")
        network = self._get_network()
        _, pretrained = self._split_stages(network)
        weights, tuned = _TUNED_MODULE_CACHE.get(self, (None, pretrained))
        if weights is not self.weights_:
            tuned = deepcopy(pretrained)
            for name, weight in tuned.named_parameters():
                weight.copy_(torch.tensor(self.weights_[name]))
            _TUNED_MODULE_CACHE[self] = self.weights_, tuned

        def encode_chunk(chunk: np.ndarray) -> np.ndarray:
            activations = _run_frozen_stages(network, self.n_stages, self.size, chunk.tobytes(), chunk.shape)
            return tuned(activations).mean(dim=(2, 3)).cpu().numpy()

        return map_chunks(encode_chunk, check_patches(patches), self.size)

    def _split_stages(self, network: Network) -> tuple[Any, Any]:
        """Return the frozen stages and the trainable stages."""
        if getattr(getattr(network.module, "config", None), "model_type", None) != "resnet":
            raise InputError(f"model must be a ResNet for fine-tuning, got {self.model!r}")
        stages = _list_stages(network)
        if self.n_stages > len(stages):
            raise InputError(f"n_stages must be at most {len(stages)} for {self.model}, got {self.n_stages}")
        return stages[: -self.n_stages], stages[-self.n_stages :]

    def _sample_balanced_patches(
        self, samples: dict[int, PatchSample], rng: np.random.Generator
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Return patches and class indices (by first appearance, not name), oversampling rare classes."""
        ordered = [sample for _, sample in sorted(samples.items())]
        patches = [patch for sample in ordered for patch in check_patches(sample.patches)]
        labels, classes = pd.factorize(np.array([label for sample in ordered for label in sample.labels]))
        if len(classes) < 2 or len(labels) != len(patches):
            raise InputError(
                "samples must have one label per patch and at least two classes, got "
                f"{len(patches)} patches, {len(labels)} labels and {len(classes)} classes"
            )
        count_per_class = max(1, min(self.n_patches, len(patches)) // len(classes))
        indices_by_class = [rng.permutation(np.flatnonzero(labels == label)) for label in range(len(classes))]
        selected = np.concatenate([np.resize(indices, count_per_class) for indices in indices_by_class])
        return [patches[index] for index in selected], labels[selected]

    def _train_stages(
        self,
        network: Network,
        frozen: Any,
        tuned: Any,
        patches: list[np.ndarray],
        labels: np.ndarray,
        rng: np.random.Generator,
    ) -> list[float]:
        """Train `tuned` in place under a temporary softmax layer, and return each epoch's loss."""
        import torch

        def run_frozen_stages(indices: np.ndarray) -> Any:
            images = [patches[index] for index in indices]
            if self.augment:
                images = [np.rot90(image, int(rng.integers(4)))[:: rng.choice([-1, 1])] for image in images]
            return frozen(torch.cat([network.preprocess_images(image[None], self.size) for image in images]))

        device, n_batches = network.module.device, -(-len(labels) // BATCH_SIZE)
        if not self.augment:
            batches = np.array_split(np.arange(len(labels)), n_batches)
            cached_activations = torch.cat([run_frozen_stages(batch) for batch in batches])
        # Zero initialization uses no global random state, and sends no random gradient to pretrained weights.
        head = torch.zeros(labels.max() + 1, network.module.config.hidden_sizes[-1], device=device)
        parameters = [head.requires_grad_(), *tuned.parameters()]
        optimizer = torch.optim.SGD(
            parameters, self.learning_rate, momentum=0.9, weight_decay=1e-4, fused=True
        )
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.n_epochs * n_batches)
        losses = np.zeros(self.n_epochs)
        for epoch in range(self.n_epochs):
            for batch in np.array_split(rng.permutation(len(labels)), n_batches):
                activations = run_frozen_stages(batch) if self.augment else cached_activations[batch]
                features = tuned(activations).mean(dim=(2, 3))
                scores = (features - features.mean(dim=0)) @ head.T  # centering replaces an intercept
                loss = torch.nn.functional.cross_entropy(scores, torch.tensor(labels[batch], device=device))
                optimizer.zero_grad()
                loss.backward()
                torch.nn.utils.clip_grad_norm_(parameters, 5)
                optimizer.step()
                scheduler.step()
                losses[epoch] += loss.item() / n_batches
        return losses.tolist()


def _apply_convolution(layer: Any, maps: Any) -> Any:
    """Apply a `Conv2d`. On small maps, a matrix product trains 2.5 times as fast as PyTorch's own."""
    from torch.nn import functional

    if maps.shape[-1] > MAX_UNFOLDED_SIDE:
        return type(layer).forward(layer, maps)
    windows = functional.unfold(maps, layer.kernel_size, layer.dilation, layer.padding, layer.stride)
    side = isqrt(windows.shape[-1])
    return functional.linear(windows.mT, layer.weight.flatten(1), layer.bias).mT.unflatten(-1, (side, side))


def _list_stages(network: Network) -> Any:
    from torch.nn import Sequential

    return Sequential(network.module.embedder, *network.module.encoder.stages)


@lru_cache(maxsize=16)
def _run_frozen_stages(network: Network, n_stages: int, size: int, pixels: bytes, shape: tuple) -> Any:
    """The networks of all splits encode the same patches in turn, and share these activations."""
    images = np.frombuffer(pixels, np.uint8).reshape(shape)
    return _list_stages(network)[:-n_stages](network.preprocess_images(images, size))
