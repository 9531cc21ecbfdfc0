"""`op.prepare(...)`: the op with its attributes bound and its constant inputs copied and packed once."""

from collections.abc import Callable, Mapping
from functools import partial
from inspect import Parameter, Signature, signature
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from ..dtypes import kind_of_number
from ..frameworks import is_compiling
from ..registry import Kernel
from ..shapes.strides import inverse, permuted
from ..wording import listing, reworded
from .arrays import adapter_of, is_jax, is_torch, is_traced
from .dispatch import Dispatcher
from .plans import Constants
from .variables import Variable

_FUNCTION = """
def prepared{parameters}:
    _arguments = ({arguments})
    _result = (_op.call if _is_compiling() else _op.shortcuts.take)(_arguments)
    return _op.call(_arguments) if _result is None else _result
"""


def snapshot(op: str, name: str, value: Any, keeps_graph: bool = True) -> Any:
    """A dense copy of an array, of the same kind and in the same memory order."""
    value = value.value if isinstance(value, Variable) else value
    if type(value) is np.ndarray and value.flags.c_contiguous and value.dtype.isnative:
        return value.copy()
    if value is None or kind_of_number(value) or isinstance(value, tuple):
        return value
    if is_traced(value) or (is_jax(value) and keeps_graph):
        return value  # which is immutable
    if is_torch(value):  # the copy requires grad if the tensor does, so that no gradient is lost unnoticed
        copy = value.clone()
        return copy.detach().requires_grad_() if copy.requires_grad and not keeps_graph else copy
    try:
        adapter = adapter_of(value)
        view = adapter.open(value, False)
        order = tuple(sorted(range(len(view.strides)), key=lambda axis: -abs(view.strides[axis])))
        dtype = view.dtype if view.dtype.isnative else view.dtype.newbyteorder()
        copy = adapter.allocator(permuted(view.shape, order), dtype)().transpose(inverse(order))
    except (TypeError, ValueError) as error:
        raise reworded(error, f"{op}: `{name}` ") from None
    adapter.copy(copy, view)
    return adapter.close(copy)


class Prepared(partial[Any]):
    """A function of the inputs that are not in `given`, in their order. It takes the other keywords too.

    It is a `partial` because that is quick to enter and `torch.compile` sees through it.
    """

    _op: Dispatcher
    _bound: Mapping[str, Any]
    _kernel: Kernel | None

    def __new__(cls, op: Dispatcher, given: Mapping[str, Any], kernel: Kernel | None = None) -> "Prepared":
        bound, views = _bound(op, given)
        remaining = Signature([p for p in signature(op.function).parameters.values() if p.name not in bound])
        op = op.derive(Constants(views), kernel)
        self, name = super().__new__(cls, _function(op, remaining, bound)), op.signature.name
        self._op, self._bound, self._kernel, self.__doc__ = op, bound, kernel, op.function.__doc__
        vars(self).update(__name__=name, __qualname__=name, __signature__=remaining)
        return self

    def __get__(self, *_: Any) -> "Prepared":  # type: ignore[override, unused-ignore]
        """As a class's attribute, a `partial` would become a method from Python 3.14 on."""
        return self

    def __repr__(self) -> str:
        return f"<prepared {self._op.signature.name}({', '.join(signature(self).parameters)})>"

    def __reduce__(self) -> tuple[Any, ...]:
        """The constants travel as they were given. Another process packs them for its own processor."""
        return _prepare_again, (self._op.function, self._bound, self._kernel)


def _function(op: Dispatcher, remaining: Signature, bound: Mapping[str, Any]) -> Callable[..., Any]:
    """As the generated function, with globals for what is bound. Its text holds only that one's names."""
    parameters = remaining.parameters.values()
    bare = Signature([Parameter(p.name, p.kind) for p in parameters])
    arguments = [*op.arguments.input_names, *op.keywords, "out" if op.signature.outputs else "None"]
    scope = {**bound, "__builtins__": {}, "_op": op, "_is_compiling": is_compiling}
    text = _FUNCTION.format(parameters=bare, arguments=", ".join(arguments))
    [code] = (each for each in compile(text, "<prepared op>", "exec").co_consts if isinstance(each, CodeType))
    defaults = [p for p in parameters if p.default is not Parameter.empty]
    function = FunctionType(code, scope, None, tuple(p.default for p in defaults if p.kind < p.KEYWORD_ONLY))
    function.__kwdefaults__ = {p.name: p.default for p in defaults if p.kind == p.KEYWORD_ONLY}
    function.__qualname__ = f"{op.signature.name}, prepared: call"
    return function


def _prepare_again(function: Any, bound: Mapping[str, Any], kernel: Kernel | None) -> Prepared:
    return Prepared(function._dispatcher, bound, kernel)


def _bound(op: Dispatcher, given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The checked attributes and copied inputs, and a view of each copy."""
    name, inputs = op.signature.name, op.arguments.input_names
    bound, views = {}, {}
    for keyword, value in given.items():
        if keyword in op.keywords:
            bound[keyword] = op.checked(keyword, value)
        elif any(keyword == update.name for update in op.signature.updates):
            bound[keyword] = value
        elif keyword in inputs:
            bound[keyword] = copy = snapshot(name, keyword, value, keeps_graph=False)
            if hasattr(copy, "shape") and not kind_of_number(copy) and not is_traced(copy):
                try:
                    views[keyword] = adapter_of(copy).open(copy, False)
                except (TypeError, ValueError) as error:
                    raise reworded(error, f"{name}: `{keyword}` ") from None
        else:
            raise TypeError(
                f"{name}: prepare takes {listing([*inputs, *op.keywords], 'and')}, not {keyword!r}"
            )
    return bound, views
