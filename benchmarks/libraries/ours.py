"""Opsmith's public calls."""

import importlib
import inspect
import sys
from collections.abc import Callable
from functools import cache, partial
from types import ModuleType
from typing import Any

from opsmith import ops

from .. import gallery
from ..case import Case
from . import Call


def keywords(case: Case) -> dict[str, Any]:
    if case.layout != "NHWC":
        return case.attrs
    return case.attrs | ({"axis": -1} if case.op.startswith("batch_norm") else {"layout": "NHWC"})


@cache
def _gallery() -> ModuleType:
    sys.path.append(str(gallery.PACKAGE.parent))
    return importlib.import_module(gallery.PACKAGE.name)


def operation(case: Case, suffix: str = "") -> Any:
    saves_winners = case.gradient and case.op.startswith("max_pool") and not case.without_argmax
    name = case.op.removesuffix("_with_argmax") + "_with_argmax" if saves_winners else case.op
    return getattr(_gallery() if case.is_gallery else ops, name + suffix)


def as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(item for item in result if item is not None) if isinstance(result, tuple) else (result,)


def _forward(case: Case) -> Callable[..., Any]:
    op, inputs = operation(case), case.inputs()
    if case.called != "prepared":
        return partial(op, *inputs.values(), **keywords(case))
    prepared = op.prepare(**{key: inputs.pop(key) for key in case.constants}, **keywords(case))
    return partial(prepared, *inputs.values())


def _backward(case: Case) -> Callable[..., Any]:
    inputs, wrt = case.inputs().values(), {"wrt": case.only} if case.only else {}
    result, pullback = operation(case).vjp(*inputs, **keywords(case))
    if case.called == "vjp":
        return partial(pullback, case.cotangent(), **wrt)
    gradient = operation(case, "_grad")
    outputs = result._asdict() if isinstance(result, tuple) else {"y": result}
    saved = {key: value for key, value in outputs.items() if key in inspect.signature(gradient).parameters}
    if case.called == "prepared":
        return partial(gradient.prepare(**keywords(case), **wrt), case.cotangent(), *inputs, **saved)
    return partial(gradient, case.cotangent(), *inputs, **keywords(case), **saved, **wrt)


def load(case: Case) -> Call:
    run = _backward(case) if case.gradient else _forward(case)
    if case.called == "out":
        run = partial(run, out=run())
    return Call(run, lambda result: as_tuple(result)[: None if case.gradient else 1])
