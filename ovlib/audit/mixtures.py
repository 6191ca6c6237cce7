"""Semi-synthetic bags of real images, of which a set fraction shows the lesion."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from ovlib._utils.parallel import show_progress
from ovlib.models import Bag, Tuned
from ovlib.study import Split, Study

BAG_SIZE = 20
LESION_COUNTS = (1, 2, 5, 10, 20)
TRAINING_BAGS, TEST_BAGS = 60, 200  # half of each are positive

type Donors = Sequence[np.ndarray]  # the features of each donor's images


def run_mixtures(
    study: Study, splits: Sequence[Split], positive: str, models: Mapping[str, Tuned], seed: int
) -> pd.DataFrame:
    """Return each model's accuracy and localization, for each split of the donors and each lesion count.

    An image is one instance: the mean of its stain-normalized K-means features at the middle level. Lesion
    images have the `roi_label` `positive`, and all others come from patients without that diagnosis.
    """
    rows = []
    for split in show_progress(splits, "Semi-synthetic bags"):
        bags = study.bags(
            study.features(improved=True), split.feature_patients, [1], split.train + split.test
        )
        training, test = (_list_donors(study, bags, names, positive) for names in (split.train, split.test))
        for count in LESION_COUNTS:
            rng = np.random.default_rng([seed, split.repeat, split.fold, count])
            samples = draw_bags(*training, count, TRAINING_BAGS, rng), draw_bags(*test, count, TEST_BAGS, rng)
            for name, model in models.items():
                scores = _score_model(model, name == "pooling", *samples)
                rows.append(
                    {**split.identifiers, "lesion_percent": 100 * count // BAG_SIZE, "model": name, **scores}
                )
    return pd.DataFrame(rows)


def _list_donors(
    study: Study, bags: Mapping[str, Bag], names: Sequence[str], positive: str
) -> tuple[Donors, Donors]:
    """Return the donors of lesion images and the donors of other images."""
    lesions: list[np.ndarray] = []
    backgrounds: list[np.ndarray] = []
    for name in names:
        bag, patient = bags[name], study.patients[name]
        files = [
            i
            for i in np.unique(bag.file)
            if patient.label != positive or patient.entries[i].roi_label == positive
        ]
        images = np.array([bag.features[bag.file == file].mean(axis=0) for file in files])
        (lesions if patient.label == positive else backgrounds).append(images)
    return lesions, backgrounds


def draw_bags(
    lesions: Donors, backgrounds: Donors, lesion_count: int, bag_count: int, rng: np.random.Generator
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return bags, and a (bags, `BAG_SIZE`) mask of their lesion images. Every second bag is positive.

    A negative bag also gets `lesion_count` images from a separate draw of donors, so that the presence of a
    foreign stain does not reveal the label.
    """

    def draw_images(donors: Donors, count: int) -> np.ndarray:
        images = np.concatenate(
            [rng.permutation(donors[index]) for index in rng.permutation(len(donors))[:BAG_SIZE]]
        )
        return images[np.arange(count) % len(images)]

    bags, is_lesion = [], np.zeros((bag_count, BAG_SIZE), bool)
    for index in range(bag_count):
        inserted = draw_images(lesions if index % 2 else backgrounds, lesion_count)
        order = rng.permutation(BAG_SIZE)
        bags.append(np.vstack([inserted, draw_images(backgrounds, BAG_SIZE - lesion_count)])[order])
        is_lesion[index] = (order < lesion_count) * (index % 2)
    return bags, is_lesion


def _score_model(model: Tuned, pool: bool, training: tuple, test: tuple) -> dict[str, float]:
    """Localization is the fraction of positive test bags whose highest-scoring image shows the lesion."""
    (x_train, y_train), (x_test, y_test) = (
        ([bag.mean(axis=0, keepdims=True) if pool else bag for bag in bags], is_lesion.any(axis=1))
        for bags, is_lesion in (training, test)
    )
    model.fit(x_train, y_train)
    hits = []
    for bag, is_lesion in zip(*test, strict=True):
        if is_lesion.any():
            evidence = model.explain(bag, True)["score"] - model.explain(bag, False)["score"]
            hits.append(is_lesion[evidence.argmax()])
    return {"accuracy": model.score(x_test, y_test), "localization": float(np.mean(hits))}
