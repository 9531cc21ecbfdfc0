"""Renders the module that holds an op's public function, and its gradient's."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..ir.build import conjuncts
from ..ir.printing import Binding
from ..passes import GradientOp
from ..runtime.shapes.signature import VARIABLE_KEYWORDS
from ..spec.model import Op, Require
from .environment import render
from .op_interface import documentation, keywords, parameters, result_class, result_names
from .op_programs import LoweredInstance
from .op_shapes import Python, ShapeFunctions, is_about_floats, real_symbols, requirement
from .op_signature import declaration
from .op_text import docstring, literal, stacked, tuple_of


@dataclass(frozen=True)
class _LockedCall:
    """The quick path of a call on a `Variable`: the same call on its array, under its lock."""

    guards: list[str]
    arguments: list[str]


def render_functions(functions: Sequence[Op], lowered: Sequence[Sequence[LoweredInstance]]) -> str:
    """`functions` are an op and, if it has one, its gradient."""
    taken = {name for op in functions for name in (op.name, *_local_names(op))}

    def builtin(name: str) -> str:
        return f"_builtins.{name}" if name in taken else name

    shapes = ShapeFunctions(Python(builtin))
    texts = [_function(*pair, shapes, builtin) for pair in zip(functions, lowered, strict=True)]
    code = "\n".join([*texts, *(line for body in shapes.names for line in body)])
    return render(
        "op_module.py.j2",
        functions=functions,
        imports=[name for name in ("builtins", "math") if re.search(rf"(?<![\w.])_{name}\.", code)],
        results={result_class(op): result_names(op) for op in functions if result_class(op)},
        shapes=shapes.names,
        texts=texts,
    )


def _function(
    op: Op, lowered: Sequence[LoweredInstance], shapes: ShapeFunctions, builtin: Callable[[str], str]
) -> str:
    is_gradient = isinstance(op, GradientOp)
    prefix = "_grad" * is_gradient
    fields = declaration(op, lowered, shapes.of_instances(op, lowered), Python(builtin))

    about_floats = [s for s in op.instances[0].steps if isinstance(s, Require) and is_about_floats(s, op)]
    attribute_of = {symbols[0].name: name for name, symbols in op.instances[0].attributes.items()}
    guards = []
    if about_floats:
        by_keyword = Python(builtin, lambda symbol: f"s[{literal(attribute_of[symbol])}]")
        body = [requirement(step, by_keyword) for step in about_floats]
        fields.append(f"require_reals={shapes.add(f'{prefix}_require_reals', body)}")
        tests = conjuncts(*(step.condition for step in about_floats))
        guards += [Python(builtin, attribute_of.__getitem__).code(t).within(Binding.NOT) for t in tests]

    inputs, outputs = [a.name for a in op.inputs], [a.name for a in op.outputs]
    return render(
        "op.py.j2",
        op=op,
        dispatcher=f"{prefix}_op",
        shortcuts=f"{prefix}_shortcuts",
        declaration=stacked(["_registry", *fields], f"_rt.define{'_gradient' * is_gradient}(", ")", 0),
        docstring=docstring(documentation(op), 1),
        result_class=result_class(op),
        results=result_names(op),
        # What a gradient returns depends on `wrt`.
        returns="_rt.Array" if is_gradient else result_class(op) or "_rt.Array",
        parameters=parameters(op, True, builtin),
        stacked=stacked,
        key=_key(op, builtin),
        guards=guards,
        locked=_locked_call(op, builtin),
        outputs=outputs,
        arguments=[*inputs, *outputs, *(u.name for u in op.instances[0].updates), *real_symbols(op)],
        general=["_key", tuple_of(inputs), tuple_of(k.name for k in keywords(op)), *["out"] * bool(outputs)],
    )


def _local_names(op: Op) -> list[str]:
    return [argument.name for argument in (*op.inputs, *op.outputs)] + [a.name for a in op.attributes]


def _locked_call(op: Op, builtin: Callable[[str], str]) -> _LockedCall | None:
    if len(op.updates) != 1 or op.name in _local_names(op):
        return None
    (updated,), names = op.updates, [keyword.name for keyword in keywords(op)]
    guards = [f"{builtin('type')}({updated}) is _rt.Variable", f"{updated}.value is not None"]
    guards.append(" is ".join([*(name for name in names if name in VARIABLE_KEYWORDS), "True"]))
    guards.append("not _is_compiling()")
    arguments = [f"{a.name}.value" if a.name == updated else a.name for a in op.inputs]
    passed = [*(name for name in names if name not in VARIABLE_KEYWORDS), *["out"] * bool(op.outputs)]
    return _LockedCall(guards, arguments + [f"{name}={name}" for name in passed])


def _key(op: Op, builtin: Callable[[str], str]) -> list[str]:
    """The arguments of `key_of`. It ignores the values of floats, so those that plans use are spelt out."""
    names, reals = [keyword.name for keyword in keywords(op)], real_symbols(op)
    spelt = [
        f"{builtin('repr')}({a.name})" for a in op.attributes if a.type == "float" and a.name not in reals
    ]
    return [*(argument.name for argument in op.inputs), *names, *spelt, *["out"] * bool(op.outputs)]
