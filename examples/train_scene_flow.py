"""Train rigid scene flow on simulated pairs of scans, on SemanticKITTI or on npz files."""

from pathlib import Path
from typing import Any

from flax import nnx

import jaxsparse as js
from jaxsparse import train

# What lets a narrow network learn in a few hundred steps. The defaults are the paper's.
SMALL: dict[str, Any] = {"absolute": False, "max_flow": 3.0, "ego_voxels": 512}


def datasets(folder: str | None, ground: float | None, reach: float) -> list[js.data.PairDataset]:
    if folder is None:
        return [js.data.SimulatedPairs("train"), js.data.SimulatedPairs("val", pairs=16)]
    if any(Path(folder).rglob("velodyne")):
        return [
            js.data.SemanticKITTIPairs(folder, split, reach=reach) for split in ("train", "val")
        ]
    return [js.data.PairFolder(folder, split, ground=ground) for split in ("train", "val")]


def main() -> None:
    command = train.Command(
        __doc__, train.RECIPES["scene_flow"], data_help="npz pairs, or SemanticKITTI"
    )
    add = command.add_argument
    add("--weak", action="store_true", help="learn from poses and foreground labels, not from flow")
    add("--icp", action="store_true", help="with --weak: refine the rigid motions in evaluation")
    add("--ground", type=float, metavar="Y", help="drop npz points at or below it; KITTI's is -1.4")
    with command.running() as args:
        small = args.recipe == "small"
        train_set, val_set = datasets(args.data, args.ground, reach=20 if small else 35)
        settings: Any = command.settings(train_set)
        model = js.models.SceneFlow(
            weak=args.weak,
            width=args.width,
            voxel_size=settings.voxel_size,
            max_voxels=settings.max_points,
            dtype=args.dtype,
            rngs=nnx.Rngs(args.seed),
            **(SMALL if small else {}),
        )
        task = train.FlowEstimation(model, icp=args.icp, min_cluster=10 if small else 30)
        command.fit(model, train_set, val_set, task=task)


if __name__ == "__main__":
    main()
