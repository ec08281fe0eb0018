"""Prints the peak memory of spconv's training step, in a process without JAX.

The argument is a file from `training.memory` that holds the weights and the voxels.
"""

import pickle
import sys
from pathlib import Path

from benchmarks import peer
from benchmarks.memory import gibibytes

if __name__ == "__main__":
    weights, voxels = pickle.loads(Path(sys.argv[1]).read_bytes())
    job = peer.network(weights, voxels, backward=True)
    for _ in range(3):
        job()
    print(gibibytes("VmHWM"))
