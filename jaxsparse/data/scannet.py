"""ScanNet (Dai et al., CVPR 2017), read from its own folder layout."""

import os
from pathlib import Path

import numpy as np

from jaxsparse.data.cloud import PointCloud
from jaxsparse.data.dataset import Dataset
from jaxsparse.data.formats import read
from jaxsparse.data.listing import existing_folder, files_under, hold_out
from jaxsparse.errors import SparseError
from jaxsparse.tensor.arguments import one_of

# The benchmark's classes, by NYU40 id.
CLASSES = {
    1: "wall",
    2: "floor",
    3: "cabinet",
    4: "bed",
    5: "chair",
    6: "sofa",
    7: "table",
    8: "door",
    9: "window",
    10: "bookshelf",
    11: "picture",
    12: "counter",
    14: "desk",
    16: "curtain",
    24: "refrigerator",
    28: "shower curtain",
    33: "toilet",
    34: "sink",
    36: "bathtub",
    39: "otherfurniture",
}
_SCENE, _LABELS = "_vh_clean_2.ply", "_vh_clean_2.labels.ply"
_COLOURS = ("red", "green", "blue")


class ScanNet(Dataset):
    """Room scans with 20 classes. The input is `rgb / 255 - 0.5`, and other ids are ignored.

    Args:
      root: holds `*_vh_clean_2.ply` and `*_vh_clean_2.labels.ply` at any depth. Scenes in a folder
        `scans_test` have no labels, and are left out.
      split: "train" or "val": the scenes present that `scannetv2_SPLIT.txt` lists, if that file is
        under `root`. Otherwise the last fifth of the rooms validate, each with all its scans.
    """

    class_names = tuple(CLASSES.values())
    in_features = 3

    def __init__(self, root: str | os.PathLike[str], split: str = "train") -> None:
        one_of(split, "split", ("train", "val"))
        root = existing_folder(root)
        files = [f for f in files_under(root) if "scans_test" not in f.relative_to(root).parts]
        scenes = {f.name.removesuffix(_SCENE): f for f in files if f.name.endswith(_SCENE)}
        self.files = [scenes[name] for name in _chosen(sorted(scenes), files, split)]
        if not self.files:
            raise SparseError(
                f"{root} has no ScanNet {split} scenes among its {len(scenes)} files *{_SCENE}"
            )
        for file in self.files:
            if not _label_file(file).is_file():
                raise SparseError(f"{file} has no labels: {_label_file(file)} is missing")

    @staticmethod
    def is_in(root: str | os.PathLike[str]) -> bool:
        """Says whether a folder holds a file with the name of a ScanNet scene."""
        return any(file.name.endswith(_SCENE) for file in files_under(existing_folder(root)))

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> PointCloud:
        file = self.files[index]
        scene, ids = read(file), read(_label_file(file)).labels
        names = scene.feature_names or ()
        if scene.features is None or not set(_COLOURS) <= set(names):
            raise SparseError(f"{file} has no colours")
        if ids is None or ids.shape != (len(scene),):
            raise SparseError(f"{_label_file(file)} needs a label for each of {len(scene)} points")
        labels = np.select([ids == raw for raw in CLASSES], list(range(len(CLASSES))), -1)
        colours = scene.features[:, [names.index(name) for name in _COLOURS]]
        return PointCloud(scene.xyz, colours, labels, _COLOURS)

    def describe(self, index: int) -> str:
        return str(self.files[index])

    def inputs(self, cloud: PointCloud) -> np.ndarray:
        return np.asarray(cloud.features, np.float32) / 255 - 0.5


def _chosen(scenes: list[str], files: list[Path], split: str) -> list[str]:
    def listed(split: str) -> set[str] | None:
        file = next((file for file in files if file.name == f"scannetv2_{split}.txt"), None)
        return None if file is None else set(file.read_text("utf-8-sig", "replace").split())

    if (own := listed(split)) is None:
        other = listed("val" if split == "train" else "train")
        if other is not None:
            return [scene for scene in scenes if scene not in other]
        rooms = {scene: scene.rsplit("_", 1)[0] for scene in scenes}
        held = hold_out(rooms.values())
        return [scene for scene in scenes if (rooms[scene] in held) == (split == "val")]
    return [scene for scene in scenes if scene in own]


def _label_file(scene: Path) -> Path:
    return scene.with_name(scene.name.removesuffix(_SCENE) + _LABELS)
