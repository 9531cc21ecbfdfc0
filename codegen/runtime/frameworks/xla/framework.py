"""JAX, which the caller has loaded. Type checkers and bundlers would follow an import statement."""

from importlib import import_module
from typing import Any

jax: Any = import_module("jax")
jnp: Any = import_module("jax.numpy")
ad, batching, mlir = (import_module(f"jax.interpreters.{name}") for name in ("ad", "batching", "mlir"))
xla_client: Any = import_module("jaxlib.xla_client")
Primitive = import_module("jax.extend.core").Primitive
SymbolicZero = import_module("jax.custom_derivatives").SymbolicZero
