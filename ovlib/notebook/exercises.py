"""Checking of students' answers to exercises."""

import dis
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np

from ovlib._utils.parallel import is_headless

TRIAL_COUNT = 20


def check_answer(answer: Any, expected: Any, hint: str = "") -> None:
    """Print whether an exercise's answer is correct.

    Parameters
    ----------
    answer : object
        The student's answer. It counts as unanswered if it is, contains or returns the placeholder ``...``.
    expected : object or callable
        The expected value (floats have a relative tolerance of 1e-3), or a predicate on `answer`.
    hint : str, default=""
        Printed unless the answer is correct.

    Raises
    ------
    AssertionError
        If the answer is incorrect in a headless run (`ovlib reproduce`), where it is the bundled solution.
    """
    suffix = f" Hint: {hint}" if hint else ""
    if _has_placeholder(answer):
        print(f"This exercise is not answered yet.{suffix}")
        return
    try:
        is_correct = bool(np.all(expected(answer))) if callable(expected) else _is_equal(answer, expected)
    except Exception as error:  # a student's answer may have any type or shape
        if is_headless():
            raise
        is_correct, suffix = False, f" Checking it raised {type(error).__name__}: {error}.{suffix}"
    if not is_correct and is_headless():
        raise AssertionError(f"wrong answer to an exercise: answer={answer!r}, expected={expected!r}")
    print("Correct." if is_correct else f"Not quite.{suffix}")


def check_function(
    function: Any,
    reference: Callable,
    draw_arguments: Callable[[np.random.Generator], tuple],
    mistakes: Mapping[str, Callable] = {},
) -> None:
    """Print whether a student's function agrees with `reference` on new random inputs.

    Parameters
    ----------
    function : callable
        The student's answer. It gets copies of the arguments, so it may modify them.
    reference : callable
        Computes the expected result, which is compared as in `check_answer`.
    draw_arguments : callable
        Maps a random generator to the arguments of one trial.
    mistakes : mapping of str to callable, optional
        The description of each common mistake, and a function that makes it.
    """
    rng = np.random.default_rng(0 if is_headless() else None)
    trials = [draw_arguments(rng) for _ in range(TRIAL_COUNT)]

    def find_difference(other: Callable) -> str:
        for arguments in trials:
            actual, expected = function(*deepcopy(arguments)), other(*deepcopy(arguments))
            if not _is_equal(actual, expected):
                return (
                    f"For the arguments {arguments!r:.400}, expected {expected!r:.200}, got {actual!r:.200}."
                )
        return ""

    hint = ""
    if not _has_placeholder(function):
        with suppress(Exception):  # `check_answer` reports it
            if hint := find_difference(reference):
                hint = next((text for text, wrong in mistakes.items() if not find_difference(wrong)), hint)
    check_answer(function, lambda _: not find_difference(reference), hint)


def _has_placeholder(answer: Any) -> bool:
    if isinstance(answer, dict | list | tuple):
        return any(map(_has_placeholder, answer.values() if isinstance(answer, dict) else answer))
    if hasattr(answer, "__code__"):  # a function whose last statement is `return ...`
        return any(instruction.argval is ... for instruction in list(dis.get_instructions(answer))[-2:])
    return answer is ...


def _is_equal(answer: Any, expected: Any) -> bool:
    if isinstance(expected, dict):
        has_same_keys = isinstance(answer, dict) and answer.keys() == expected.keys()
        return has_same_keys and all(_is_equal(answer[key], value) for key, value in expected.items())
    if isinstance(expected, list | tuple):
        return len(answer) == len(expected) and all(map(_is_equal, answer, expected, strict=False))
    answer, expected = np.asarray(answer), np.asarray(expected)
    if answer.shape == expected.shape and expected.dtype.kind == "f" and answer.dtype.kind in "iuf":
        return np.allclose(answer, expected, rtol=1e-3, atol=1e-9, equal_nan=True)
    if answer.shape == expected.shape and expected.dtype.kind in "iu" and answer.dtype.kind == "f":
        return np.allclose(answer, expected, rtol=1e-9, atol=1e-9)
    return np.array_equal(answer, expected)
