"""Flax NNX layers for sparse tensors and point fields."""

from jaxsparse.nn.activation import relu
from jaxsparse.nn.batch_norm import BatchNorm, SyncBatchNorm, convert_sync_batchnorm
from jaxsparse.nn.conv import Conv, ConvTranspose
from jaxsparse.nn.dropout import Dropout
from jaxsparse.nn.linear import Linear
from jaxsparse.nn.sample_norm import GroupNorm, InstanceNorm, LayerNorm

__all__ = [
    "BatchNorm",
    "Conv",
    "ConvTranspose",
    "Dropout",
    "GroupNorm",
    "InstanceNorm",
    "LayerNorm",
    "Linear",
    "SyncBatchNorm",
    "convert_sync_batchnorm",
    "relu",
]
