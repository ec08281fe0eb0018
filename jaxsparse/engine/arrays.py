"""Moving pytrees between the host, where their leaves have names, and a mesh."""

from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import NamedSharding

from jaxsparse.errors import SparseError

Tree = TypeVar("Tree")
Named = dict[str, np.ndarray]


def to_host(tree: Any) -> Named:
    """Returns a replicated tree's leaves by path, as in "stem.0.norm.mean". A key gives data."""
    return {name: _copy(leaf) for name, leaf in _named(tree)}


def from_host(like: Tree, arrays: Mapping[str, np.ndarray], what: str) -> Tree:
    """The reverse of `to_host`: returns `like` with these values, on the default device."""
    wanted = stored_types(like)
    found = {name: _stored_type(array) for name, array in arrays.items()}
    if unlike := sorted(n for n in {*wanted, *found} if wanted.get(n) != found.get(n)):
        raise SparseError(
            f"the checkpoint is of another {what}: {len(unlike)} arrays differ, such as "
            f"{unlike[0]}, which is {found.get(unlike[0], 'absent')} there and "
            f"{wanted.get(unlike[0], 'absent')} here"
        )
    values = [_as(leaf, jnp.asarray(arrays[name])) for name, leaf in _named(like)]
    return jax.tree.unflatten(jax.tree.structure(like), values)


def stored_types(tree: Any) -> dict[str, str]:
    """Returns the type and shape of each array that `to_host` would give, as in "float32[3]"."""
    return {name: _stored_type(leaf) for name, leaf in _named(tree)}


def shapes(tree: Any) -> dict[str, tuple[int, ...]]:
    """Returns the shape of each leaf, by the names of `to_host`."""
    return {name: np.shape(leaf) for name, leaf in _named(tree)}


def uncommitted(tree: Tree) -> Tree:
    """Returns a copy of a replicated tree that is tied to no device, as a new model is."""
    return jax.tree.map(lambda leaf: _as(leaf, jnp.asarray(_copy(leaf))), tree)


@jax.jit
def unshared(tree: Tree) -> Tree:
    """Returns a copy that can be donated: no leaf shares memory with `tree`, or with another.

    `jax.device_put` is no such copy, even with `may_alias=False`, if it puts an array on several
    devices of which one already holds it.
    """
    return jax.tree.map(lambda x: x.copy(), tree)


def distribute(tree: Tree, sharding: NamedSharding) -> Tree:
    """Puts a tree on a mesh. Of a sharded axis, each process gives its own devices' part."""
    if sharding.is_fully_addressable:
        return jax.device_put(tree, sharding)

    def put(leaf: Any) -> Any:
        own = _copy(leaf) if _is_key(leaf) else np.asarray(leaf)
        return _as(leaf, jax.make_array_from_process_local_data(sharding, own))

    return jax.tree.map(put, tree)


def own_shards(x: jax.Array) -> np.ndarray:
    """Returns this process's part of an array whose first axis is sharded."""
    if x.is_fully_addressable:
        return np.asarray(x)
    shards = sorted(x.addressable_shards, key=lambda shard: shard.index[0].start)
    return np.concatenate([shard.data for shard in shards])


def _named(tree: Any) -> list[tuple[str, Any]]:
    # Names stop at a variable, as how Flax names what is inside one may change.
    nodes = jax.tree.leaves_with_path(tree, is_leaf=lambda node: isinstance(node, nnx.Variable))
    named = [
        (jax.tree_util.keystr(path, simple=True, separator=".") + (f".{i}" if i else ""), leaf)
        for path, node in nodes
        for i, leaf in enumerate(jax.tree.leaves(node))
    ]
    if len(dict(named)) < len(named):
        raise SparseError("two of the model's arrays have one path. Use no dots in their names.")
    return named


def _is_key(x: Any) -> bool:
    return hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def _copy(x: Any) -> np.ndarray:
    x = jax.random.key_data(x) if _is_key(x) else x
    return np.array(x.addressable_data(0) if isinstance(x, jax.Array) else x)


def _as(like: Any, data: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(data, dtype=like.dtype) if _is_key(like) else data


def _stored_type(x: Any) -> str:
    x = jax.eval_shape(jax.random.key_data, x) if _is_key(x) else x
    return f"{jnp.result_type(x).name}{list(np.shape(x))}"
