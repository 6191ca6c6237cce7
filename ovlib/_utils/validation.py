"""Validation of parameters, which are passed as keywords so that an `InputError` can name them."""

from collections.abc import Hashable
from numbers import Integral, Real
from typing import Any

from ovlib.errors import InputError

MAX_COUNT = 2**31 - 1
MIN_POSITIVE, MAX_POSITIVE = 1e-12, 1e12  # beyond these, products of parameters and features overflow float32


def require_between(minimum: float, maximum: float, /, **parameters: object) -> None:
    for name, value in parameters.items():
        if isinstance(value, bool) or not isinstance(value, Real) or value < minimum or not value <= maximum:
            raise InputError(f"{name} must be a number from {minimum:g} to {maximum:g}, got {value!r}")


def require_positive(**parameters: object) -> None:
    require_between(MIN_POSITIVE, MAX_POSITIVE, **parameters)


def require_count(minimum: int = 1, maximum: int = MAX_COUNT, /, **parameters: object) -> None:
    for name, value in parameters.items():
        if isinstance(value, bool) or not (isinstance(value, Integral) and minimum <= int(value) <= maximum):
            raise InputError(f"{name} must be an integer from {minimum} to {maximum}, got {value!r}")


def require_counts(**parameters: object) -> None:
    """Require each parameter to be a non-empty sequence of positive integers."""
    import numpy as np  # not at module level, since every command imports this module at start-up

    for name, values in parameters.items():
        counts = np.asarray(values, dtype=object)
        if counts.ndim != 1 or not len(counts):
            raise InputError(f"{name} must be a non-empty sequence of integers, got {values!r}")
        for index, count in enumerate(counts):
            require_count(**{f"{name}[{index}]": count})


def require_choice(choices: tuple, /, **parameters: object) -> None:
    for name, value in parameters.items():
        if not (isinstance(value, Hashable) and value in choices):
            raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")


def require_seed(random_state: Any) -> None:
    from numpy.random import default_rng

    try:
        default_rng(random_state)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"random_state must be None, a non-negative integer or a Generator, got {random_state!r}"
        ) from error
