"""The leading axis of length one that each device's share has inside `shard_map`."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from jaxsparse.errors import SparseError

Tree = TypeVar("Tree")


def squeeze_shard(tree: Tree) -> Tree:
    """Drops the shard axis from every leaf, such as those of `collate(..., shards=n)`.

    Examples:
      >>> batch = js.data.collate([js.data.PointCloud(np.eye(3))], shards=1)
      >>> batch.origin.shape, js.squeeze_shard(batch).origin.shape
      ((1, 1, 3), (1, 3))
    """

    def squeeze(leaf: Any) -> Any:
        if jnp.shape(leaf)[:1] != (1,):
            raise SparseError(
                f"squeeze_shard needs a leading axis of 1 on every leaf, but one has shape "
                f"{jnp.shape(leaf)}. Collate with shards= the number of devices, and pass the "
                "batch to jax.shard_map with in_specs=P(axis_name)."
            )
        return leaf[0]

    return jax.tree.map(squeeze, tree)


def expand_shard(tree: Tree) -> Tree:
    """Puts the shard axis back on every leaf, for `out_specs=P(axis_name)`.

    Examples:
      >>> x = js.SparseTensor([[1.0], [10.0], [100.0]], [[0, 0], [0, 1], [0, 4]])
      >>> js.expand_shard(x).feats.shape
      (1, 3, 1)
    """
    return jax.tree.map(lambda leaf: jnp.expand_dims(leaf, 0), tree)
