import numpy as np

from ovlib.models import Bag
from ovlib.models.novelty import NoveltyDetector


def test_detector_flags_shift_outside_training_subspace_at_nominal_false_alarm_rate():
    rng = np.random.default_rng(0)
    basis = rng.normal(size=(3, 20))

    def draw_file(shift=0):
        return Bag(
            (rng.normal(size=3) + rng.normal(size=(12, 3))) @ basis + 0.3 * rng.normal(size=(12, 20)) + shift
        )

    detector = NoveltyDetector().fit([draw_file() for _ in range(200)], list(map(str, range(200))))
    shift = 0.5 * rng.normal(size=20)  # small beside each feature's standard deviation of about 2.4
    scores = np.array(
        [[*detector.score_files(Bag.join([draw_file(), draw_file(shift)])).values()] for _ in range(300)]
    )
    assert 0.01 < np.mean(scores[:, 0] > 1) < 0.1
    assert np.mean(scores[:, 1] > 1) > 0.95
