"""Feature extractors that run a pretrained network. PyTorch is imported only when one is run."""

import threading
from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import numpy as np

from ovlib._utils.parallel import parallel_map
from ovlib.baselines import torch_runtime
from ovlib.baselines.checkpoints import compute_checksums, find_checkpoint, get_library
from ovlib.baselines.network import Network
from ovlib.errors import InputError
from ovlib.features.base import PatchFeatures, PatchSample

CHUNK_PIXELS = 1 << 18  # per forward pass
_LOAD_LOCK = threading.Lock()


def map_chunks(function: Callable[[np.ndarray], np.ndarray], patches: np.ndarray, size: int) -> np.ndarray:
    """Apply `function` in parallel to chunks of about `CHUNK_PIXELS`, for an input side of `size` px."""
    chunk_size = max(1, CHUNK_PIXELS // size**2)
    chunks = [patches[start : start + chunk_size] for start in range(0, len(patches), chunk_size)]
    return np.concatenate(parallel_map(torch_runtime.pin_torch_settings()(function), chunks))


class PretrainedFeatures(PatchFeatures):
    """Features of `model`, a Hugging Face repository name or a directory with the same layout."""

    per_level = False
    bfloat16 = False
    model: str
    checksums_: list[str]

    def fit(self, samples: dict[int, PatchSample]) -> Self:
        """Record the checkpoint's checksums, so that changed weights are detected, and return the estimator.

        Parameters
        ----------
        samples : dict of int to PatchSample
            Ignored.
        """
        self.checksums_ = compute_checksums(self._find_checkpoint())
        return self

    def check_available(self) -> None:
        """Raise `Unavailable` unless the network can run. Downloads missing weights, but loads none."""
        self._find_checkpoint()

    def describe_runtime(self) -> dict[str, Any]:
        """Return what the features depend on besides parameters and fitted attributes, for cache keys."""
        runtime = torch_runtime.describe_torch_runtime(self.model, get_library(self._find_checkpoint()))
        runtime["bfloat16"] = self.bfloat16 and torch_runtime.supports_bfloat16()
        if not hasattr(self, "checksums_"):
            runtime["checksums"] = compute_checksums(self._find_checkpoint())
        return runtime

    def _find_checkpoint(self) -> Path:
        torch_runtime.require_packages(self.model, "transformers")
        directory = find_checkpoint(str(self.model))
        torch_runtime.require_packages(self.model, get_library(directory))
        return directory

    def _get_network(self, depth: int | None = None) -> Network:
        with _LOAD_LOCK:
            directory = self._find_checkpoint()
            checksums = compute_checksums(directory)
            if checksums != getattr(self, "checksums_", checksums):
                raise InputError(f"the files of model={self.model!r} have changed since fitting; fit again")
            bfloat16 = self.bfloat16 and torch_runtime.supports_bfloat16()
            return _load_network(directory, tuple(checksums), torch_runtime.select_device(), bfloat16, depth)


@lru_cache(maxsize=2)
def _load_network(
    directory: Path, checksums: tuple[str, ...], device: str, bfloat16: bool, depth: int | None
) -> Network:
    """Load a frozen network. `checksums` only keys the LRU cache, so that changed files are reloaded."""
    import torch

    network = import_module(f"ovlib.baselines._{get_library(directory)}_network").load_network(
        directory, bfloat16, depth
    )
    for layer in network.module.requires_grad_(False).eval().to(device).modules():
        if bfloat16 and isinstance(layer, torch.nn.Linear):
            layer.bfloat16()  # convert once; autocast would convert at every forward pass
    return network
