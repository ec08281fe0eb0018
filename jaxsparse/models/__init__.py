"""Networks for point clouds."""

from jaxsparse.models.minkunet import MinkUNet
from jaxsparse.models.spvcnn import SPVCNN

__all__ = ["SPVCNN", "MinkUNet"]
