"""What every kernel needs to be a JAX primitive: types, lowerings, `vmap` and `shard_map`."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec
from jax.typing import DTypeLike

from jaxsparse.errors import SparseError
from jaxsparse.kernels import cuda, first_use, native, tensor_cores
from jaxsparse.kernels.backends import Backend, current_backend

Shape = jax.ShapeDtypeStruct

# Each primitive's `jax.numpy` twin, for converters that read jaxprs and never lower them.
PORTABLE: dict[Primitive, Callable[..., Any]] = {}


def accumulator(dtype: DTypeLike) -> np.dtype:
    """Returns the type in which features of this type are summed."""
    inexact = jnp.issubdtype(dtype, jnp.inexact)
    return jnp.promote_types(dtype, jnp.float32) if inexact else jnp.dtype(dtype)


def native_features(features: Any, *_: Any) -> bool:
    """Says whether the first operand has a type that the native kernels take."""
    return features.dtype in (jnp.float32, jnp.bfloat16, jnp.float16)


def no_tangent(x: Any) -> Any:
    """Returns the symbolic zero that is the tangent of a constant."""
    return ad.Zero(jax.typeof(x).to_tangent_aval())


def varying_axes(x: Any) -> frozenset[Any]:
    """Returns the axes of the enclosing `shard_map` along which `x` differs between devices."""
    return jax.typeof(x).manual_axis_type.varying


def vary_together(*arrays: Any) -> list[jax.Array]:
    """Casts arrays to vary along the same axes of the enclosing `shard_map`.

    The cast's transpose is the `psum` that the gradient of a replicated operand needs.
    """
    everywhere = frozenset().union(*map(varying_axes, arrays))
    missing = [tuple(sorted(everywhere - varying_axes(x), key=str)) for x in arrays]
    return [
        jax.lax.pcast(x, axes, to="varying") if axes else x
        for x, axes in zip(arrays, missing, strict=True)
    ]


def in_own_row(x: jax.Array, axis: Hashable) -> jax.Array:
    """Returns zeros with a row for each device along a mapped axis, and x in this device's."""
    devices = jnp.arange(jax.lax.axis_size(axis)).reshape(-1, *[1] * x.ndim)
    return jnp.where(devices == jax.lax.axis_index(axis), x, 0)


def require_local(*arrays: Any) -> None:
    """Raises for an array that is split over devices outside `shard_map`."""
    for x in arrays:
        if any(jax.typeof(x).sharding.spec):
            raise SparseError(
                f"jaxsparse works on each device's own rows, but got {jax.typeof(x)}, which is "
                "sharded. Call it inside jax.shard_map."
            )


class CudaCall(NamedTuple):
    """A CUDA handler and what it takes. Its scratch space follows the primitive's results.

    Given `padded`, the handler makes results of those shapes, which begin with the primitive's.
    """

    handler: str
    operands: Sequence[jax.Array]
    scratch: Sequence[Shape] = ()
    attributes: Mapping[str, Any] = {}
    padded: Sequence[Shape] = ()

    @classmethod
    def plain(cls, handler: str) -> Callable[..., "CudaCall"]:
        """Returns an `on_cuda` that hands on the operands and parameters as they are."""
        return lambda *operands, backend, **params: cls(handler, operands, attributes=params)

    def run(self, results: Sequence[Shape]) -> Sequence[jax.Array]:
        """Calls the handler, and returns its results without the scratch space."""
        call = jax.ffi.ffi_call(cuda.target_name(self.handler), [*results, *self.scratch])
        made = call(*vary_together(*self.operands), **_as_attributes(self.attributes))
        return made[: len(results)]


class Kernel:
    """A primitive with a portable lowering and, usually, native ones.

    Args:
      name: the primitive's, and that of its handler in `xla_ffi/cpu/`.
      shapes: maps the operands' types and the parameters to the result's `Shape`.
      portable: the same computation in `jax.numpy`.
      is_native: says from the operands' types whether the handlers take them. None: no handler.
      native_operands: the operands that the CPU handler reads, if not all. The others serve the
        derivative rules or the portable lowering, and XLA drops their computation.
      attributes: the parameters that the CPU handler reads.
      on_cuda: maps the operands, `backend` and parameters to a `CudaCall`. It chooses the handler,
        and may compute more operands in `jax.numpy`. Where it is or returns None, XLA runs
        `portable` on the GPU.
      on_gpu: in place of `on_cuda`: `portable` for an NVIDIA GPU, with JAX's own fused operations.
      rounded_operand: an operand that may be wider than the first. Handlers and `on_cuda` get it
        rounded to the first one's type.
      composed: says that `portable` is made of other kernels, and takes their `backend`.
      on_cpu: whether there is a CPU handler. If not, `portable` runs there.
      in_place: the CPU handler's results are the memory of its first operands.
      multiple_results: whether `shapes` and `portable` return tuples.
    """

    def __init__(
        self,
        name: str,
        shapes: Callable[..., Any],
        portable: Callable[..., Any],
        *,
        is_native: Callable[..., bool] | None = lambda *_: True,
        native_operands: Sequence[int] | None = None,
        attributes: Sequence[str] = (),
        on_cuda: Callable[..., CudaCall | None] | None = None,
        on_gpu: Callable[..., Any] | None = None,
        rounded_operand: int | None = None,
        composed: bool = False,
        on_cpu: bool = True,
        in_place: bool = False,
        multiple_results: bool = False,
    ) -> None:
        self.name = name
        self._shapes = shapes
        self._portable = portable
        self._is_native = is_native
        self._native_operands = native_operands
        self._attributes = attributes
        self._on_cuda = on_cuda
        self._on_gpu = on_gpu
        self._rounded_operand = rounded_operand
        self._composed = composed
        self._on_cpu = on_cpu
        self._in_place = in_place
        self._tangents: Sequence[Callable[..., Any]] = ()

        self.primitive = Primitive(native.target_name(name))
        self.primitive.multiple_results = multiple_results
        self.primitive.def_abstract_eval(self._abstract_eval)
        self.primitive.def_impl(self._run_eagerly)
        PORTABLE[self.primitive] = portable
        batching.primitive_batchers[self.primitive] = self._batch
        mlir.register_lowering(self.primitive, self._lower_portable)
        mlir.register_lowering(self.primitive, self._lower_cpu, platform="cpu")
        mlir.register_lowering(self.primitive, self._lower_cuda, platform="cuda")

    def __call__(self, *operands: Any, backend: Backend | None = None, **params: Any) -> Any:
        """Applies the primitive. Derivative rules pass on the `backend` of their primal."""
        require_local(*operands)
        backend = backend or current_backend()
        return self.primitive.bind(*vary_together(*operands), backend=backend, **params)

    def define_linear(self, *transposes: Callable[..., Any]) -> None:
        """Declares the primitive linear in each of its first operands, taken one at a time.

        `transposes[i](cotangent, *operands, **params)` returns the cotangent of operand i, of
        which it may read only `.aval`.
        """

        def tangent(i: int, dot: jax.Array, *operands: Any, **params: Any) -> jax.Array:
            return self(*operands[:i], dot, *operands[i + 1 :], **params)

        self.define_tangents(*(functools.partial(tangent, i) for i in range(len(transposes))))
        self.define_transposes(*transposes)

    def define_tangents(self, *tangents: Callable[..., Any]) -> None:
        """Sets the JVP: `tangents[i](dot, *operands, **params)` is operand i's share of it."""

        def jvp(operands: Any, dots: Any, **params: Any) -> tuple[Any, Any]:
            result = self(*operands, **params)
            return result, self.tangent(result, operands, dots, **params)

        self._tangents = tangents
        ad.primitive_jvps[self.primitive] = jvp

    def tangent(self, result: Any, operands: Any, dots: Any, **params: Any) -> Any:
        """Returns the tangent of a result, given those of the operands."""
        shares = [
            tangent(dot, *operands, **params)
            for tangent, dot in zip(self._tangents, dots, strict=False)
            if not isinstance(dot, ad.Zero)
        ]
        return functools.reduce(jax.lax.add, shares) if shares else no_tangent(result)

    def define_transposes(self, *transposes: Callable[..., Any]) -> None:
        """Sets the transposition rule alone; see `define_linear`."""

        def transpose(cotangent: Any, *operands: Any, **params: Any) -> list[Any]:
            return [
                transposes[i](cotangent, *operands, **params)
                if ad.is_undefined_primal(x) and not isinstance(cotangent, ad.Zero)
                else None
                for i, x in enumerate(operands)
            ]

        ad.primitive_transposes[self.primitive] = transpose

    def _abstract_eval(self, *avals: Any, backend: Backend, **params: Any) -> Any:
        like = avals[0]  # All operands vary along the same axes, and so do the results.
        sharding = like.sharding.update(spec=PartitionSpec())
        return jax.tree.map(
            lambda s: like.update(shape=s.shape, dtype=s.dtype, weak_type=False, sharding=sharding),
            self._shapes(*avals, **params),
        )

    def _run_eagerly(self, *operands: Any, **params: Any) -> Any:
        with jax.disable_jit(False):
            return _bind_compiled(self.primitive, tuple(params.items()), *operands)

    def _batch(self, operands: Sequence[Any], axes: Sequence[Any], **params: Any) -> Any:
        def apply(mapped: dict[int, jax.Array]) -> Any:
            return self(*(mapped.get(i, x) for i, x in enumerate(operands)), **params)

        mapped = {i: jnp.moveaxis(operands[i], a, 0) for i, a in enumerate(axes) if a is not None}
        results = jax.lax.map(apply, mapped)
        return results, [0] * len(results) if self.primitive.multiple_results else 0

    def _wants_native(self, ctx: mlir.LoweringRuleContext, backend: Backend) -> bool:
        # An exported function has to run in a process that has no jaxsparse.
        if not backend.native or ctx.module_context.lowering_parameters.for_export:
            return False
        return self._is_native is not None and self._is_native(*ctx.avals_in)

    def _cuda_call(self, *operands: jax.Array, backend: Backend, **params: Any) -> CudaCall | None:
        """Returns the call that `on_cuda` chooses, if there is one and its handler can be used."""
        assert self._on_cuda is not None
        if cuda.available():
            call = self._on_cuda(*self._rounded(operands), backend=backend, **params)
            if call is None or first_use.passed(call.handler, backend):
                return call
            reason = f"{call.handler} failed the check on this GPU"
        else:
            reason = "the CUDA kernels did not load"
        if tensor_cores.is_product(self.name):
            tensor_cores.refuse_if_required(backend, reason)
        return None

    def _without_handler(self, *operands: jax.Array, backend: Backend, **params: Any) -> Any:
        return self._portable(*operands, **params, **{"backend": backend} if self._composed else {})

    def _rounded(self, operands: Sequence[jax.Array]) -> list[jax.Array]:
        dtype, rounded = operands[0].dtype, self._rounded_operand
        return [x.astype(dtype) if i == rounded else x for i, x in enumerate(operands)]

    def _lower_portable(self, ctx: Any, *operands: Any, **params: Any) -> Any:
        lower = mlir.lower_fun(self._without_handler, self.primitive.multiple_results)
        return lower(ctx, *operands, **params)

    def _lower_cuda(self, ctx: Any, *operands: Any, backend: Backend, **params: Any) -> Any:
        multiple, wanted = self.primitive.multiple_results, self._wants_native(ctx, backend)
        if wanted and self._on_gpu is not None:
            return mlir.lower_fun(self._on_gpu, multiple)(ctx, *operands, backend=backend, **params)
        if not wanted or self._on_cuda is None:
            return self._lower_portable(ctx, *operands, backend=backend, **params)

        def run(*operands: jax.Array) -> Any:
            call = self._cuda_call(*operands, backend=backend, **params)
            if call is None:
                return self._without_handler(*operands, backend=backend, **params)
            shapes = jax.tree.leaves(self._shapes(*operands, **params))
            made = call.run(call.padded or shapes)
            results = [r[tuple(map(slice, s.shape))] for r, s in zip(made, shapes, strict=True)]
            return results if multiple else results[0]

        return mlir.lower_fun(run, multiple_results=multiple)(ctx, *operands)

    def _lower_cpu(self, ctx: Any, *operands: Any, backend: Backend, **params: Any) -> Any:
        if not self._on_cpu or not self._wants_native(ctx, backend):
            return self._lower_portable(ctx, *operands, backend=backend, **params)
        if ctx.avals_in[self._rounded_operand or 0].dtype != ctx.avals_in[0].dtype:

            def rounded(*operands: jax.Array) -> Any:
                return self(*self._rounded(operands), backend=backend, **params)

            return mlir.lower_fun(rounded, self.primitive.multiple_results)(ctx, *operands)
        native.cpu_module()
        given = range(len(operands))
        used = [i for i in self._native_operands or given if i in given]  # Some are optional.
        aliases = {i: i for i in range(len(ctx.avals_out)) if self._in_place}
        return jax.ffi.ffi_lowering(native.target_name(self.name), operand_output_aliases=aliases)(
            ctx.replace(avals_in=[ctx.avals_in[i] for i in used]),
            *(operands[i] for i in used),
            **_as_attributes({name: params[name] for name in self._attributes}),
        )


@functools.partial(jax.jit, static_argnums=(0, 1))
def _bind_compiled(primitive: Primitive, params: tuple[Any, ...], *operands: jax.Array) -> Any:
    return primitive.bind(*operands, **dict(params))


def _as_attributes(params: Mapping[str, Any]) -> dict[str, Any]:
    return {k: np.array(v, np.int64) if type(v) is tuple else v for k, v in params.items()}
