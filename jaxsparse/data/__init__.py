"""Point clouds on the host, in NumPy: files, data sets, augmentation and batching."""

from jaxsparse.data.augment import Augmentation
from jaxsparse.data.batching import Batch, collate, place
from jaxsparse.data.cloud import PointCloud
from jaxsparse.data.dataset import Dataset
from jaxsparse.data.folder import LabelledClouds
from jaxsparse.data.formats import read, read_mesh
from jaxsparse.data.furniture import SimulatedFurniture
from jaxsparse.data.modelnet import ModelNet
from jaxsparse.data.plan import CapacityPlan
from jaxsparse.data.scannet import ScanNet
from jaxsparse.data.semantickitti import SemanticKITTI
from jaxsparse.data.streets import SimulatedStreets
from jaxsparse.data.voxels import Quantized, quantize

__all__ = [
    "Augmentation",
    "Batch",
    "CapacityPlan",
    "Dataset",
    "LabelledClouds",
    "ModelNet",
    "PointCloud",
    "Quantized",
    "ScanNet",
    "SemanticKITTI",
    "SimulatedFurniture",
    "SimulatedStreets",
    "collate",
    "place",
    "quantize",
    "read",
    "read_mesh",
]
