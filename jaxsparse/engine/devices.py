"""Choosing the devices of a run."""

import collections
import contextlib
import logging

import jax
import numpy as np
from jax.sharding import Mesh

from jaxsparse import gpus, processes
from jaxsparse.errors import SparseError
from jaxsparse.messages import say
from jaxsparse.tensor.arguments import static_int

AXIS = "data"


def make_mesh(*, devices: int | None = None, platform: str | None = None) -> Mesh:
    """Returns a mesh with the one axis `"data"`, and logs what it is made of.

    Call it before anything else uses JAX, so that it can still split the CPU into devices. After
    `join_processes`, the mesh has the devices of all processes.

    Args:
      devices: how many of this process's. The default is every accelerator, or one CPU device.
      platform: "cpu", "gpu" or "tpu". The default is the accelerators, if there are any.

    Examples:
      >>> dict(train.make_mesh(devices=8).shape)
      {'data': 8}
    """
    if devices is not None:
        static_int(devices, "the number of devices", 1)
    _prepare_cpu(devices, only_cpu=platform == "cpu")
    try:
        everyone = jax.devices(platform)
    except RuntimeError as error:
        reason = _why_no_gpu() if platform == "gpu" else None
        raise SparseError(
            f"JAX has no {platform or 'working'} device; try --platform cpu. ({reason or error})"
        ) from None

    index, members = processes.rank_and_count()
    found = everyone if members == 1 else [d for d in everyone if d.process_index == index]
    count, on_cpu = devices or len(found), found[0].platform == "cpu"
    if count > len(found) and on_cpu:
        raise SparseError(
            f"{count} devices were asked for, but JAX has already started with {len(found)} on the "
            f"CPU. Call make_mesh before any other use of JAX, or set JAX_NUM_CPU_DEVICES={count}."
        )
    if count > len(found):
        raise SparseError(
            f"{count} devices were asked for, but this machine has {len(found)} "
            f"({found[0].device_kind}). Pass --devices {len(found)}, or --platform cpu to run on "
            f"{count} CPU devices."
        )
    if on_cpu and platform is None and (reason := _why_no_gpu()):
        say(reason, logging.WARNING)
    say(_describe(found, count, platform))
    if members == 1:
        return Mesh(np.array(found[:count]), (AXIS,))
    counts = collections.Counter(device.process_index for device in everyone)
    if set(counts.values()) != {count}:
        raise SparseError(
            f"each process must have {count} devices, but they have {list(counts.values())}"
        )
    say(f"With {members} such processes, that is {len(everyone)} devices in all.")
    return Mesh(np.array(sorted(everyone, key=lambda d: (d.process_index, d.id))), (AXIS,))


def _describe(found: list[jax.Device], count: int, platform: str | None) -> str:
    noun = "device" if count == 1 else "devices"
    if found[0].platform != "cpu":
        spare = f" of the {len(found)} here, as --devices says" if count < len(found) else ""
        return f"Using {count} {found[0].device_kind} {noun}{spare}."
    if platform is not None or _why_no_gpu():
        return f"Using {count} CPU {noun}."
    return f"No accelerator found: using {count} CPU {noun}."


def _why_no_gpu() -> str | None:
    return gpus.why_unused(jax.config.values["jax_platforms"])


def _prepare_cpu(devices: int | None, only_cpu: bool) -> None:
    if only_cpu:
        jax.config.update("jax_platforms", "cpu")
    if devices is not None:
        with contextlib.suppress(RuntimeError):  # JAX has started; its devices may still suffice.
            jax.config.update("jax_num_cpu_devices", devices)
