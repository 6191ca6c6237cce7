"""The two exceptions that the command line reports without a traceback."""


class InputError(ValueError):
    """An input file or a parameter is invalid. The message names the cause and, if possible, the fix."""


class Unavailable(RuntimeError):
    """A download, an optional package, pretrained weights or a cluster is unavailable."""


def is_allocation_failure(error: Exception) -> bool:
    """Return whether `error` reports exhausted memory. Threads and native libraries use other types."""
    phrases = "can't start new thread", "insufficient memory", "bad_alloc", "out of memory", "allocate memory"
    return isinstance(error, MemoryError) or any(phrase in str(error).lower() for phrase in phrases)
