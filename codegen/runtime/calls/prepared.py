"""`op.prepare(...)`: the op with its attributes bound and its constant inputs copied and packed once."""

from collections.abc import Callable, Hashable, Mapping
from inspect import Parameter, Signature, signature
from operator import itemgetter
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


class Prepared:
    """A function of the inputs that are not in `given`, in their order. It takes the other keywords too."""

    def __init__(self, op: Dispatcher, given: Mapping[str, Any], kernel: Kernel | None = None) -> None:
        name, parameters = op.signature.name, signature(op.function).parameters
        self._bound, views = _bound(op, given)
        self._op, self._kernel = op.derive(Constants(views), kernel), kernel
        self.__name__ = self.__qualname__ = name
        self.__doc__ = op.function.__doc__
        self.__signature__ = Signature([p for p in parameters.values() if p.name not in self._bound])

        self._names = [*op.arguments.input_names, *op.keywords]
        remaining = self.__signature__.parameters.values()
        self._positional = [p.name for p in remaining if p.kind is not Parameter.KEYWORD_ONLY]
        defaults = {p.name: p.default for p in remaining if p.default is not Parameter.empty}
        self._fixed = tuple(map((defaults | self._bound).get, self._names))
        # From the given values, `out` and `_fixed` to the op's arguments, for each form of call.
        self._pickers: dict[Hashable, Callable[[tuple[Any, ...]], tuple[Any, ...]]] = {}
        self._shortcuts, self._takes_out = self._op.shortcuts, "out" in parameters

    def __call__(self, *arrays: Any, out: Any = None, **keywords: Any) -> Any:
        if is_compiling():
            given = dict(zip(self._positional, arrays, strict=False)) | keywords
            pairs = zip(self._names, self._fixed, strict=True)
            return self._op.call((*(given.get(name, fixed) for name, fixed in pairs), out))
        form: Hashable = len(arrays)
        if keywords:
            form, arrays = (form, *keywords), (*arrays, *keywords.values())
        if (pick := self._pickers.get(form)) is None or not (out is None or self._takes_out):
            pick = self._pickers[form] = self._picker(len(arrays) - len(keywords), [*keywords], out)
        arguments = pick(arrays + (out,) + self._fixed)  # noqa: RUF005  unpacking is slower
        result = self._shortcuts.take(arguments)
        return self._op.call(arguments) if result is None else result

    def _picker(self, count: int, keywords: list[str], out: Any) -> Callable[[tuple[Any, ...]], Any]:
        try:
            self.__signature__.bind(*range(count), **dict.fromkeys(keywords + ["out"] * (out is not None)))
        except TypeError as error:
            raise reworded(error, f"{self.__name__}, prepared: ") from None
        given = [*self._positional[:count], *keywords]
        places = (given.index(n) if n in given else at for at, n in enumerate(self._names, len(given) + 1))
        return itemgetter(*places, len(given))

    def __repr__(self) -> str:
        return f"<prepared {self.__name__}({', '.join(self.__signature__.parameters)})>"

    def __reduce__(self) -> tuple[Any, ...]:
        """The constants travel as they were given. Another process packs them for its own processor."""
        return _prepare_again, (self._op.function, self._bound, self._kernel)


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
