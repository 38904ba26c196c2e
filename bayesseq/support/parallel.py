"""One map over this process, local worker processes or a Dask cluster."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING

import joblib

from bayesseq.support.errors import InputError
from bayesseq.support.threads import single_blas_thread

if TYPE_CHECKING:
    from distributed import Client

__all__ = ["map_tasks"]


def map_tasks[Task, Result](
    function: Callable[[Task], Result],
    tasks: Iterable[Task],
    *,
    workers: int = 1,
    client: "Client | None" = None,
) -> Iterator[Result]:
    """Yield `function(task)` for each task, in order, as the results arrive.

    Parameters
    ----------
    function
        Must take all its randomness from the task; the results then do not depend on where it runs.
    tasks
        Picklable arguments.
    workers
        Number of local processes; 1 runs the tasks in this one. Workers do not import the calling
        script, so it needs no ``__main__`` guard.
    client
        A ``dask.distributed.Client`` to run on instead. It is left open.
    """
    if not isinstance(workers, Integral) or workers < 1:
        raise InputError(f"workers must be a whole number of at least 1, not {workers!r}.")
    call = partial(_with_one_blas_thread, function)
    if client is not None:
        if not hasattr(client, "submit"):
            raise InputError(f"client must be a dask.distributed.Client, not {client!r}.")
        if workers != 1:
            raise InputError("Pass either workers or client: a Dask cluster has its own workers.")
        return _on_cluster(call, tasks, client)
    if workers == 1:
        return map(call, tasks)
    pool = joblib.Parallel(
        workers, backend="loky", return_as="generator", batch_size=1, initializer=_share_cores
    )
    return pool(joblib.delayed(call)(task) for task in tasks)


def _with_one_blas_thread[Task, Result](function: Callable[[Task], Result], task: Task) -> Result:
    # Threaded BLAS sums in another order, and a sampler amplifies the last digit.
    with single_blas_thread():
        return function(task)


def _share_cores() -> None:
    os.environ["BAYESSEQ_THREADS"] = "1"


def _on_cluster[Task, Result](
    call: Callable[[Task], Result], tasks: Iterable[Task], client: "Client"
) -> Iterator[Result]:
    # joblib's Dask backend hangs when a task kills its workers, and ignores a one-thread cluster.
    # Binding the task stops Dask from searching it for keys and nested calls.
    futures = [
        client.submit(partial(call, task), pure=False, priority=-position)
        for position, task in enumerate(tasks)
    ]
    try:
        for future in futures:
            yield future.result()
    finally:
        client.cancel(futures)
