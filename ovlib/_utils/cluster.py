"""The Dask backend of `parallel_map`."""

import asyncio
import logging
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any

from ovlib._utils import cache
from ovlib._utils.parallel import REMOTE_BACKEND, IndexedResults
from ovlib.errors import Unavailable

CONNECT_TIMEOUT_SECONDS = 10


@contextmanager
def connect_cluster(address: str | None) -> Iterator[None]:
    """Send the block's `parallel_map(..., remote=True)` jobs to the Dask scheduler at `address`, if given.

    Workers must have the slides at the same paths. They return their results, so they need no shared cache.
    """
    if address is None:
        yield
        return
    try:
        from distributed import Client, KilledWorker
        from distributed.client import ClosedClientError
        from distributed.comm import CommClosedError

        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS)
    except ImportError as error:
        raise Unavailable('--scheduler requires Dask: pip install ".[cluster]"') from error
    except (OSError, ValueError) as error:
        raise Unavailable(f"cannot connect to the Dask scheduler at {address}: {error}") from error
    logger = logging.getLogger("distributed.client")
    logger.addFilter(_is_not_cancellation)
    try:
        with client, REMOTE_BACKEND.set(partial(_run_on_cluster, client)):
            if not client.nthreads():
                print(f"Waiting for a worker to join {address}", file=sys.stderr)
            yield
    except KilledWorker as error:
        raise Unavailable(
            f"workers keep dying on one patient's job (last worker: {error.last_worker.address}). "
            "Raise their memory or time limit, and run the command again"
        ) from error
    except (CancelledError, ClosedClientError, CommClosedError) as error:
        raise Unavailable(
            f"lost the connection to the Dask scheduler at {address}. Restart it and run the command again; "
            "completed patients are cached"
        ) from error
    finally:
        logger.removeFilter(_is_not_cancellation)


def _is_not_cancellation(record: logging.LogRecord) -> bool:
    """Filter out the traceback that Dask logs when a client is closed while it reconnects."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


def _run_on_cluster(client: Any, function: Callable, items: list) -> IndexedResults:
    from distributed import as_completed

    pending = {}
    try:
        for index, item in enumerate(items):
            # The job holds its own data, so Dask can repeat it. Scattered data is lost with its worker.
            job = partial(function, item)
            pending[client.submit(partial(_run_job, job, _describe_environment(job)), pure=False)] = index
        if client.status != "running":  # a disconnected client accepts jobs and never completes them
            raise CancelledError(f"client.status is {client.status!r}")
        for future in as_completed(pending):
            yield pending.pop(future), future.result()
            future.release()
    finally:
        for future in pending:
            future.release()


def _run_job(job: Callable[[], Any], expected_environment: dict[str, Any]) -> Any:
    """Run `job` on a worker, provided that the worker's environment equals the client's."""
    if (environment := _describe_environment(job)) != expected_environment:
        differences = "; ".join(
            f"{name} is {environment.get(name)} there and {value} here"
            for name, value in expected_environment.items()
            if environment.get(name) != value
        )
        raise Unavailable(
            f"a worker differs from this machine in its ovlib version, libraries or hardware: {differences}. "
            "Use the same environment on every machine"
        )
    return job()


def _describe_environment(job: Callable) -> dict[str, Any]:
    """Return what cache keys record of this machine: versions, and the runtime of each estimator in `job`."""
    environment: dict[str, Any] = dict(cache.get_versions())
    stack: list[Any] = [job]
    while stack:
        if hasattr(value := stack.pop(), "describe_runtime"):
            environment |= value.describe_runtime()
        elif isinstance(value, partial):
            stack += [*value.args, *value.keywords.values()]
        elif isinstance(value, list | tuple):
            stack += value
        elif isinstance(value, dict):
            stack += value.values()
        elif is_dataclass(value):
            stack += [getattr(value, field.name) for field in fields(value)]
    return environment
