"""Host values shared among the processes of `jax.distributed`.

Each call is a collective: every process makes it, in the same order, on its main thread.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxsparse.errors import SparseError

Item = TypeVar("Item")
_FIRST_BYTES, _LENGTH_BYTES = 512, 8  # A step's messages fit the first, and so take one round.
_SHARED = "_jaxsparse_shared"


def rank_and_count() -> tuple[int, int]:
    """Returns this process's index and the number of processes. Alone, it starts no back end."""
    return (
        (jax.process_index(), jax.process_count()) if jax.distributed.is_initialized() else (0, 1)
    )


def share(compute: Callable[[], Any]) -> list[Any]:
    """Calls `compute`, and returns what it gave in each process, as JSON gives it back.

    If it raises in one process, the others raise a `SparseError` with its message, and so do not
    wait for that process in their next collective.
    """
    try:
        message = json.dumps({"value": compute()})
    except Exception as error:
        _gather(json.dumps({"error": str(error) or type(error).__name__}))
        vars(error)[_SHARED] = True
        raise
    replies = [json.loads(text) for text in _gather(message)]
    for index, reply in enumerate(replies):
        if "error" in reply:
            raise SparseError(f"in process {index}: {reply['error']}")
    return [reply["value"] for reply in replies]


def was_shared(error: Exception) -> bool:
    """Says whether `share` has told the other processes of an error."""
    return _SHARED in vars(error)


def on_first(compute: Callable[[], Any]) -> Any:
    """Like `share`, but only process 0 calls `compute`."""
    return share(compute if rank_and_count()[0] == 0 else lambda: None)[0]


def map_shared(function: Callable[[Item], Any], items: Sequence[Item]) -> list[Any]:
    """Returns `function` of every item, with each process computing its share. See `share`."""
    index, count = rank_and_count()
    parts = share(lambda: [function(item) for item in items[index::count]])
    if sum(map(len, parts)) != len(items):
        raise SparseError("the processes see different numbers of files. Give each the same data.")
    return [parts[i % count][i // count] for i in range(len(items))]


def _gather(message: str) -> list[str]:
    if rank_and_count()[1] == 1:
        return [message]
    data, size = message.encode(), _FIRST_BYTES
    data = len(data).to_bytes(_LENGTH_BYTES, "little") + data
    while True:
        own = np.frombuffer(data[:size].ljust(size), np.uint8)
        rows = [row.tobytes() for row in multihost_utils.process_allgather(own)]
        ends = [_LENGTH_BYTES + int.from_bytes(row[:_LENGTH_BYTES], "little") for row in rows]
        if max(ends) <= size:
            return [row[_LENGTH_BYTES:end].decode() for row, end in zip(rows, ends, strict=True)]
        size = 1 << max(ends).bit_length()  # Few sizes, as each compiles.
