"""Finding a data set's files."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from jaxsparse.data.formats import SUFFIXES
from jaxsparse.errors import SparseError

Name = TypeVar("Name", str, Path)


def existing_folder(root: str | os.PathLike[str]) -> Path:
    if not (path := Path(root)).is_dir():
        raise SparseError(f"{path} is not a folder" if path.exists() else f"{path} does not exist")
    return path


def files_under(root: Path) -> list[Path]:
    """Returns the files at any depth, sorted. It follows links, and skips hidden names."""
    found, seen = [], set()
    for folder, folders, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += [Path(folder, name) for name in names if not name.startswith(".")]
    return sorted(found)


def cloud_files(root: Path) -> list[Path]:
    """Returns those of `files_under` that have the suffix of a point cloud."""
    return [file for file in files_under(root) if file.suffix.lower() in SUFFIXES]


def hold_out(names: Iterable[Name]) -> set[Name]:
    """Returns the last fifth of the distinct names, and at least one."""
    ordered = sorted(set(names))
    return set(ordered[-max(1, len(ordered) // 5) :])
