"""A trained model as an ONNX file, made by jax2onnx and checked in onnxruntime."""

from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.extend.core import jaxpr_as_fun

from jaxsparse.errors import SparseError
from jaxsparse.interop.exporting import Inference, inference
from jaxsparse.interop.onnx_rewrite import rewritten
from jaxsparse.optional import needed
from jaxsparse.tensor import SparseTensor, TensorField

_TOLERANCE = 1e-3  # Of the largest logit. It tells a wrong conversion from rounding.


def export_onnx(
    model: nnx.Module,
    example: TensorField | SparseTensor,
    *,
    rows: int | None = None,
    keep_capacities: bool = False,
) -> bytes:
    """Returns the contents of an ONNX file that computes what `export`'s function does.

    The arguments, and the names of the inputs and outputs, are `export`'s. The model must compute
    in float32. The file is run in onnxruntime on the example, which should be a real cloud, and is
    returned only if it gives the model's results.

    Examples:
      >>> x = js.SparseTensor(np.ones((2, 4)), [[0, 0, 0, 0], [0, 0, 0, 1]])
      >>> contents = js.interop.export_onnx(nn.Linear(4, 16, rngs=nnx.Rngs(0)), x)
      >>> Path("model.onnx").write_bytes(contents) > 0
      True
    """
    forward = inference(model, example, rows, keep_capacities)
    if example.feats.dtype != np.float32:
        raise SparseError(f"export_onnx needs float32 features, not {example.feats.dtype}")
    converter, runtime = (needed(name, "export_onnx") for name in ("jax2onnx", "onnxruntime"))
    arrays = _arrays(example, forward)
    with jax.default_matmul_precision("highest"):
        expected = jax.device_get(jax.jit(forward.function)(*arrays.values()))
    if expected["fault"] or not expected["logits"].any():
        raise SparseError(
            "the example gives a fault, or nothing but zeros, so it cannot check the conversion. "
            "Pass a real cloud that the model runs on."
        )

    types = list(forward.inputs.values())
    flat, names = jaxpr_as_fun(rewritten(forward.function, types)), sorted(expected)

    def distinct(*arguments: jax.Array) -> list[jax.Array]:
        # In ONNX a value has one name, so an input cannot also be an output.
        return [jax.lax.max(y, y) if id(y) in map(id, arguments) else y for y in flat(*arguments)]

    try:
        proto = converter.to_onnx(
            distinct,
            types,
            model_name=type(model).__name__,
            input_names=list(arrays),
            output_names=names,
        )
        _tidy(proto.graph)
        contents = proto.SerializeToString()
        session = runtime.InferenceSession(contents, providers=["CPUExecutionProvider"])
        results = session.run(names, arrays)
    except Exception as error:  # Neither package has a base class for its errors.
        raise SparseError(f"jax2onnx or onnxruntime cannot take this model: {error}") from error
    for name, result in zip(names, results, strict=True):
        if not _agree(result, expected[name]):
            raise SparseError(
                f"in onnxruntime, the converted model gives other {name!r} for the example than it "
                "does in JAX. Use js.interop.export for this model."
            )
    return contents


def _arrays(example: TensorField | SparseTensor, forward: Inference) -> dict[str, np.ndarray]:
    """Returns the example's first shard, cut or padded to the function's rows."""
    arrays = {}
    for name, kind in forward.inputs.items():
        own = np.asarray(getattr(example, name))
        own = own[(0,) * (own.ndim - kind.ndim)][: kind.shape[0]]
        arrays[name] = np.full(kind.shape, -1).astype(kind.dtype)
        arrays[name][: len(own)] = own
    return arrays


def _tidy(graph: Any) -> set[str]:
    """Drops what would trouble onnxruntime, and returns the names that the graph reads.

    It warns of each unused constant. It also trusts the shapes that are noted for intermediate
    values, and jax2onnx notes wrong ones for the results of loops.
    """
    del graph.value_info[:]
    used = {output.name for output in graph.output}
    for node in graph.node:
        used.update(node.input)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                used |= _tidy(attribute.g)
    for i in reversed(range(len(graph.initializer))):
        if graph.initializer[i].name not in used:
            del graph.initializer[i]
    return used


def _agree(got: np.ndarray, expected: np.ndarray) -> bool:
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(got, expected)
    largest = np.abs(expected).max(initial=0, where=np.isfinite(expected))
    return np.allclose(got, expected, rtol=0, atol=_TOLERANCE * largest)
