"""Flax NNX layers for sparse tensors and point fields."""

from jaxsparse.nn.activation import relu
from jaxsparse.nn.batch_norm import BatchNorm, SyncBatchNorm, convert_sync_batchnorm
from jaxsparse.nn.conv import Conv, ConvTranspose
from jaxsparse.nn.dropout import Dropout
from jaxsparse.nn.linear import Linear

__all__ = [
    "BatchNorm",
    "Conv",
    "ConvTranspose",
    "Dropout",
    "Linear",
    "SyncBatchNorm",
    "convert_sync_batchnorm",
    "relu",
]
