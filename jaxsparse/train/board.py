"""A run's metrics as TensorBoard events."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxsparse.errors import SparseError
from jaxsparse.train.storage import writing


def writer_class() -> Any:
    try:
        from tensorboardX import SummaryWriter
    except ImportError:
        raise SparseError(
            "TensorBoard logging needs tensorboardX. Run `pip install '.[tensorboard]'` in the "
            "jaxsparse checkout."
        ) from None
    return SummaryWriter


class Board:
    """Writes to `tensorboard/` in a run's folder, and voids earlier events after step `done`."""

    def __init__(self, run: Path, done: int) -> None:
        with writing("TensorBoard's events"):
            folder = str(run.absolute() / "tensorboard")
            self._writer = writer_class()(folder, purge_step=done + 1, flush_secs=10)

    def log(self, record: Mapping[str, Any]) -> None:
        for name, value in record.items():
            entries = value.items() if isinstance(value, Mapping) else [(None, value)]
            for part, number in entries:
                if name != "step" and isinstance(number, int | float):
                    tag = name if part is None else f"{name}/{part}"
                    self._writer.add_scalar(tag, number, record["step"])

    def close(self) -> None:
        self._writer.close()
