"""`op.prepare(...)`: the op with its attributes bound and its constant inputs copied and packed once."""

from collections.abc import Callable, Hashable, Mapping
from inspect import Parameter, Signature, signature
from operator import call, itemgetter
from typing import Any

from ..dtypes import kind_of_number
from ..frameworks import is_compiling
from ..registry import Kernel
from ..shapes.strides import inverse, permuted
from ..wording import listing, reworded
from .arrays import adapter_of, is_jax, is_torch, is_traced
from .dispatch import Dispatcher
from .keys import key_of
from .plans import Constants
from .variables import Variable


def snapshot(op: str, name: str, value: Any, keeps_graph: bool = True) -> Any:
    """A dense copy of an array, of the same kind and in the same memory order."""
    value = value.value if isinstance(value, Variable) else value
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


class Prepared:
    """A function of the inputs that are not in `given`, in their order. It takes the other keywords too."""

    def __init__(self, op: Dispatcher, given: Mapping[str, Any], kernel: Kernel | None = None) -> None:
        name, parameters = op.signature.name, signature(op.function).parameters
        self._inputs = inputs = [argument.name for argument in op.signature.inputs]
        self._bound, views = _bound(op, given)
        self._op, self._kernel = op.derive(Constants(views), kernel), kernel
        self.__name__ = self.__qualname__ = name
        self.__doc__ = op.function.__doc__
        self.__signature__ = Signature([p for p in parameters.values() if p.name not in self._bound])

        remaining = self.__signature__.parameters.values()
        self._values = {
            p.name: p.default for p in remaining if p.default is not Parameter.empty
        } | self._bound
        self._positional = [p.name for p in remaining if p.kind is not Parameter.KEYWORD_ONLY]
        self._forms: set[tuple[Any, ...]] = set()  # of calls that have passed, so there are few

        # Where a shortcut finds each of its arguments, for each form of call.
        self._pickers: dict[Hashable, Callable[[tuple[Any, ...]], Any]] = {}
        reals = [op.keywords[index] for index in op.reals]
        self._fixed = tuple(self._values.get(keyword) for keyword in (*inputs, *reals))
        self._floats = {attribute.name for attribute in op.signature.attributes if attribute.type == "float"}
        self._shortcuts, self._output_count = self._op.shortcuts, len(op.signature.outputs)
        self._updates = slice(len(inputs), len(inputs) + len(op.signature.updates))
        # A shortcut's key describes these too: the caller's own arrays, and a tensor for PyTorch's mode.
        tensors = sorted(filter(is_torch, self._bound.values()), key=lambda tensor: not tensor.requires_grad)
        updated = [self._bound.get(update.name) for update in op.signature.updates]
        self._watched = (*updated, *tensors[:1]) or None

    def __call__(self, *arrays: Any, out: Any = None, **keywords: Any) -> Any:
        form: Hashable = len(arrays)
        if is_compiling():
            key = None
        elif not keywords:
            key, given = key_of(arrays, out, self._watched), arrays
        elif self._floats.isdisjoint(keywords):  # whose values no key tells
            form, given = (form, *keywords), (*arrays, *keywords.values())
            key = key_of(given, out, self._watched, form)
        else:
            key = None
        if key and (shortcut := self._shortcuts.get(key)):
            if self._output_count == 1:
                outputs: tuple[Any, ...] = (shortcut[3]() if out is None else out,)
            else:
                outputs = tuple(map(call, shortcut[3:]) if out is None else shortcut[1](out))
            arguments = self._pickers[form](given + outputs + self._fixed)
            if shortcut[0](*arguments):
                return shortcut[2](outputs if outputs else arguments[self._updates])

        if not is_compiling():
            self._check_form(len(arrays), *keywords, *["out"] * (out is not None))
            if key and form not in self._pickers:
                self._pickers[form] = _picker([*self._positional[: len(arrays)], *keywords], self._op)
        values = self._values | dict(zip(self._positional, arrays, strict=False)) | keywords
        return self._op.call(
            key, [values[k] for k in self._inputs], [values[k] for k in self._op.keywords], out
        )

    def _check_form(self, count: int, /, *keywords: str) -> None:
        if (count, *keywords) not in self._forms:
            try:
                self.__signature__.bind(*range(count), **dict.fromkeys(keywords))
            except TypeError as error:
                raise reworded(error, f"{self.__name__}, prepared: ") from None
            self._forms.add((count, *keywords))

    def __repr__(self) -> str:
        return f"<prepared {self.__name__}({', '.join(self.__signature__.parameters)})>"

    def __reduce__(self) -> tuple[Any, ...]:
        """The constants travel as they were given. Another process packs them for its own processor."""
        return _prepare_again, (self._op.function, self._bound, self._kernel)


def _prepare_again(function: Any, bound: Mapping[str, Any], kernel: Kernel | None) -> Prepared:
    return Prepared(function._dispatcher, bound, kernel)


def _bound(op: Dispatcher, given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The checked attributes and copied inputs, and a view of each copy."""
    name, inputs = op.signature.name, [argument.name for argument in op.signature.inputs]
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


def _picker(given: list[str], op: Dispatcher) -> Callable[[tuple[Any, ...]], Any]:
    """From (given arguments, outputs, bound inputs, floats) to an executable's arguments."""
    inputs = [argument.name for argument in op.signature.inputs]
    start = len(given) + len(op.signature.outputs)
    places = [given.index(name) if name in given else start + index for index, name in enumerate(inputs)]
    floats = range(start + len(inputs), start + len(inputs) + len(op.reals))
    return itemgetter(*places, *range(len(given), start), *(places[i] for i in op.arguments.updated), *floats)
