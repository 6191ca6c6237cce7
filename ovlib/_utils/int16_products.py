"""Matrix products of int16 values, accumulated exactly in int32 and held in vector registers.

A tile multiplies `TILE_ROWS` rows by `TILE_COLUMNS` packed columns. It is generic LLVM vector code, whose
width is selected here for AVX-512, AVX2 or 128 bits (NEON). An epilogue consumes the products while they are
in registers, so that a caller can fuse a reduction, such as a running maximum, with the multiplication.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

from ovlib._utils.jit import njit

_CPU = binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES, VECTORS = (16, 4) if "+avx512bw" in _CPU else (8, 2) if "+avx2" in _CPU else (4, 2)
TILE_COLUMNS = LANES * VECTORS
TILE_ROWS = 6  # TILE_ROWS x VECTORS accumulators, and their operands, fill the vector registers

INT32, INT64, FLOAT32 = ir.IntType(32), ir.IntType(64), ir.FloatType()
INT_VECTOR, FLOAT_VECTOR = ir.VectorType(INT32, LANES), ir.VectorType(FLOAT32, LANES)


class TileBuilder:
    """Emits the LLVM instruction sequences that tiles and epilogues share."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def get_pointer(self, array: Any, index: Any, value_type: ir.Type) -> Any:
        return self.builder.bitcast(self.builder.gep(array.data, [index]), value_type.as_pointer())

    def load_value(self, array: Any, index: Any, value_type: ir.Type) -> Any:
        return self.builder.load(self.get_pointer(array, index, value_type), align=2)

    def store_value(self, value: Any, array: Any, index: Any) -> None:
        self.builder.store(value, self.get_pointer(array, index, value.type), align=4)

    def compute_index(self, index: Any, offset: int, stride: int = 1) -> Any:
        return self.builder.mul(self.builder.add(index, INT64(offset)), INT64(stride))

    def select_lanes(self, vector: Any, lanes: Any) -> Any:
        return self.builder.shuffle_vector(vector, vector, INT_VECTOR(list(lanes)))

    def broadcast_scalar(self, value: Any) -> Any:
        vector = ir.VectorType(value.type, LANES)(ir.Undefined)
        return self.select_lanes(self.builder.insert_element(vector, value, INT32(0)), [0] * LANES)

    def multiply_pairs(self, a: Any, b: Any) -> Any:
        """Emit a[2i] b[2i] + a[2i+1] b[2i+1] in int32, which LLVM lowers to one instruction on x86."""
        int16_pairs, int32_pairs = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
        a, b = (self.builder.sext(self.builder.bitcast(v, int16_pairs), int32_pairs) for v in (a, b))
        product = self.builder.mul(a, b)
        return self.builder.add(*(self.select_lanes(product, range(first, 2 * LANES, 2)) for first in (0, 1)))


def make_tile(vector_count: int, epilogue: Callable[..., None]) -> Any:
    """Return an intrinsic that multiplies the rows at `starts[row:]` by the columns in `packed[vector:]`.

    Pair j of row i is at `values[starts[i] + offsets[j]]`, so rows may overlap, as image windows do. For each
    vector of products, the tile calls `epilogue(tile, products, row_in_tile, row, column, row_terms, out)`.
    """

    def emit_tile(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        tile = TileBuilder(builder)
        values, starts, offsets, packed, first_row, first_vector, row_terms, out = (
            context.make_array(kind)(context, builder, value) if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        rows = [tile.compute_index(first_row, i) for i in range(TILE_ROWS)]
        row_starts = [tile.load_value(starts, row, INT64) for row in rows]
        vectors = [tile.compute_index(first_vector, v) for v in range(vector_count)]
        bases = [builder.mul(vector, offsets.nitems) for vector in vectors]
        accumulators = [[cgutils.alloca_once_value(builder, INT_VECTOR(None)) for _ in bases] for _ in rows]
        with cgutils.for_range(builder, offsets.nitems) as pair:
            offset = tile.load_value(offsets, pair.index, INT64)
            indices = (tile.compute_index(builder.add(base, pair.index), 0, LANES) for base in bases)
            column_pairs = [tile.load_value(packed, index, INT_VECTOR) for index in indices]
            for start, row_accumulators in zip(row_starts, accumulators, strict=True):
                row_pair = tile.broadcast_scalar(tile.load_value(values, builder.add(start, offset), INT32))
                for column_pair, accumulator in zip(column_pairs, row_accumulators, strict=True):
                    total = builder.add(builder.load(accumulator), tile.multiply_pairs(row_pair, column_pair))
                    builder.store(total, accumulator)
        for v, vector in enumerate(vectors):
            column = builder.mul(vector, INT64(LANES))
            for i, row in enumerate(rows):
                epilogue(tile, builder.load(accumulators[i][v]), i, row, column, row_terms, out)
        return context.get_dummy_value()

    @intrinsic
    def run_tile(_, values, starts, offsets, packed, row, vector, terms, out):  # type: ignore[no-untyped-def]
        return types.void(values, starts, offsets, packed, types.int64, types.int64, terms, out), emit_tile

    return run_tile


def store_products(tile: TileBuilder, products: Any, i: int, _: Any, column: Any, __: Any, out: Any) -> None:
    """The epilogue that writes the products of the tile's row `i` to `out[i, column:]`."""
    builder = tile.builder
    row_start = builder.mul(builder.extract_value(out.shape, 1), INT64(i))
    tile.store_value(products, out, builder.add(row_start, column))


_store_tile = make_tile(VECTORS, store_products)


def pack_rows(rows: np.ndarray, multiple: int = TILE_COLUMNS) -> np.ndarray:
    """Pack int16 (n, 2m), padded to a `multiple` of rows, as 64-byte-aligned int32 (vectors, m, LANES)."""
    padding = -len(rows) % multiple
    pairs = (np.pad(rows, ((0, padding), (0, 0))) if padding else rows).view(np.int32)
    buffer = np.empty(pairs.size + 16, np.int32)
    aligned = buffer[-buffer.ctypes.data % 64 // 4 :][: pairs.size].reshape(-1, pairs.shape[1], LANES)
    aligned[:] = pairs.reshape(-1, LANES, pairs.shape[1]).transpose(0, 2, 1)
    return aligned


@njit(cache=True, nogil=True)
def compute_row_addresses(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `starts` and `offsets` with which a tile reads `rows`. Row 0 pads the last tile."""
    starts = np.zeros(-(-len(rows) // TILE_ROWS) * TILE_ROWS, np.int64)
    for row in range(len(rows)):  # assigning an array to a slice would take Numba two seconds to compile
        starts[row] = row * rows.shape[1]
    return starts, np.arange(0, rows.shape[1], 2)


@njit(cache=True, nogil=True)
def compute_products(packed_points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return int32 (rows, padded points). The norm of every row and point must be below 2^15."""
    starts, offsets = compute_row_addresses(rows)
    out = np.empty((len(starts), len(packed_points) * LANES), np.int32)
    for vector in range(0, len(packed_points), VECTORS):
        for row in range(0, len(starts), TILE_ROWS):
            _store_tile(rows, starts, offsets, packed_points, row, vector, starts, out[row:])
    return out[: len(rows)]
