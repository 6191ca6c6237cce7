import numpy as np
import pytest

from ovlib.errors import InputError
from ovlib.models import PooledRidge, Tuned
from ovlib.models.calibration import fit_temperature


def test_fit_temperature_recovers_true_temperature():
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([1, 1, 1], 3000)
    y = np.array([rng.choice(3, p=row) for row in probabilities])
    assert fit_temperature(4 * np.log(probabilities), y) == pytest.approx(4, rel=0.08)


def make_noisy_bags(rng, count, shift):
    y = np.arange(count) % 2
    return [rng.normal(size=(1, 60)) + shift * label for label in y], y


@pytest.mark.parametrize("shift", [0, 0.4])
def test_predict_proba_of_overfitted_model_is_calibrated_on_new_bags(shift):
    rng = np.random.default_rng(0)
    model, (bags, y) = (
        Tuned(PooledRidge(0.1)).fit(*make_noisy_bags(rng, 90, shift)),
        make_noisy_bags(rng, 800, shift),
    )
    probabilities = model.predict_proba(bags)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(probabilities.argmax(axis=1), model.predict(bags))
    assert probabilities.max(axis=1).mean() == pytest.approx(model.score(bags, y), abs=0.08)


def test_groups_keep_copies_of_one_patient_from_inflating_probabilities():
    rng = np.random.default_rng(0)
    (bags, y), (new_bags, _) = make_noisy_bags(rng, 40, 0), make_noisy_bags(rng, 100, 0)
    bags, y, groups = (
        [b + 0.01 * rng.normal(size=b.shape) for b in bags * 4],
        np.tile(y, 4),
        np.tile(range(40), 4),
    )
    grouped, leaked = (Tuned(PooledRidge()).fit(bags, y, g).predict_proba(new_bags) for g in (groups, None))
    assert grouped.max(axis=1).mean() < 0.65 < leaked.max(axis=1).mean()


def test_predict_proba_raises_without_calibration():
    bags, y = make_noisy_bags(np.random.default_rng(0), 8, 1)
    model = Tuned(PooledRidge()).fit(bags, y).set_params(calibrate=False).fit(bags, y)
    with pytest.raises(InputError, match="no calibration"):
        model.predict_proba(bags)
