"""Bags: the samples of multiple-instance learning.

A *bag* is one patient, and carries the label. Its *instances* are the patient's patches or regions, which
have features but no labels. For Dundar et al. 2010 a bag is a flat list of regions. For BenTaieb et al. 2017
it is a forest, in which a patch's parent is the patch that contains it at the next lower magnification.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ovlib._utils.memory import require_memory
from ovlib._utils.ordering import argsort_by_content
from ovlib._utils.parallel import parallel_map
from ovlib.errors import InputError
from ovlib.models._moments import Moments, combine_moments, compute_magnitude, compute_moments
from ovlib.models._validation import check_bag_arrays, check_feature_magnitude

BOX_COLUMNS = ["x", "y", "width", "height"]
MAX_IN_MEMORY_VALUES = 1 << 26  # of a set of bags: 268 MB of float32

type Rows = slice | np.ndarray


@dataclass(frozen=True, eq=False, init=False)
class Bag:
    """The features of one patient's patches. Given only `features`, it is a flat list of regions.

    Parameters
    ----------
    features : array-like of shape (n, n_features)
        One row for each patch: psi(x) in eq. 1 of BenTaieb et al. Stored as float32 if it is float16 or
        float32, and otherwise as float64.
    level : array-like of shape (n,), default=0
        Magnification level, 0 being the coarsest.
    parent : array-like of shape (n,), default=-1
        Row of the patch that contains this one, which must precede it, or -1 for a root.
    box : array-like of shape (n, 4), default=0
        x, y, width and height, in the full-resolution pixels of the patch's file.
    file : array-like of shape (n,), default=0
        Index of the patient's file that contains the patch.
    """

    features: np.ndarray
    level: np.ndarray
    parent: np.ndarray
    box: np.ndarray
    file: np.ndarray

    def __init__(
        self, features: Any, level: Any = None, parent: Any = None, box: Any = None, file: Any = None
    ) -> None:
        for name, array in check_bag_arrays(features, level, parent, box, file).items():
            object.__setattr__(self, name, array)

    def __repr__(self) -> str:
        return f"Bag(patches by level={np.bincount(self.level).tolist()}, features={self.n_features})"

    @property
    def n_features(self) -> int:
        """The number of features of a patch."""
        return self.features.shape[1]

    @property
    def moments(self) -> Moments:
        """The mean and the squared deviations of the features at each level."""
        return combine_moments(self.map_blocks(lambda x, rows: compute_moments(x, self.level[rows])))

    @property
    def feature_sum(self) -> float:
        """The sum of all features."""
        return float(self.features.sum(axis=0).sum(dtype=float))

    @property
    def magnitude(self) -> float:
        """The largest absolute feature."""
        return compute_magnitude(self.features)

    @property
    def is_leaf(self) -> np.ndarray:
        """Boolean mask of shape (n,), true for the patches that have no children."""
        return ~np.isin(np.arange(len(self.parent)), self.parent)

    @property
    def root(self) -> np.ndarray:
        """Each patch's tree, numbered from 0 in the order of the roots: shape (n,)."""
        root = np.cumsum(self.parent < 0) - 1
        while not np.array_equal(root, inherited := np.where(self.parent < 0, root, root[self.parent])):
            root = inherited
        return root

    def read_rows(self, rows: Rows) -> np.ndarray:
        """Return `features[rows]`. A bag that is on disk reads only those rows."""
        return self.features[rows]

    def map_blocks[Result](self, function: Callable[[np.ndarray, slice], Result]) -> list[Result]:
        """Return `function(features[rows], rows)` for consecutive blocks of rows: one, if it is in memory."""
        return [function(self.features, slice(None))]

    def replace_features(self, features: np.ndarray) -> Bag:
        """Return a bag with the same patches and new `features` of shape (n, any number of features)."""
        return Bag(features, self.level, self.parent, self.box, self.file)

    def pool_levels(self) -> Bag:
        """Return a bag of one instance: the mean features of each level, concatenated."""
        return Bag(self.moments.means.reshape(1, -1).astype(np.float32))

    def select_levels(self, levels: Iterable[int]) -> Bag:
        """Return the bag restricted to `levels`. Each patch's parent becomes its nearest kept ancestor."""
        if (kept_levels := set(levels)).issuperset(self.level.tolist()):
            return self
        return self.select_patches(np.isin(self.level, list(kept_levels)))

    def select_patches(self, keep: np.ndarray) -> Bag:
        """Return the bag restricted to the boolean mask `keep`, with parents as in `select_levels`."""
        parent = self.parent[keep]
        while (is_parent_removed := (parent >= 0) & ~keep[parent]).any():
            parent[is_parent_removed] = self.parent[parent[is_parent_removed]]
        new_indices = np.cumsum(keep) - 1
        parent = np.where(parent >= 0, new_indices[parent], -1)
        return Bag(self.features[keep], self.level[keep], parent, self.box[keep], self.file[keep])

    @staticmethod
    def join(files: Sequence[Bag]) -> Bag:
        """Return one patient's bag, given a bag for each file. Its `file` is the index into `files`."""
        instances = Instances(files, dtype=None)
        parent = np.where(instances.parent < 0, -1, instances.parent + instances.starts[instances.bag])
        box = np.concatenate([bag.box for bag in files])
        return Bag(instances.features, instances.level, parent, box, file=instances.bag)


class Instances:
    """The instances of several bags, concatenated so that a model can score them in one operation.

    Parameters
    ----------
    bags : sequence of Bag
    dtype : dtype or None, default=float64
        Type of `features`. None keeps the type of the bags.

    Attributes
    ----------
    features : ndarray of shape (n_instances, n_features)
    level, parent : ndarray of shape (n_instances,)
        As in each `Bag`, so a parent index is relative to the start of its bag.
    bag : ndarray of shape (n_instances,)
        The index of each instance's bag.
    starts, sizes : ndarray of shape (n_bags,)
        The first row and the row count of each bag.
    """

    def __init__(self, bags: Sequence[Bag], dtype: Any = np.float64) -> None:
        self.bags, self._dtype, self._is_large = bags, dtype, is_large(bags)
        self.level = np.concatenate([bag.level for bag in bags])
        self.parent = np.concatenate([bag.parent for bag in bags])
        self.sizes = np.array([len(bag.level) for bag in bags])
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.bag = np.repeat(np.arange(len(bags)), self.sizes)

    @cached_property
    def features(self) -> np.ndarray:
        if not self._is_large or self._dtype is None:
            return np.concatenate([bag.features for bag in self.bags], dtype=self._dtype)
        shape = len(self.level), self.bags[0].n_features
        require_memory(shape, self._dtype)
        features = np.empty(shape, self._dtype)
        for bag, start, size in zip(self.bags, self.starts, self.sizes, strict=True):
            features[start : start + size] = bag.features
        return features

    def read_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return `features[rows]` for ascending `rows`, without concatenating large bags."""
        if not self._is_large:
            return self.features[rows]
        groups = zip(self.bags, self.starts, np.split(rows, rows.searchsorted(self.starts[1:])), strict=True)
        return np.concatenate(
            [bag.read_rows(group - start) for bag, start, group in groups], dtype=self._dtype
        )

    def map_rows(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Return `function(features)`. For large bags it is applied to blocks of rows, and concatenated."""
        if not self._is_large:
            return function(self.features)
        blocks = parallel_map(
            lambda bag: bag.map_blocks(lambda x, _: function(x.astype(self._dtype))), self.bags
        )
        return np.concatenate([block for bag_blocks in blocks for block in bag_blocks])

    def compute_scores(self, w: np.ndarray) -> np.ndarray:
        """Return `features @ w`."""
        return self.map_rows(lambda x: x @ w)

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Return each bag's sum of `values`, which has one row for each instance."""
        return np.add.reduceat(values, self.starts)

    def max(self, values: np.ndarray) -> np.ndarray:
        """Return each bag's maximum of `values`, which has one row for each instance."""
        return np.maximum.reduceat(values, self.starts)

    def argmax(self, scores: np.ndarray) -> np.ndarray:
        """Return the row of each bag's highest score: the first of those within 1e-6 of the maximum."""
        candidates = np.flatnonzero(scores >= self.max(scores)[self.bag] - 1e-6)
        return candidates[np.searchsorted(candidates, self.starts)]


def is_large(bags: Iterable[Bag]) -> bool:
    """Return whether `bags` are too large to be copied, or to be fitted by several models at once."""
    return sum(len(bag.level) * bag.n_features for bag in bags) > MAX_IN_MEMORY_VALUES


def check_bags(bags: Iterable[Any], n_features: int | None = None) -> list[Bag]:
    """Convert arrays to bags, and check that all have finite values and the same number of features."""
    if not isinstance(bags, Iterable):
        raise InputError(f"bags must be a sequence of bags or arrays, got {type(bags).__name__}")
    checked = [bag if isinstance(bag, Bag) else Bag(bag) for bag in bags]
    if not checked:
        raise InputError("bags must contain at least one bag, got an empty sequence")
    expected = n_features or checked[0].n_features
    magnitudes = parallel_map(lambda bag: bag.magnitude, checked, serial=not is_large(checked))
    for index, bag in enumerate(checked):
        if bag.n_features != expected:
            raise InputError(f"bag {index} has {bag.n_features} features, expected {expected}")
        check_feature_magnitude(magnitudes[index], f"bag {index}")
    return checked


def argsort_bags(bags: list[Bag], class_indices: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Apply `argsort_by_content` with size and feature sum as the key, which rounding seldom reorders."""
    keys = [(len(bag.level), bag.feature_sum) for bag in bags]
    return argsort_by_content(
        keys, lambda i: (bags[i].features, bags[i].level, bags[i].parent), class_indices
    )
