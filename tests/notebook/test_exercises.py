import numpy as np
import pytest

from ovlib.notebook import check_function


def sum_in_place(values):
    values[1:] += values[:-1].cumsum()
    return values[-1]


def leave_unanswered(values):
    return ...


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (sum_in_place, "Correct."),
        (np.mean, "That is the mean."),
        (np.max, "For the arguments"),
        (lambda values: values[99], "IndexError"),
        (leave_unanswered, "not answered yet"),
    ],
)
def test_check_function_names_mistake_and_accepts_modified_arguments(answer, message, capsys, monkeypatch):
    monkeypatch.delenv("OVLIB_HEADLESS", raising=False)
    check_function(answer, np.sum, lambda rng: (rng.normal(size=4),), {"That is the mean.": np.mean})
    assert message in capsys.readouterr().out
