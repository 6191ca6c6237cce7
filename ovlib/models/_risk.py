"""The latent SVM's empirical risk: `compute_hinge_loss` averaged over the training bags, on threads."""

import numpy as np

from ovlib._utils.jit import njit
from ovlib._utils.parallel import parallel_map
from ovlib.models._quantization import QuantizedInstances
from ovlib.models.bags import Bag
from ovlib.models.inference import compute_hinge_loss
from ovlib.models.nrbm import Risk

VALUES_PER_THREAD = 20_000_000  # scoring fewer feature values takes less time than starting a thread


def make_risk(bags: list[Bag], y: np.ndarray, margins: np.ndarray, levels: np.ndarray, rule: tuple) -> Risk:
    """Return the function from flattened w to the mean loss of eq. 4 and its subgradient (eq. 5)."""
    # The partition depends on the data alone, so that rounding is the same for any thread count.
    n_parts = 2 ** min(
        3, (sum(len(bag.level) * bag.n_features for bag in bags) // VALUES_PER_THREAD).bit_length()
    )
    parts = [np.arange(first, len(bags), n_parts) for first in range(min(n_parts, len(bags)))]
    instances = parallel_map(lambda part: QuantizedInstances([bags[n] for n in part], levels), parts)

    def sum_part(weights: np.ndarray, part: np.ndarray, data: QuantizedInstances) -> tuple[float, np.ndarray]:
        subgradient = np.zeros(weights.shape, data.scale.dtype)
        arrays = data.features, data.level, data.parent, data.score_columns, data.starts, data.sizes
        loss = _sum_losses(data.compute_scores(weights), arrays, y[part], margins[part], rule, subgradient)
        return loss, subgradient * data.scale

    def compute_risk(w: np.ndarray) -> tuple[float, np.ndarray]:
        weights = w.reshape(-1, len(levels), bags[0].n_features)
        results = parallel_map(lambda i: sum_part(weights, parts[i], instances[i]), range(len(parts)))
        losses, subgradients = zip(*results, strict=True)
        return sum(losses) / len(bags), np.ravel(sum(subgradients)).astype(float) / len(bags)

    return compute_risk


@njit(cache=True, nogil=True)
def _sum_losses(
    scores: np.ndarray, arrays: tuple, y: np.ndarray, margins: np.ndarray, rule: tuple, out: np.ndarray
) -> float:
    """Sum `compute_hinge_loss` over the `arrays` of a `QuantizedInstances`, with the subgradient in `out`."""
    features, level, parent, score_columns, starts, sizes = arrays
    loss = 0.0
    for n in range(len(y)):
        rows = slice(starts[n], starts[n] + sizes[n])
        columns, bag_scores = score_columns[rows], np.empty((len(scores), sizes[n]))
        for label in range(len(scores)):
            for patch in range(len(columns)):
                bag_scores[label, patch] = scores[label, np.uint64(columns[patch])]
        bag = features[rows], level[rows], parent[rows]
        loss += compute_hinge_loss(bag_scores, bag, y[n], margins[n], rule, out)
    return loss
