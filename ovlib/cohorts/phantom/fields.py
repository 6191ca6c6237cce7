"""Random fields as functions of position, so that separately rendered blocks of a slide join seamlessly.

Lengths are in microns. A shape is an approximate signed distance field on a coarse grid, positive inside.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ovlib._utils.jit import njit

RENDER_MPP = 0.625  # the scale of rendering, which is the finest that BenTaieb's pyramid reads
PIXELS_PER_STEP = 4  # of the coarse grid
STEP_MICRONS = RENDER_MPP * PIXELS_PER_STEP
MARGIN_MICRONS = 40.0  # exceeds the extent of any cell or fiber


@dataclass(frozen=True)
class Window:
    """A rectangle of the unbounded coarse grid, in grid steps."""

    left: int
    top: int
    columns: int
    rows: int

    @classmethod
    def from_microns(cls, x: float, y: float, width: float, height: float) -> Window:
        """Return the window that covers a box and a margin of `MARGIN_MICRONS`."""
        left, top = (int((start - MARGIN_MICRONS) // STEP_MICRONS) for start in (x, y))
        columns, rows = (int((side + 2 * MARGIN_MICRONS) // STEP_MICRONS) + 1 for side in (width, height))
        return cls(left, top, columns, rows)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows * PIXELS_PER_STEP, self.columns * PIXELS_PER_STEP

    @cached_property
    def grid(self) -> np.ndarray:
        """The x and y of the center of each grid cell, of shape (2, rows, columns)."""
        y, x = np.mgrid[self.top : self.top + self.rows, self.left : self.left + self.columns]
        return (np.array([x, y]) + 0.5) * STEP_MICRONS

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        """Convert `points` of shape (2, ...) from microns to this window's pixel coordinates."""
        return (points.T / RENDER_MPP - PIXELS_PER_STEP * np.array([self.left, self.top]) - 0.5).T

    def upsample_field(self, field: np.ndarray) -> np.ndarray:
        """Interpolate a coarse `field` linearly to every pixel."""
        return cv2.resize(field.astype(np.float32), self.shape[::-1], interpolation=cv2.INTER_LINEAR)

    def sample_field(self, field: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return the values of a coarse `field` at the grid points nearest to `points`."""
        column, row = np.floor(points / STEP_MICRONS).astype(np.intp)
        return field[(row - self.top).clip(0, self.rows - 1), (column - self.left).clip(0, self.columns - 1)]

    def sample_points(self, spacing: float, seed: int, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a random point (2, n) per `spacing` square in `mask`, and uniform variates (8, n)."""
        (left, top), (right, bottom) = self.grid[:, 0, 0] // spacing, self.grid[:, -1, -1] // spacing
        squares = np.mgrid[left : right + 1, top : bottom + 1].reshape(2, -1)
        squares = squares[:, self.sample_field(mask, (squares + 0.5) * spacing)]
        uniforms = _hash_to_uniform_array(squares[0].astype(np.int64), squares[1].astype(np.int64), seed, 10)
        return (squares + uniforms[:2]) * spacing, uniforms[2:]

    def generate_texture(self, size: float, seed: int) -> np.ndarray:
        """Return Gaussian-filtered noise of unit variance at every pixel, tiled from one patch."""
        side, border = 251, 16
        patch = np.random.default_rng(seed).standard_normal((side, side), np.float32)
        patch = cv2.GaussianBlur(np.pad(patch, border, "wrap"), (0, 0), size / RENDER_MPP)
        patch = patch[border:-border, border:-border]
        shift = -self.top * PIXELS_PER_STEP, -self.left * PIXELS_PER_STEP
        patch = np.roll(patch / patch.std(), shift, (0, 1))
        height, width = self.shape
        return np.tile(patch, (height // side + 1, width // side + 1))[:height, :width]


def compute_noise(points: np.ndarray, size: float, seed: int, octaves: int = 1) -> np.ndarray:
    """Return value noise, mostly in [-1, 1], with a wavelength of about `size` that halves at each octave."""
    x, y = np.ascontiguousarray(points.reshape(2, -1))
    return _compute_noise(x, y, float(size), seed, octaves).reshape(points.shape[1:])


def warp_points(points: np.ndarray, size: float, amplitude: float, seed: int) -> np.ndarray:
    """Displace `points` by noise of wavelength `size`, scaled by `amplitude`."""
    return points + amplitude * np.array([compute_noise(points, size, seed + axis) for axis in range(2)])


def compute_voronoi_field(points: np.ndarray, size: float, seed: int, jitter: float = 0.8) -> np.ndarray:
    """Evaluate a diagram of rounded Voronoi cells of diameter about `size` at `points`.

    The result, of shape (3, ...), holds the distance to the cell's boundary, the distance to its center,
    and a uniform variate that is constant within the cell.
    """
    x, y = np.ascontiguousarray(points.reshape(2, -1))
    return _compute_voronoi_field(x, y, float(size), seed, jitter).reshape(3, *points.shape[1:])


@njit(cache=True, nogil=True)
def _hash_to_uniform(i: int, j: int, seed: int) -> float:
    """Hash three integers into [0, 1) with the SplitMix64 finalizer."""
    bits = np.uint64(i * 0x1F123BB5159A55E5 + j * 0x2545F4914F6CDD1D + seed * 0x5851F42D4C957F2D)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int32(bits >> np.uint64(40)) / 2.0**24


@njit(cache=True, nogil=True)
def _hash_to_uniform_array(i: np.ndarray, j: np.ndarray, seed: int, count: int) -> np.ndarray:
    uniforms = np.empty((count, len(i)))
    for k in range(count):
        for n in range(len(i)):
            uniforms[k, n] = _hash_to_uniform(i[n], j[n], seed * count + k)
    return uniforms


@njit(cache=True, nogil=True)
def _compute_noise(x: np.ndarray, y: np.ndarray, size: float, seed: int, octaves: int) -> np.ndarray:
    values = np.zeros(len(x))
    for octave in range(octaves):
        key, weight = seed * 16 + octave, 0.45**octave
        angle = 2 * np.pi * _hash_to_uniform(0, 1 << 30, key)  # hides the axes of the lattice
        cos, sin = np.cos(angle) * 2**octave / size, np.sin(angle) * 2**octave / size
        for n in range(len(x)):
            u, v = cos * x[n] + sin * y[n], cos * y[n] - sin * x[n]
            i, j = int(np.floor(u)), int(np.floor(v))
            u, v = u - i, v - j
            u, v = u * u * (3 - 2 * u), v * v * (3 - 2 * v)
            top_value = (1 - u) * _hash_to_uniform(i, j, key) + u * _hash_to_uniform(i + 1, j, key)
            bottom_value = (1 - u) * _hash_to_uniform(i, j + 1, key) + u * _hash_to_uniform(i + 1, j + 1, key)
            values[n] += weight * (2 * ((1 - v) * top_value + v * bottom_value) - 1)
    return values


@njit(cache=True, nogil=True)
def _compute_voronoi_field(x: np.ndarray, y: np.ndarray, size: float, seed: int, jitter: float) -> np.ndarray:
    result, distances = np.empty((3, len(x))), np.empty(9)
    for n in range(len(x)):
        u, v = x[n] / size, y[n] / size
        nearest, cell_random = np.inf, 0.0
        for k in range(9):
            i, j = int(np.floor(u)) + k % 3 - 1, int(np.floor(v)) + k // 3 - 1
            dx = i + 0.5 + jitter * (_hash_to_uniform(i, j, 3 * seed) - 0.5) - u
            dy = j + 0.5 + jitter * (_hash_to_uniform(i, j, 3 * seed + 1) - 0.5) - v
            distances[k] = np.sqrt(dx**2 + dy**2)
            if distances[k] < nearest:
                nearest, cell_random = distances[k], _hash_to_uniform(i, j, 3 * seed + 2)
        exponential_sum = 0.0  # a soft minimum over the walls rounds the corners
        for distance in distances:
            if nearest < distance < nearest + 1.2:
                exponential_sum += np.exp(-7 * (distance - nearest))
        result[0, n], result[1, n] = -size * np.log(exponential_sum + 1e-4) / 14, size * nearest
        result[2, n] = cell_random
    return result
