"""What generated op modules use, and the types of their functions."""

from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeAlias, TypeVar, cast

from .calls.dispatch import Dispatcher
from .calls.prepared import Prepared
from .calls.variables import Variable
from .calls.vjp import with_pullback
from .dtypes import FLOATS, INTEGERS
from .frameworks import bridge
from .registry import Registry
from .shapes import declaring
from .shapes.signature import Argument, Attribute, Check, Instance
from .shapes.sizes import Sizes, pads, per_axis, require, require_int64

__all__ = [
    "FLOATS",
    "INTEGERS",
    "Argument",
    "Array",
    "Attribute",
    "Check",
    "Instance",
    "Ints",
    "Padding",
    "Sizes",
    "Variable",
    "define",
    "define_gradient",
    "differentiable",
    "op",
    "pads",
    "per_axis",
    "require",
    "require_int64",
]

Array: TypeAlias = Any  # of NumPy, PyTorch, JAX, CuPy or Numba
Ints: TypeAlias = int | tuple[int, ...] | list[int]
Padding: TypeAlias = str | int | tuple[Any, ...] | list[Any]

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Result_co = TypeVar("Result_co", covariant=True)


class Op(Protocol[Parameters, Result_co]):
    __name__: str

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result_co: ...

    def prepare(self, /, **constants: Any) -> Callable[..., Result_co]: ...

    def torch_operator(self) -> Any: ...


class Differentiable(Op[Parameters, Result_co], Protocol):
    def vjp(
        self, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> tuple[Result_co, Callable[..., Any]]: ...


def define(registry: Registry, name: str, **fields: Any) -> Dispatcher:
    return Dispatcher(registry, declaring.signature(name, **fields))


def define_gradient(registry: Registry, forward: Dispatcher, **fields: Any) -> Dispatcher:
    return Dispatcher(registry, declaring.gradient_signature(forward.signature, **fields))


def op(dispatcher: Dispatcher) -> Callable[[Callable[Parameters, Result]], Op[Parameters, Result]]:
    """Gives a generated function its methods. The function itself stays unwrapped, as that is faster."""

    def prepare(**constants: Any) -> Callable[..., Any]:
        """Binds attributes and inputs by name, and returns a function of the remaining inputs.

        The inputs are copied, and packed once for the kernels. The result serves any size and thread.
        """
        return Prepared(dispatcher, constants)

    def torch_operator() -> Any:
        """The op in `torch.ops`, where this registers it. Calls do that by themselves when they need it."""
        return bridge("pytorch.operators").operator_of(dispatcher)

    def decorate(function: Callable[Parameters, Result]) -> Op[Parameters, Result]:
        dispatcher.function = function
        vars(function)["_dispatcher"] = dispatcher
        _attach(function, prepare, torch_operator)
        return cast("Op[Parameters, Result]", function)

    return decorate


def differentiable(
    dispatcher: Dispatcher,
) -> Callable[[Callable[Parameters, Result]], Differentiable[Parameters, Result]]:
    """As `op`, with `vjp` too."""

    def vjp(*inputs: Any, **keywords: Any) -> tuple[Any, Callable[..., Any]]:
        """Calls the op. Returns its result, and `pullback(dy, wrt=None, out=None)` that acts as `_grad`.

        The pullback has its own copies of the inputs and saved outputs, so you may overwrite yours.
        """
        return with_pullback(dispatcher, inputs, keywords)

    def decorate(function: Callable[Parameters, Result]) -> Differentiable[Parameters, Result]:
        _attach(op(dispatcher)(function), vjp)
        return cast("Differentiable[Parameters, Result]", function)

    return decorate


def _attach(function: Any, *methods: Any) -> None:
    """Under names by which pickle can find them."""
    for method in methods:
        method.__module__, method.__qualname__ = function.__module__, f"{function.__name__}.{method.__name__}"
        setattr(function, method.__name__, method)
