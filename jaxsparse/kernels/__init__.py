"""JAX primitives over plain arrays, each with a native and a portable lowering."""

from jaxsparse.kernels.backends import backend

__all__ = ["backend"]
