import numpy as np
import pytest

from ovlib.errors import InputError
from ovlib.models import Bag
from ovlib.models.bags import Instances


@pytest.mark.parametrize(
    "arguments",
    [
        {"features": [["a"], ["b"]]},
        {"features": [[1, 2], [3]]},
        {"features": [[1j], [2]]},
        {"level": [0, 0.5]},
        {"level": 0},
        {"parent": [-1, np.nan]},
        {"box": [1, 2]},
    ],
)
def test_bag_names_invalid_array(arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        Bag(**{"features": [[1], [2]]} | arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"parent": [-1, 1]}, r"parent\[1\].*got 1"),
        ({"parent": [-2, 0]}, "got -2"),
        ({"level": [0, -1]}, "level"),
    ],
)
def test_bag_rejects_out_of_range_indices(arguments, message):
    with pytest.raises(InputError, match=message):
        Bag([[1], [2]], **arguments)


def test_at_levels_reparents_to_nearest_kept_ancestor():
    bag = Bag(np.arange(6.0)[:, None], [0, 1, 2, 0, 1, 2], [-1, 0, 1, -1, 3, 4])
    assert bag.select_levels([0, 2]).parent.tolist() == [-1, 0, -1, 2]
    assert bag.select_levels([1, 2]).parent.tolist() == [-1, 0, -1, 2]


def test_join_offsets_parents_and_preserves_dtype():
    bag = Bag(np.ones((6, 1), np.float32), [0, 1, 2, 0, 1, 2], [-1, 0, 1, -1, 3, 4])
    joined = Bag.join([bag, bag])
    assert joined.parent.tolist() == [-1, 0, 1, -1, 3, 4, -1, 6, 7, -1, 9, 10]
    assert joined.file.tolist() == [0] * 6 + [1] * 6 and joined.features.dtype == np.float32


def test_instances_reduce_values_by_bag():
    instances = Instances([Bag([[1], [3], [3]]), Bag([[2]])])
    values = instances.features[:, 0]
    assert instances.sum(values).tolist() == [7, 2] and instances.max(values).tolist() == [3, 2]
    assert instances.argmax(values).tolist() == [1, 3]
