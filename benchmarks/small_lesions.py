"""Accuracy of the default model on large synthetic bags, as the lesion's share of a bag varies."""

import numpy as np
from large_bags import generate_bag

from ovlib.models import AveragedLSVM, Tuned

TRAINING_COUNT, TEST_COUNT = 40, 60
LESIONS = [
    (0.005, 2.5),
    (0.02, 2.0),
    (0.1, 1.2),
    (0.5, 0.6),
    (1.0, 0.3),
]  # the fraction of patches, and shift

if __name__ == "__main__":
    y = np.arange(TRAINING_COUNT + TEST_COUNT) % 2
    print("| Lesion | Shift | Default | Its latent SVM | Its mean pooling |\n|---|---|---|---|---|")
    for fraction, shift in LESIONS:
        bags = [generate_bag(index, 2000, fraction, shift) for index in range(len(y))]
        model = Tuned(AveragedLSVM(n_salient=(3,), pooled=0.5), calibrate=False)
        model.fit(bags[:TRAINING_COUNT], y[:TRAINING_COUNT])
        scaled = model.scaler_.transform(bags[TRAINING_COUNT:])
        scores = [part.score(scaled, y[TRAINING_COUNT:]) for part in (model.model_, *model.model_.models_)]
        print(
            f"| {fraction:.1%} | {shift} |", " | ".join(f"{score:.2f}" for score in scores), "|", flush=True
        )
