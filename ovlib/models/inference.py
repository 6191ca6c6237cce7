"""The latent SVM's computations on one bag (BenTaieb et al. 2017, sections 3.2.1 to 3.2.3).

Each patch p has a binary *latent variable* v_p, which is 1 if the patch is selected as salient. A valid
*selection* v is V leaves of the forest (all of them, if there are fewer) and their ancestors, each counted
once. *Inference* finds the selection with the highest score. The *joint feature vector* phi(X, y, v) sums the
selected patches' features by level, in the block of class y, so that eq. 1 is w . phi(X, y, v).

These functions are explicit loops because Numba compiles them.
"""

import numpy as np

from ovlib._utils.jit import njit


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def compute_patch_scores(features: np.ndarray, level: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the terms of eq. 1, (n_classes, n_patches), for weights (n_classes, n_levels, n_features)."""
    scores = np.empty((len(weights), len(features)))
    for patch in range(len(features)):
        for label in range(len(weights)):
            x, w, total = features[patch], weights[label, level[patch]], features.dtype.type(0)
            for j in range(len(x)):
                total += x[j] * w[j]
            scores[label, patch] = total
    return scores


@njit(cache=True, nogil=True)
def select_sequential(scores: np.ndarray, parent: np.ndarray, n_salient: int) -> np.ndarray:
    """Select the V highest-scoring leaves and then their ancestors, as in section 3.2.2.

    The ancestors' scores do not affect the choice, so the result need not be the maximum of eq. 2.

    Parameters
    ----------
    scores : ndarray of shape (n_patches,)
        Each patch's score for one class.
    parent : ndarray of shape (n_patches,)
        `Bag.parent`.
    n_salient : int
        The number V of leaves to select.

    Returns
    -------
    ndarray of shape (n_patches,), bool
        The latent variables v.
    """
    is_leaf, selected = np.ones(len(scores) + 1, np.bool_), np.zeros(len(scores), np.bool_)
    for node in parent:
        is_leaf[node] = False

    # 1. Keep the V best leaves in `top_leaves` by insertion sort. Its extra entry receives an evicted leaf.
    top_leaves = np.empty(min(n_salient, len(scores)) + 1, np.int64)
    count, threshold = 0, -np.inf
    for node in range(len(scores)):
        if scores[node] > threshold and is_leaf[node]:
            rank = count
            while rank > 0 and scores[node] > scores[top_leaves[rank - 1]]:
                top_leaves[rank] = top_leaves[rank - 1]
                rank -= 1
            top_leaves[rank], count = node, min(count + 1, n_salient)
            threshold = scores[top_leaves[count - 1]] if count == n_salient else -np.inf

    # 2. Select them and their ancestors.
    for node in top_leaves[:count]:
        while node >= 0:
            selected[node] = True
            node = parent[node]
    return selected


@njit(cache=True, nogil=True)
def select_exact(scores: np.ndarray, parent: np.ndarray, n_salient: int) -> np.ndarray:
    """Find the selection that maximizes eq. 2, by dynamic programming in O(n_patches * V) time.

    Parameters
    ----------
    scores : ndarray of shape (n_patches,)
        Each patch's score for one class.
    parent : ndarray of shape (n_patches,)
        `Bag.parent`.
    n_salient : int
        The number V of leaves to select.

    Returns
    -------
    ndarray of shape (n_patches,), bool
        The latent variables v.
    """
    n = len(scores)
    n_salient = min(n_salient, n)
    # best_score[node, k] is the highest total of k leaves and their paths strictly below `node`, and k is at
    # most leaf_capacity[node]. The extra last row, which parent -1 indexes, is a virtual root of the forest.
    best_score, leaf_capacity = np.zeros((n + 1, n_salient + 1)), np.zeros(n + 1, np.int64)
    # allocation[node, k] is how many of its parent's k leaves the subtree of `node` supplies.
    allocation = np.empty((n, n_salient + 1), np.int32)

    # 1. From the leaves up, merge each node into its parent's row, which holds the siblings merged so far.
    for node in range(n - 1, -1, -1):
        parent_node = parent[node]
        node_capacity, sibling_capacity = max(leaf_capacity[node], 1), leaf_capacity[parent_node]
        leaf_capacity[parent_node] = min(n_salient, sibling_capacity + node_capacity)
        for k in range(leaf_capacity[parent_node], 0, -1):
            max_score, best_count = (best_score[parent_node, k] if k <= sibling_capacity else -np.inf), 0
            for count in range(max(1, k - sibling_capacity), min(k, node_capacity) + 1):
                score = best_score[parent_node, k - count] + best_score[node, count] + scores[node]
                if score > max_score:
                    max_score, best_count = score, count
            best_score[parent_node, k], allocation[node, k] = max_score, best_count

    # 2. From the roots down, backtrack: each node takes its allocation of its parent's remaining leaves.
    selected, remaining_leaf_count = np.zeros(n, np.bool_), np.zeros(n + 1, np.int64)
    remaining_leaf_count[-1] = leaf_capacity[-1]
    for node in range(n):
        if remaining_leaf_count[parent[node]] > 0:
            remaining_leaf_count[node] = allocation[node, remaining_leaf_count[parent[node]]]
            remaining_leaf_count[parent[node]] -= remaining_leaf_count[node]
            selected[node] = remaining_leaf_count[node] > 0
    return selected


@njit(cache=True, nogil=True, fastmath={"reassoc"})
def infer_selections(
    scores: np.ndarray, parent: np.ndarray, n_salient: int, exact: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Solve eq. 2 for each class. Return f(X, y), (n_classes,), and v, (n_classes, n_patches)."""
    class_scores, selected = np.zeros(len(scores)), np.empty(scores.shape, np.bool_)
    for label in range(len(scores)):
        terms, total = scores[label], 0.0
        v = select_exact(terms, parent, n_salient) if exact else select_sequential(terms, parent, n_salient)
        for patch in range(len(terms)):
            selected[label, patch] = v[patch]
            total += terms[patch] * v[patch]
        class_scores[label] = total
    return class_scores, selected


@njit(cache=True, nogil=True)
def compute_hinge_loss(
    scores: np.ndarray, bag: tuple, true_class: int, margin: float, rule: tuple, subgradient: np.ndarray
) -> float:
    """Compute one bag's term of eq. 4, and accumulate its subgradient (eq. 5).

    Parameters
    ----------
    scores : ndarray of shape (n_classes, n_patches)
        The result of `compute_patch_scores`.
    bag : tuple of ndarray
        The bag's `features`, `level` and `parent`.
    true_class : int
    margin : float
        The coefficient alpha, by which the true class should outscore every other.
    rule : tuple of (int, bool)
        The arguments `n_salient` and `exact` of `infer_selections`.
    subgradient : ndarray of shape (n_classes, n_levels, n_features)
        Incremented in place by phi(most violating class) - phi(true class). Eq. 5 prints the opposite sign.

    Returns
    -------
    float
    """
    features, level, parent = bag
    class_scores, selected = infer_selections(scores, parent, *rule)

    # Loss-augmented inference: adding the margin to every other class equals subtracting it from this one.
    class_scores[true_class] -= margin
    violating_class = class_scores.argmax()
    if violating_class == true_class:
        return 0.0

    for label, sign in ((violating_class, 1), (true_class, -1)):
        factor = subgradient.dtype.type(sign)
        for patch in np.flatnonzero(selected[label]):
            block, x = subgradient[label, level[patch]], features[patch]
            for j in range(len(block)):
                block[j] += factor * subgradient.dtype.type(x[j])
    return class_scores[violating_class] - class_scores[true_class]
