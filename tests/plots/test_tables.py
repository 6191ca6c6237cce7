import numpy as np

from ovlib.plots.tables import format_effect, format_interval, format_metric
from ovlib.stats import Effect


def test_format_interval_appends_bounds_to_value():
    assert format_interval(0.762, -0.001, 0.84) == "0.76 (0.00 to 0.84)"
    assert format_metric({"accuracy": 0.762, "accuracy_interval": [0.68, 0.84]}) == "76.2 (68 to 84)"
    assert format_interval(np.nan, np.nan, np.nan) == "undefined"


def test_format_effect_uses_signed_percentage_points():
    assert format_effect(Effect(0.042, -0.0001, 0.094, 0.1)) == "+4.2 (+0.0 to +9.4)"
