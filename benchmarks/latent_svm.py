"""Training the latent SVM, against torchmil's attention MIL on the same bags."""

import numpy as np
from large_bags import generate_bag
from timing import make_result_row, time_implementations

from ovlib import Bag, ContextLSVM
from ovlib._utils.parallel import limit_blas_threads
from ovlib.models import AveragedLSVM
from ovlib.models.base import BagClassifier
from ovlib.models.scaling import BagScaler
from ovlib.study.study import Study


def benchmark_training() -> dict:
    # The phantom's small patches with the paper's 1,000 words a level give bags of the paper's shape.
    study = Study("phantom")
    split = study.half_splits()[0]
    bags = study.bags(study.features("kmeans", n_words=1000), split.train)
    scaler = BagScaler().fit(bags[name] for name in split.train)
    train, test = (scaler.transform(bags[name] for name in subset) for subset in (split.train, split.test))
    y, y_test = (
        study.labels[subset].map(study.classes.index).to_numpy(int) for subset in (split.train, split.test)
    )
    del bags
    return compare_with_torchmil(ContextLSVM(C=0.1, n_salient=3), train, y, test, y_test)


def benchmark_large_bags() -> dict:
    """Time the commands' default ensemble."""
    bags, y = [generate_bag(index) for index in range(60)], np.arange(60) % 2
    scaler = BagScaler().fit(bags[:40])
    bags = [Bag(bag.features) for bag in scaler.transform(bags)]
    return compare_with_torchmil(
        AveragedLSVM(n_salient=(3,), pooled=0.5), bags[:40], y[:40], bags[40:], y[40:]
    )


def compare_with_torchmil(
    model: BagClassifier, train: list[Bag], y: np.ndarray, test: list[Bag], y_test: np.ndarray
) -> dict:
    import torch
    from torchmil.models import ABMIL

    width = train[0].n_features
    tensors = [torch.from_numpy(bag.features * width**0.5)[None] for bag in train + test]

    def fit_with_torchmil() -> torch.nn.Module:
        torch.manual_seed(0)
        network = ABMIL(in_shape=(width,))
        network.classifier = torch.nn.Linear(width, y.max() + 1)
        optimizer = torch.optim.Adam(network.parameters(), lr=5e-4, fused=True)
        for _ in range(20):
            for i in torch.randperm(len(train)):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(
                    network(tensors[i]).reshape(1, -1), torch.tensor([y[i]])
                ).backward()
                optimizer.step()
        return network

    def fit_with_ovlib() -> BagClassifier:
        with limit_blas_threads():
            return model.fit(train, y)

    ContextLSVM().fit(train[:12], np.arange(12) % 2)  # loads the compiled code
    seconds, models = time_implementations({"ovlib": fit_with_ovlib, "torchmil": fit_with_torchmil}, rounds=1)
    accuracy = models["ovlib"].score(test, y_test)
    peer_accuracy = np.mean([models["torchmil"](x).argmax().item() for x in tensors[len(train) :]] == y_test)
    assert getattr(model, "n_iter_", 0) < ContextLSVM().max_iter
    note = f"different models: test accuracy {accuracy:.2f} against {peer_accuracy:.2f} (synthetic)"
    shape = f"{len(train)} bags of up to {max(len(bag.level) for bag in train):,} x {width - 1:,} features"
    return make_result_row(f"{type(model).__name__} on {shape}", seconds, note)
