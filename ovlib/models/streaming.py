"""Bags whose features stay on disk, and are read in blocks that fit in the processor's cache."""

import mmap
import tempfile
import weakref
from collections.abc import Callable
from functools import cached_property

import numpy as np

from ovlib._utils.files import get_cache_directory
from ovlib._utils.jit import njit
from ovlib.models._moments import Moments
from ovlib.models.bags import Bag, Rows

BLOCK_VALUES = 1 << 18


class StreamedBag(Bag):
    """The patches of `bag`, with features that `read_rows(rows)` produces on demand."""

    _n_features: int
    _read_rows: Callable[[Rows], np.ndarray]

    def __init__(self, bag: Bag, n_features: int, read_rows: Callable[[Rows], np.ndarray]) -> None:
        structure = {name: getattr(bag, name) for name in ("level", "parent", "box", "file")}
        vars(self).update(structure, _n_features=n_features, _read_rows=read_rows)

    def __reduce__(self) -> tuple:
        return Bag, (self.features, self.level, self.parent, self.box, self.file)

    @property
    def features(self) -> np.ndarray:  # type: ignore[override]
        return self._read_rows(slice(None))

    @property
    def n_features(self) -> int:
        return self._n_features

    @cached_property
    def moments(self) -> Moments:  # computing them takes a pass over the disk
        return super().moments

    @property
    def feature_sum(self) -> float:
        return float(self.moments.counts @ self.moments.means.sum(axis=1))

    @property
    def magnitude(self) -> float:
        return self.moments.magnitude

    def read_rows(self, rows: Rows) -> np.ndarray:
        return self._read_rows(rows)

    def map_blocks[Result](self, function: Callable[[np.ndarray, slice], Result]) -> list[Result]:
        size = max(1, BLOCK_VALUES // self.n_features)
        blocks = (slice(start, start + size) for start in range(0, len(self.level), size))
        return [function(self._read_rows(rows), rows) for rows in blocks]

    def select_patches(self, keep: np.ndarray) -> Bag:
        indices = np.flatnonzero(keep)
        structure = self.replace_features(np.empty((len(keep), 1))).select_patches(keep)
        return StreamedBag(structure, self.n_features, lambda rows: self._read_rows(indices[rows]))


class BagSpool:
    """A temporary file in the cache directory, which is deleted with the last of its bags.

    The bags do not read their source files again, which may be chunked, compressed or edited meanwhile.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(dir=get_cache_directory("spool"))  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write_bag(self, bag: Bag) -> StreamedBag:
        """Append the features of `bag`, as float16 if that is lossless, and return a bag that reads them."""
        stored = bag.features
        if stored.dtype == np.float32:
            halves = _encode_float16(stored)
            stored = halves if np.array_equal(_decode_float16(halves), stored) else stored
        position = self._file.tell()
        offset = self._file.seek(position + -position % mmap.ALLOCATIONGRANULARITY)
        self._file.write(stored.data)
        self._file.flush()
        shape, dtype, byte_count = stored.shape, stored.dtype, stored.nbytes

        def read_rows(rows: Rows) -> np.ndarray:
            # The mapping lasts as long as the result, so its pages do not accumulate in this process.
            buffer = mmap.mmap(self._file.fileno(), byte_count, access=mmap.ACCESS_COPY, offset=offset)
            block = np.ndarray(shape, dtype, buffer)[rows]
            return _decode_float16(block) if block.dtype == np.uint16 else block

        return StreamedBag(bag, bag.n_features, read_rows)


# Shifting the bits by 13 aligns the two mantissas, and the factor 2^112 converts the exponent's bias. This is
# exact for finite float16 values, and several times faster than NumPy's conversion.


@njit(cache=True, nogil=True)
def _encode_float16(values: np.ndarray) -> np.ndarray:
    halves = np.empty(values.shape, np.uint16)
    for i in range(len(values)):
        scaled = (values[i] * np.float32(2.0**-112)).view(np.uint32)
        for j in range(len(scaled)):
            halves[i, j] = (scaled[j] >> 16 & 0x8000) | (scaled[j] >> 13 & 0x7FFF)
    return halves


@njit(cache=True, nogil=True)
def _decode_float16(halves: np.ndarray) -> np.ndarray:
    values = np.empty(halves.shape, np.float32)
    for i in range(len(halves)):
        source, row, bits = halves[i], values[i], values[i].view(np.uint32)
        for j in range(len(source)):
            bits[j] = np.int32(np.int16(source[j])) << 13 & 0x8FFFE000
        for j in range(len(source)):
            row[j] *= np.float32(2.0**112)
    return values
