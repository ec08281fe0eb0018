"""Using a trained run: labels for files and clouds of any size, scores, and submissions."""

from jaxsparse.inference.files import FilesFailed, evaluate, predict
from jaxsparse.inference.labeller import Labeller
from jaxsparse.inference.submission import write_submission

__all__ = ["FilesFailed", "Labeller", "evaluate", "predict", "write_submission"]
