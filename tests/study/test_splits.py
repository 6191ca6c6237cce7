import numpy as np
import pandas as pd
import pytest

from ovlib.errors import InputError
from ovlib.features import PatchFeatures
from ovlib.study import Split, Study
from ovlib.study.splits import check_disjoint, make_folds, make_half_splits, share_feature_fits


def make_labels(*sizes):
    labels = np.repeat(list("abcd")[: len(sizes)], sizes)
    return pd.Series(labels, [f"p{n}" for n in range(len(labels))])


@pytest.mark.parametrize("n_folds", [3, 5, 10, None])
def test_shared_feature_fits_use_only_training_patients(n_folds):
    labels = make_labels(90, 40, 20)
    folds = make_folds(labels, n_folds, repeats=2)
    shared = share_feature_fits(folds, labels)
    assert [split[:4] for split in shared] == [split[:4] for split in folds]
    assert all(set(split.feature_patients) <= set(split.train) for split in shared)
    assert len({tuple(split.feature_patients) for split in shared}) == 4


@pytest.mark.parametrize("sizes", [(20, 20), (90, 90, 2)], ids=["small cohort", "rare class"])
def test_shared_feature_fits_keep_enough_patients_of_every_class(sizes):
    labels = make_labels(*sizes)
    for split in share_feature_fits(make_folds(labels, 5), labels):
        assert len(split.feature_patients) >= min(38, len(split.train))
        assert set(labels[split.feature_patients]) == set(labels[split.train])


def test_feature_training_set_with_test_patient_is_refused():
    with pytest.raises(InputError, match="patient c is in both"):
        check_disjoint([Split(["a", "b"], ["c"], feature_train=["a", "c"])])


def test_evaluate_fits_features_once_on_each_distinct_feature_training_set():
    fitted_classes = []

    class MeanColor(PatchFeatures):
        def fit(self, samples):
            fitted_classes.append(set(samples[0].labels))
            return self

        def transform(self, patches, level):
            return patches.mean(axis=(1, 2))

    study = Study("ducts", "smoke")
    shared = [name for name in study.folds(3)[2].test if study.labels[name] == "UDH"]
    splits = [split._replace(feature_train=shared) for split in study.folds(3)[:2]]
    study.evaluate(MeanColor(), study.model("svm"), splits, [0])
    assert fitted_classes == [{"UDH"}]


def test_half_splits_test_each_patient_once_per_pair():
    labels = pd.Series(list("aaaaabbbbc"), list("ABCDEFGHIJ"))
    first, second = make_half_splits(labels, 2)
    assert sorted(first.test + second.test) == list("ABCDEFGHI")  # the only patient of "c" always trains
