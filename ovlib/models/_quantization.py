"""Eq. 1 for a whole training set in int16: half the memory traffic, and twice the products per instruction.

Features and weights are scaled to norms below 2^15, so that no score overflows int32. A score is then
accurate to about 0.1%, whereas training stops at 1%. Float64 features are not quantized, nor is prediction.
"""

import numpy as np

from ovlib._utils.int16_products import TILE_COLUMNS, compute_products, pack_rows
from ovlib._utils.jit import njit
from ovlib._utils.memory import require_memory
from ovlib.models.bags import Bag, Instances
from ovlib.models.inference import compute_patch_scores

MAX_NORM = 32_000.0


class QuantizedInstances(Instances):
    """Instances whose `features` are multiples of `scale`, and whose `level` is an index into `levels`."""

    def __init__(self, bags: list[Bag], levels: np.ndarray) -> None:
        super().__init__(bags)
        self.level, width = levels.searchsorted(self.level), bags[0].n_features
        self.scale, self.score_columns = np.ones(width), np.arange(len(self.level))
        self.blocks: list[np.ndarray] = []
        if any(bag.read_rows(slice(1)).dtype != np.float32 for bag in bags):
            return

        self.scale = _compute_scale(bags)
        require_memory((2, len(self.level), width), np.int16)
        self.features = np.zeros((len(self.level), width + width % 2), np.int16)
        for bag, start in zip(bags, self.starts, strict=True):
            _quantize_rows(bag.features, 1 / self.scale, self.features[start:])
        # The patches of a level share weights, so they are packed into one block, padded to whole tiles.
        first_column = 0
        for level in range(len(levels)):
            rows = np.flatnonzero(self.level == level)
            self.score_columns[rows] = first_column + np.arange(len(rows))
            padded_rows = np.append(rows, np.zeros(-len(rows) % TILE_COLUMNS, int))
            self.blocks.append(pack_rows(self.features[padded_rows]))
            first_column += len(padded_rows)

    def compute_scores(self, weights: np.ndarray) -> np.ndarray:
        """Return the terms of eq. 1: one row for each class, with patch p in column `score_columns[p]`."""
        if not self.blocks:
            return compute_patch_scores(self.features, self.level, weights)
        weights = weights.swapaxes(0, 1) * self.scale  # float64, since early iterates can overflow float32
        gain = MAX_NORM / float(np.sqrt(np.einsum("...j,...j", weights, weights).max()) or MAX_NORM)
        quantized = np.zeros((*weights.shape[:2], self.features.shape[1]), np.int16)
        quantized[..., : len(self.scale)] = np.rint(weights * gain)
        return np.hstack(list(map(compute_products, self.blocks, quantized, strict=True))) * (1 / gain)


def _compute_scale(bags: list[Bag]) -> np.ndarray:
    """Return each feature's quantization step, such that no patch's norm exceeds `MAX_NORM` steps."""
    magnitudes = np.full(bags[0].n_features, 1e-20, np.float32)
    for bag in bags:
        _update_magnitudes(magnitudes, bag.features)
    max_norm = max(1, *(_compute_max_norm(bag.features, 1 / magnitudes) for bag in bags))
    return magnitudes * np.float32(max_norm / MAX_NORM)


@njit(cache=True, nogil=True, fastmath=True)
def _compute_max_norm(features: np.ndarray, gain: np.ndarray) -> float:
    max_norm = 0.0
    for i in range(len(features)):
        squared_norm = np.float32(0)
        for j in range(len(gain)):
            squared_norm += (features[i, j] * gain[j]) ** 2
        max_norm = max(max_norm, np.sqrt(squared_norm))
    return max_norm


@njit(cache=True, nogil=True)
def _update_magnitudes(magnitudes: np.ndarray, features: np.ndarray) -> None:
    for x in features:
        for j in range(len(x)):
            magnitudes[j] = max(magnitudes[j], abs(x[j]))


@njit(cache=True, nogil=True)
def _quantize_rows(features: np.ndarray, gain: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(features)):
        x, row = features[i], out[i]
        for j in range(len(gain)):
            row[j] = np.int32(np.rint(x[j] * gain[j]))
