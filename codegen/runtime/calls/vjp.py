"""`op.vjp(...)`: a call, and its gradient with copies of what that reads."""

import inspect
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ..frameworks.pullbacks import Pullback
from ..shapes.signature import VARIABLE_KEYWORDS
from .arrays import Outlined
from .dispatch import Dispatcher
from .prepared import snapshot
from .shortcuts import Shortcuts

_KEYS = Shortcuts(())


def with_pullback(
    op: Dispatcher, inputs: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[Any, Callable[..., Any]]:
    signature, names = op.signature, op.arguments.input_names
    if keywords.pop("out", None) is not None:
        raise TypeError(f"{signature.name}: vjp takes no `out`, which could overwrite an input")
    if saver := op.saver():
        with suppress(TypeError, ValueError):  # the op itself then says what is wrong
            results, pullback = with_pullback(saver, inputs, keywords)
            return results[0], pullback
    kept = dict(zip(names, inputs, strict=False), **keywords)
    for name in VARIABLE_KEYWORDS:
        kept.pop(name, None)
    if signature.updates:
        kept |= {name: snapshot(signature.name, name, kept[name]) for name in names if name in kept}
        result = op.function(*inputs, **keywords)
    else:
        result, unread = op.function(*inputs, **keywords), _unread(op, inputs, keywords)
        for name in names:
            if name in kept:
                kept[name] = (
                    kept[name].shape if name in unread else snapshot(signature.name, name, kept[name])
                )
    for name in signature.saved:
        kept[name] = snapshot(signature.name, name, getattr(result, name) if signature.result else result)
    return result, partial(_pull_back, op.gradient().function, kept)


def _pull_back(gradient: Any, arguments: dict[str, Any], dy: Any, *, wrt: Any = None, out: Any = None) -> Any:
    return gradient(dy, **arguments, wrt=wrt, out=out)


def _unread(op: Dispatcher, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Collection[str]:
    """The dense ndarrays for which any of the gradient's generated kernels takes a shape."""
    gradient = op.gradient()
    if (key := _KEYS.key_of((inputs, *keywords, *keywords.values()))) is None:
        return ()
    if (unread := gradient.memos.get(key)) is None:
        changes = gradient.changes
        gradient.remember(gradient.memos, key, unread := _find_unread(op, inputs, keywords), changes)
    return unread


def _find_unread(op: Dispatcher, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> list[str]:
    call, names = inspect.signature(op.function).bind(*inputs, **keywords), op.arguments.input_names
    call.apply_defaults()
    given = [call.arguments[name] for name in names]
    arrays = [x for x in given if hasattr(x, "shape") and not isinstance(x, np.generic)]
    is_dense = all(type(x) is np.ndarray and x.flags.c_contiguous and x.dtype.isnative for x in arrays)
    if not (arrays and is_dense) or op.gradient().has_custom_kernels():
        return []
    outlines = [Outlined(x.shape, x.dtype, x.strides) if type(x) is np.ndarray else x for x in given]
    needs = [name in op.signature.wrt and x is not None for name, x in zip(names, given, strict=True)]
    return Pullback(op, outlines, op.settings([call.arguments[name] for name in op.keywords]), needs).unread
