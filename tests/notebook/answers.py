"""For each exercise: a correct answer that differs from the bundled solution, and a common mistake."""

ANSWERS = {
    "compute_top_mean": ("sum(sorted(scores, reverse=True)[:v]) / v", "np.sort(scores)[:v].mean()"),
    "compute_false_positive_rate": ("sum(p * (1 - p) ** k for k in range(n))", "n * p"),
    "compute_majority_accuracy": (
        "np.mean(y_test == max(range(3), key=list(y_train).count))",
        "np.bincount(y_test).max() / len(y_test)",
    ),
    "compute_balanced_accuracy": (
        "pd.Series(y_true == y_pred).groupby(y_true).mean().mean()",
        "np.mean(y_true == y_pred)",
    ),
    "count_covering_patches": (
        "len([1 for x, y, s in patches if 0 < point[0] - x < s and 0 < point[1] - y < s])",
        "len([1 for y, x, s in patches if 0 < point[0] - x < s and 0 < point[1] - y < s])",
    ),
    "compute_nucleus_pixels": (
        "8 / root_microns * (patch_px << level)",
        "8 * root_microns / (patch_px << level)",
    ),
    "compute_triangle_codes": (
        "((z := np.linalg.norm(descriptors[:, None] - centroids, axis=2)).mean(1)[:, None] - z).clip(0)",
        "compute_codes(descriptors, centroids)",
    ),
    "compute_histogram": (
        "np.eye(len(centroids))[cdist(descriptors, centroids).argmin(1)].mean(0)",
        "np.eye(len(centroids))[cdist(descriptors, centroids).argmin(1)].sum(0)",
    ),
    "select_leaves_first": (
        "np.isin(range(10), sum((get_path_to_node(5 + i, parent) for i in (-scores[5:]).argsort()[:V]), []))",
        "np.isin(range(10), 5 + (-scores[5:]).argsort()[:V])",
    ),
    "compute_hinge_loss": (
        "np.add(f, alpha * (np.arange(3) != y), out=f).max() - f[y]",
        "(f + alpha).max() - f[y]",
    ),
    "predict_by_vote": ("(scores == scores.max(1, keepdims=True)).sum(0).argmax()", "scores.sum(0).argmax()"),
    "count_discordant_pairs": (
        "[sum((first == y_true) > (second == y_true)), sum((first == y_true) < (second == y_true))]",
        "sum(first == y_true), sum(second == y_true)",
    ),
    "compute_optimism": (
        "(scores - fresh)[scores == scores.max(1)[:, None]].mean()",
        "scores.max(1).mean() - fresh.max(1).mean()",
    ),
    "count_level_sets": ("sum(range(n + 1))", "(1 << n) - 1"),
    "compute_mean_f1": (
        "np.mean(2 * np.diag(c := np.eye(3)[y_true].T @ np.eye(3)[y_pred]) / (c.sum(0) + c.sum(1)))",
        "np.mean(y_true == y_pred)",
    ),
    "find_test_size": (
        "next(10 * n for n in range(1, 99) if stats.compute_exact_interval(9 * n, 10 * n)[0] > threshold)",
        "next(10 * n for n in range(1, 99) if stats.compute_exact_interval(9 * n, 10 * n)[1] > threshold)",
    ),
    "compute_kappa": ("1 - np.mean(a != b) / np.mean(a[:, None] != b)", "1 - np.mean(a != b)"),
    "compute_required_accuracy": ("0.5 + (kappa / 4) ** 0.5", "0.5 + kappa / 2"),
    "compute_path_scores": (
        "np.linalg.solve(np.eye(len(scores)) - (parent[:, None] == np.arange(len(scores))), scores)",
        "scores + np.append(scores, 0)[parent]",
    ),
    "get_feature_index": ("np.arange(4 * n_words).reshape(4, -1)[quadrant, word]", "word * 4 + quadrant"),
    "compute_inverse_difference_moment": (
        "sum(np.trace(p, k) / (1 + k * k) for k in range(-3, 4))",
        "sum(np.trace(p, k) / (1 + abs(k)) for k in range(-3, 4))",
    ),
    "count_horizontal_pairs": (
        "(c := np.bincount((4 * image[:, :-1] + image[:, 1:]).ravel(), minlength=16).reshape(4, 4)) + c.T",
        "np.bincount((4 * image[:, :-1] + image[:, 1:]).ravel(), minlength=16).reshape(4, 4)",
    ),
    "compute_collapsed_objective": ("m + n - abs(m - n)", "n + m"),
    "find_witnesses": (
        "[bag[(bag @ w).argsort()[-1]] for bag in bags]",
        "[bag[(bag @ w).argmin()] for bag in bags]",
    ),
    "count_ordered_pairs": (
        "(1 + np.sign(np.subtract.outer(scores[is_positive], scores[~is_positive])).mean()) / 2",
        "np.greater.outer(scores[is_positive], scores[~is_positive]).mean()",
    ),
    "compute_sample_factor": ("ndtri(0.975) ** 2 * error**2 / gain**2", "1.96 * error / gain"),
    "correct_holm": (
        "[min(1, max(p[j] * (5 - j) for j in range(i + 1))) for i in range(5)]",
        "(5 * p).clip(max=1)",
    ),
    "compute_patient_count": (
        "7.849 * n * (standard_error / effect) ** 2",
        "n * (1.96 * standard_error / effect) ** 2",
    ),
    "normalize_stain": (
        "mean + std * (image - image.reshape(-1, 3).mean(0)) / image.reshape(-1, 3).std(0)",
        "mean + std * (image - image.mean()) / image.std()",
    ),
    "count_reviewed_mistakes": (
        "count - is_correct[confidence.argsort()][:count].sum()",
        "count - is_correct[confidence.argsort()][-count:].sum()",
    ),
    "leaky": ("rows.iloc[[*range(len(rows)), 0]].assign(patient=[*rows['patient'], 'new'])", "rows"),
    "get_bounding_box": (
        "[*np.min(coordinates[0], 0), *np.ptp(coordinates[0], 0)]",
        "[*np.min(coordinates[0], 0), *np.max(coordinates[0], 0)]",
    ),
    "compute_test_size": (
        "3.8416 * p * (1 - p) // half_width**2 + 1",
        "3.8416 * p * (1 - p) // half_width**2",
    ),
    "compute_separation": ("shift * k * n**-0.5", "k / n * shift"),
    "find_leaks": (
        "{name for name in train['patient'] if name in list(test['patient'])}",
        "{*train['patient'], *test['patient']}",
    ),
    "compute_power": ("1 - ndtr(1.96 - z)", "ndtr(ndtri(0.975) - z)"),
}
