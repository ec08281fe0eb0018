"""Which files to label, where each result goes, and what can be refused before any work."""

import os
import unicodedata
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxsparse import processes
from jaxsparse.data.datasets.listing import cloud_files
from jaxsparse.data.datasets.scannet import scenes_in
from jaxsparse.data.datasets.semantickitti import scans_in
from jaxsparse.errors import SparseError
from jaxsparse.formats import SUFFIXES, labelled_name
from jaxsparse.formats.atomic import remove_stale

Name = str | os.PathLike[str]
Names = Name | Iterable[Name]


class Job(NamedTuple):
    source: Path
    target: Path


def as_paths(files: Names) -> list[Path]:
    paths = [Path(files)] if isinstance(files, str | os.PathLike) else [Path(f) for f in files]
    if not paths:
        raise SparseError("no file was given")
    return paths


def clouds_in(paths: Sequence[Path]) -> list[tuple[Path, Path]]:
    """Returns each cloud, and its folder within the one that was given. Repeats are dropped."""
    found: dict[tuple[str, str], tuple[Path, Path]] = {}
    for path in paths:
        if path.is_dir():
            files = scans_in(path) or scenes_in(path) or cloud_files(path)
            if not files:
                raise SparseError(f"{path} holds no file that ends in {', '.join(SUFFIXES)}")
            own = [(file, file.parent.relative_to(path)) for file in files]
        elif not path.exists():
            raise SparseError(f"{path} does not exist")
        elif path.suffix.lower() not in SUFFIXES:
            raise SparseError(f"{path}: the name must end in one of {', '.join(SUFFIXES)}")
        else:
            own = [(path, Path())]
        for file, folder in own:
            found.setdefault((os.path.realpath(file.parent), file.name), (file, folder))
    return list(found.values())


def jobs_for(paths: Sequence[Path], out: Path) -> list[Job]:
    jobs = [Job(file, out / folder / labelled_name(file)) for file, folder in clouds_in(paths)]
    for path in paths:
        if path.is_dir() and out.resolve().is_relative_to(path.resolve()):
            raise SparseError(
                f"the output folder {out} lies in the input folder {path}, where its files would "
                "pass for inputs. Choose one outside it."
            )
    return jobs


def still_to_do(jobs: Sequence[Job], skip_existing: bool) -> list[Job]:
    """Returns the jobs with no output yet. It raises if one would overwrite anything."""
    sources = {_identity(job.source) for job in jobs} - {None}
    claimed: dict[str, Job] = {}
    for job in jobs:
        if _identity(job.target) in sources:
            raise SparseError(f"{job.target} is an input, and would be overwritten")
        if (other := claimed.setdefault(_folded(job.target), job)) is not job:
            case = "" if other.target == job.target else ", on a disk that ignores case"
            raise SparseError(
                f"{other.source} and {job.source} would both be written to {job.target}{case}. "
                "Give a folder that holds them in different places, or label them apart."
            )
    done = [job.target for job in jobs if os.path.lexists(job.target)]
    if blocking := [target for target in done if not (skip_existing and target.is_file())]:
        more = f" (as do {len(blocking) - 1} more outputs)" if blocking[1:] else ""
        raise SparseError(
            f"{blocking[0]} exists already{more}, and nothing is overwritten. Choose another "
            "folder, or pass --skip-existing to label only the rest."
        )
    for target in done:
        remove_stale(target)
    rest = [job for job in jobs if not os.path.lexists(job.target)]
    for folder in {job.target.parent for job in rest}:
        _require_writable(folder)
    return rest


def divided(jobs: Sequence[Job], skip_existing: bool) -> tuple[list[Job], list[Job]]:
    """Returns this process's part of `still_to_do`, and the others'. It is a collective.

    The parts are of about equal bytes, and of files that follow each other, as neighbours do.
    """
    index, count = processes.rank_and_count()
    names = "\0".join(os.path.abspath(path) for job in jobs for path in job)
    if len(set(processes.share(lambda: zlib.crc32(os.fsencode(names))))) > 1:
        raise SparseError(
            "the processes share the files, so each must be given the same files and output "
            "folder. To have each label a list of its own, pass --processes 1."
        )

    def owners() -> list[int]:
        rest = set(still_to_do(jobs, skip_existing))
        sizes = np.array([_size(job.source) + 1 if job in rest else 0 for job in jobs])
        shares = (np.cumsum(sizes) - sizes / 2) / max(sizes.sum(), 1)
        return np.where(sizes > 0, (shares * count).astype(int), -1).tolist()

    pairs = list(zip(jobs, processes.on_first(owners), strict=True))
    own = [job for job, owner in pairs if owner == index]
    return own, [job for job, owner in pairs if owner not in (index, -1)]


def _size(file: Path) -> int:
    return file.stat().st_size if file.is_file() else 0


def _identity(file: Path) -> tuple[int, int] | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _folded(path: Path) -> str:
    return unicodedata.normalize("NFC", os.path.realpath(path)).casefold()


def _require_writable(folder: Path) -> None:
    nearest = next(place for place in (folder, *folder.parents) if os.path.lexists(place))
    if not nearest.is_dir():
        raise SparseError(f"{nearest} is not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise SparseError(f"there is no permission to write in {nearest}")
