import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import StandardScaler

from ovlib.models import BagScaler
from tests.classifiers import assert_invalid_parameters_raise, make_bags, make_signal_bags


def test_scaler_matches_standard_scaler_per_level_and_zeroes_rounding_noise():
    bags, _, _ = make_signal_bags()
    noise = np.random.default_rng(0).normal(0, 1e-14, (10, 2)) + [5, 0]
    bags = [bag.replace_features(np.hstack([bag.features * 7 + 100, noise])) for bag in bags]
    flat = np.concatenate([bag.features for bag in BagScaler(flat=True).fit_transform(bags)])
    raw, level = np.concatenate([bag.features for bag in bags]), np.concatenate([bag.level for bag in bags])
    assert flat[level == 1, 7:12] == pytest.approx(
        StandardScaler().fit_transform(raw[level == 1, :5]), abs=1e-5
    )
    assert not flat[level == 1, :7].any()
    assert not flat[:, 12:].any()


def test_scaler_is_independent_of_bag_order():
    bags, _ = make_bags(np.random.default_rng(0))
    np.testing.assert_array_equal(BagScaler().fit(bags).gain_, BagScaler().fit(bags[::-1]).gain_)


def test_scaler_invalid_parameters_raise_input_error():
    assert_invalid_parameters_raise(BagScaler(), [np.eye(2)])


def test_transform_raises_not_fitted_error_before_fit():
    with pytest.raises(NotFittedError):
        BagScaler().transform([np.eye(2)])
