"""The folder that a run writes: `run.json` and `metrics.jsonl`."""

import itertools
import json
import os
import time
from pathlib import Path
from typing import Any

from jaxsparse import __version__
from jaxsparse.errors import SparseError

FORMAT = 1


class RunFolder:
    """Claims a new or empty folder. With no path, it makes a new one under `runs/`."""

    def __init__(self, path: str | os.PathLike[str] | None, description: dict[str, Any]) -> None:
        try:
            self.path = _fresh_folder() if path is None else Path(path)
            self.path.mkdir(parents=True, exist_ok=True)
            if any(self.path.iterdir()):
                raise SparseError(f"the run folder {self.path} is not empty. Choose a new one.")
            with (self.path / "run.json").open("x", encoding="utf-8") as file:
                header = {"format": FORMAT, "jaxsparse": __version__}
                file.write(json.dumps(header | description, indent=2, default=_plain) + "\n")
        except OSError as error:
            raise SparseError(f"cannot make the run folder: {error}") from None

    def log(self, **record: Any) -> None:
        """Appends one line to `metrics.jsonl`, at once."""
        with (self.path / "metrics.jsonl").open("a", encoding="utf-8") as file:
            file.write(json.dumps(record, allow_nan=False) + "\n")


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def _fresh_folder() -> Path:
    stamp = time.strftime("%Y%m%d-%H%M%S")
    Path("runs").mkdir(exist_ok=True)
    for attempt in itertools.count():
        path = Path("runs", f"{stamp}-{attempt}" if attempt else stamp)
        try:
            path.mkdir()
        except FileExistsError:
            continue
        break
    return path
