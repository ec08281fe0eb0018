"""Point clouds on the host, in NumPy: data sets, augmentation and batching."""

from jaxsparse.data.augment import Augmentation
from jaxsparse.data.batching import Batch, collate
from jaxsparse.data.cloud import PointCloud
from jaxsparse.data.dataset import Dataset
from jaxsparse.data.plan import CapacityPlan
from jaxsparse.data.semantickitti import SemanticKITTI
from jaxsparse.data.streets import SimulatedStreets
from jaxsparse.data.voxels import Quantized, quantize

__all__ = [
    "Augmentation",
    "Batch",
    "CapacityPlan",
    "Dataset",
    "PointCloud",
    "Quantized",
    "SemanticKITTI",
    "SimulatedStreets",
    "collate",
    "quantize",
]
