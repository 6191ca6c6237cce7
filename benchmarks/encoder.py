"""K-means features against PyTorch, and the dictionary against scikit-learn and faiss."""

from functools import partial

import numpy as np
from timing import make_result_row, sample_real_patches, time_implementations

from ovlib import KMeansEncoder
from ovlib.features.clustering import fit_kmeans
from ovlib.features.kmeans import compute_zca_matrix, normalize_descriptors, sample_descriptors


def encode_with_torch(
    encoder: KMeansEncoder, patches: np.ndarray, strip_height: int, batch_size: int, channels_last: bool
) -> np.ndarray:
    """Apply the same fused filters with `conv2d` and `amax`, in float32, strip by strip."""
    import torch
    from torch.nn.functional import avg_pool2d, conv2d

    side, centroids = encoder.receptive_field, encoder.centroids_
    filters = 2 * (centroids - centroids.mean(axis=0)) @ encoder.whitening_
    squares = (centroids**2).sum(axis=1)
    offset = squares.mean() - squares - filters @ encoder.mean_
    filters -= filters.mean(axis=1, keepdims=True)
    weights = torch.tensor(filters.reshape(-1, side, side, 3), dtype=torch.float32).permute(0, 3, 1, 2)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    weights = weights.contiguous(memory_format=layout)
    maxima = torch.full((len(patches), 2, 2, len(filters)), -torch.inf)
    for first in range(0, len(patches), batch_size):
        images = torch.from_numpy(patches[first : first + batch_size]).permute(0, 3, 1, 2).float() - 128
        moments = (
            torch.cat([images.sum(1, keepdim=True), (images**2).sum(1, keepdim=True)], dim=1).double() / 3
        )
        moments = avg_pool2d(avg_pool2d(moments, (1, side), 1), (side, 1), 1)
        gain = (moments[:, 1] - moments[:, 0] ** 2 + 10).rsqrt().float()[..., None]
        size = gain.shape[1]
        half = (size + 1) // 2
        for lower, (start, stop) in enumerate([(0, half), (half, size)]):
            for top in range(start, stop, strip_height):
                bottom = min(top + strip_height, stop)
                responses = conv2d(images[:, :, top : bottom + side - 1], weights).permute(0, 2, 3, 1)
                responses *= gain[:, top:bottom]
                for right, part in enumerate(responses.amax(dim=1).tensor_split(2, dim=1)):
                    running_maximum = maxima[first : first + batch_size, lower, right]
                    torch.maximum(running_maximum, part.amax(dim=1), out=running_maximum)
    return np.maximum(maxima.numpy() + offset, 0).reshape(len(patches), -1)


def _compare_encoders(
    workload: str, cases: list[tuple[int, int, int, int]], layouts: list[tuple[int, int]], rounds: int
) -> dict:
    """Time each (patch count, side, receptive field, word count), with the peer's fastest layout."""
    totals, error = {"ovlib": 0.0, "PyTorch": 0.0}, 0.0
    for n, size, side, n_words in cases:
        encoder = KMeansEncoder(n_words, side, random_state=0).fit(sample_real_patches(200, 128, seed=1))
        patches = sample_real_patches(n, size)
        warmup_patches = patches[: max(1, 200_000 // size**2)]
        encoder.transform(warmup_patches)
        settings = [(*layout, channels_last) for layout in layouts for channels_last in (True, False)]
        trials, _ = time_implementations(
            {setting: partial(encode_with_torch, encoder, warmup_patches, *setting) for setting in settings},
            2,
        )
        peer = partial(encode_with_torch, encoder, patches, *min(trials, key=trials.get))
        seconds, results = time_implementations(
            {"ovlib": partial(encoder.transform, patches), "PyTorch": peer}, rounds
        )
        totals = {name: totals[name] + seconds[name] for name in totals}
        error = max(
            error, (np.abs(results["ovlib"] - results["PyTorch"]).max(1) / results["PyTorch"].max(1)).max()
        )
    assert error < 1e-4, error
    return make_result_row(workload, totals, f"largest error {error:.0e} of a patch's largest feature")


def benchmark_paper_slide() -> dict:
    cases = [(3, 500, 12, 1000), (15, 500, 8, 1000), (300, 500, 4, 1000)]
    return _compare_encoders(
        "Encoding 318 patches of 500 px, 1,000 words", cases, [(2, 1), (4, 1), (8, 1), (16, 1)], 1
    )


def benchmark_small_patches() -> dict:
    mix = [(12, 12), (60, 8), (600, 4)]
    cases = [(n, size, side, words) for size, words in ((56, 100), (64, 200)) for n, side in mix]
    layouts = [(32, 1), (32, 2), (32, 4), (32, 8), (8, 8), (8, 16), (4, 32)]
    return _compare_encoders("Encoding 56 and 64 px patches, 100 and 200 words", cases, layouts, 3)


def benchmark_dictionary() -> dict:
    import faiss
    from sklearn.cluster import KMeans
    from sklearn.metrics import pairwise_distances_argmin_min

    points = normalize_descriptors(
        sample_descriptors(sample_real_patches(200, 128), 4, 100_000, np.random.default_rng(0))
    )
    points -= points.mean(axis=0)
    points = points @ compute_zca_matrix(points).astype(np.float32)

    def fit_with_faiss() -> np.ndarray:
        model = faiss.Kmeans(points.shape[1], 1000, niter=20, seed=0)
        model.train(points)
        return model.centroids

    peer = KMeans(1000, init="random", n_init=1, max_iter=20, random_state=0)
    seconds, centroids = time_implementations(
        {
            "ovlib": lambda: fit_kmeans(points, 1000, np.random.default_rng(0)),
            "faiss": fit_with_faiss,
            "scikit-learn": lambda: peer.fit(points).cluster_centers_,
        }
    )
    inertia = {
        name: (pairwise_distances_argmin_min(points, c)[1] ** 2).sum() for name, c in centroids.items()
    }
    ratio = inertia["ovlib"] / min(inertia["faiss"], inertia["scikit-learn"])
    assert ratio < 1.005, ratio
    return make_result_row(
        "Dictionary of 1,000 words from 100,000 descriptors",
        seconds,
        f"inertia {ratio:.3f} of the peers' best",
    )
