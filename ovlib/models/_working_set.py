"""Training the latent SVM on large bags, of which only a few patches are ever selected.

The *working set* of a bag holds its highest-scoring patches under the recent weights. Training alternates a
scan of all patches, which extends the working sets, with NRBM on those alone. After a scan, the working sets
contain every selection of the current weights, so they give the exact value of eq. 4 there.
"""

from collections.abc import Callable

import numpy as np

from ovlib._utils.parallel import parallel_map
from ovlib.models.bags import Bag, is_large
from ovlib.models.inference import compute_patch_scores, infer_selections
from ovlib.models.nrbm import Risk, Solution

MIN_MEAN_PATCH_COUNT = 1000
EXTRA_LEAVES = 24  # beyond the V selected ones, per class and scan
MAX_PATCH_AGE = 8  # scans after which a patch that was not among the highest leaves the working set
MAX_SCANS = 30


def needs_working_set(bags: list[Bag]) -> bool:
    return is_large(bags) and sum(len(bag.level) for bag in bags) >= MIN_MEAN_PATCH_COUNT * len(bags)


def score_patches(bag: Bag, level: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return `compute_patch_scores` of a bag that may be on disk. `level` indexes the weights' levels."""
    return np.hstack(
        bag.map_blocks(lambda x, rows: compute_patch_scores(x, level[rows], weights.astype(x.dtype)))
    )


def compute_skew_bags(bags: list[Bag], norm: float) -> list[Bag]:
    """Return a chain for each bag, of each level's skew vector, scaled to a root mean square of `norm`.

    With d = x - mean(x), the skew vector is the mean of |d|^2 d. It points toward a small group of unusual
    patches and, unlike the level's mean, does not change if all patches shift, as they do with the stain.
    """

    def compute_skews(bag: Bag) -> np.ndarray:
        levels, counts, means, squared_deviations, _ = bag.moments
        index, variances = levels.searchsorted(bag.level), squared_deviations.sum(axis=1) / counts

        def sum_block(x: np.ndarray, rows: slice) -> np.ndarray:
            deviations = x - means.astype(x.dtype)[index[rows]]
            # Subtracting the variance leaves the sum unchanged, and makes it robust to rounding of the means.
            weights = np.vecdot(deviations, deviations) - variances[index[rows]]
            return ((bag.level[rows] == levels[:, None]) * weights).astype(x.dtype) @ deviations

        return sum(bag.map_blocks(sum_block)) / counts[:, None]

    skews = parallel_map(compute_skews, bags)
    scale = norm / (np.sqrt(np.mean([np.sum(skew**2) for skew in skews])) or 1)
    return [
        Bag((scale * skew).astype(np.float32), bag.moments.levels, np.arange(len(skew)) - 1)
        for bag, skew in zip(bags, skews, strict=True)
    ]


def minimize_on_working_set(
    minimize: Callable[..., Solution],
    make_risk: Callable[[list[Bag]], Risk],
    bags: list[Bag],
    levels: np.ndarray,
    rule: tuple[int, bool],
    start: np.ndarray,
    tol: float,
) -> Solution:
    """Return the best scanned w, once neither NRBM nor the scan after it changes the objective by `tol`."""
    ages = [np.full(len(bag.level), MAX_PATCH_AGE) for bag in bags]
    n_salient, exact = rule

    def update_working_set(index: int) -> Bag:
        bag, weights = bags[index], w.reshape(-1, len(levels), bags[0].n_features)
        scores = score_patches(bag, levels.searchsorted(bag.level), weights)
        ages[index] += 1
        use_exact = bool(exact and bag.parent.max() >= 0)  # without ancestors, the faster rule is exact too
        for leaf_count in (n_salient, n_salient + EXTRA_LEAVES):
            ages[index][infer_selections(scores, bag.parent, leaf_count, use_exact)[1].any(axis=0)] = 0
        return bag.select_patches(ages[index] < MAX_PATCH_AGE)

    w, scanned, history, estimate = start, [], [], np.nan
    for _ in range(MAX_SCANS):
        risk = make_risk(parallel_map(update_working_set, range(len(bags))))
        objective = minimize(risk, w, max_iter=1).objective
        scanned.append((objective, w))
        best_objective, best_w = min(scanned, key=lambda pair: pair[0])
        history.append((objective, best_objective, estimate))
        if len(history) > 1 and max(abs(objective - estimate), history[-2][1] - objective) <= tol * objective:
            break
        w, estimate, _ = minimize(risk, w)
        del risk  # its features, before the next are read
    return Solution(best_w, best_objective, np.nan_to_num(history))
