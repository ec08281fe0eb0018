"""Joining the other processes of a run, through `jax.distributed`."""

import os
import re

import jax

from jaxsparse.errors import SparseError
from jaxsparse.messages import say
from jaxsparse.tensor.arguments import static_int


def join_processes(
    *,
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
    devices: int | None = None,
) -> None:
    """Connects to the others, if there are any. Call it before `make_mesh` and any use of JAX.

    Under `srun` it needs no arguments. Elsewhere, with none, it does nothing.

    Args:
      coordinator: "HOST:PORT" of process 0.
      processes: how many there are. 1 ignores Slurm.
      process_id: this one's index, from 0.
      devices: the GPUs to take. By default that is all of them, or under Slurm, one for each task.

    Examples:
      >>> train.join_processes()  # Outside Slurm, this process is alone.
      >>> jax.process_count()
      1
    """
    slurm = "SLURM_STEP_NODELIST" in os.environ  # Only `srun` sets it.
    if processes is None and slurm:
        processes = int(os.environ.get("SLURM_NTASKS", 1))
    if processes is not None:
        static_int(processes, "the number of processes", 1)
    if jax.distributed.is_initialized() or processes == 1:
        return
    if not slurm:
        given = [value is not None for value in (coordinator, processes, process_id)]
        if not any(given):
            return
        if not all(given):
            raise SparseError(
                "outside Slurm, give --coordinator, --processes and --process-id together"
            )
    if coordinator is not None and not re.fullmatch(r"[^/\s]+:\d{1,5}", coordinator):
        raise SparseError(f"the coordinator must be HOST:PORT, not {coordinator!r}")
    if process_id is not None and process_id not in range(processes or 0):
        raise SparseError(f"of {processes} processes, counted from 0, none is {process_id}")

    own = None
    if devices is not None and "JAX_LOCAL_DEVICE_IDS" not in os.environ:
        first = int(os.environ.get("SLURM_LOCALID", 0)) * devices
        own = list(range(first, first + devices))
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    alone = " To work in this one alone, pass --processes 1." * slurm
    say(f"Waiting for all {processes} processes to start.{alone}")
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        own,
        cluster_detection_method="slurm" if slurm else "deactivate",
    )
