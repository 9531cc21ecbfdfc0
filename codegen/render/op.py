"""Renders the module that holds an op's public function."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..ir.build import conjuncts
from ..ir.printing import Binding
from ..passes import GradientOp
from ..runtime.shapes.signature import VARIABLE_KEYWORDS
from ..spec.model import Op, Require
from .environment import render
from .op_facts import largest_index_terms
from .op_interface import documentation, keywords, parameters, result_class, result_names
from .op_programs import LoweredInstance
from .op_shapes import Python, is_about_floats, real_symbols, requirement, shape_lines
from .op_signature import signature_fields
from .op_text import docstring, literal, stacked, tuple_of


@dataclass(frozen=True)
class _LockedCall:
    """The quick path of a call on a `Variable`: the same call on its array, under its lock."""

    guards: list[str]
    arguments: list[str]


def render_op(op: Op, lowered: Sequence[LoweredInstance]) -> str:
    taken = {op.name, *_local_names(op)}

    def builtin(name: str) -> str:
        return f"_builtins.{name}" if name in taken else name

    show = Python(builtin)
    functions: dict[tuple[str, ...], str] = {}
    bodies = [
        tuple(shape_lines(op, i.instance, largest_index_terms(i.instance, i.programs.values()), show))
        for i in lowered
    ]
    for instance, body in zip(lowered, bodies, strict=True):
        suffix = instance.schedule.removeprefix("schedule") if len(set(bodies)) > 1 else ""
        functions.setdefault(body, f"_shapes{suffix}")
    fields = signature_fields(op, lowered, [functions[body] for body in bodies], show)

    about_floats = [s for s in op.instances[0].steps if isinstance(s, Require) and is_about_floats(s, op)]
    attribute_of = {symbols[0].name: name for name, symbols in op.instances[0].attributes.items()}
    guards = []
    if about_floats:
        by_keyword = Python(builtin, lambda symbol: f"s[{literal(attribute_of[symbol])}]")
        functions[tuple(requirement(step, by_keyword) for step in about_floats)] = "_require_reals"
        fields.append("require_reals=_require_reals")
        tests = conjuncts(*(step.condition for step in about_floats))
        guards += [Python(builtin, attribute_of.__getitem__).code(t).within(Binding.NOT) for t in tests]

    inputs, outputs = [a.name for a in op.inputs], [a.name for a in op.outputs]
    is_gradient = isinstance(op, GradientOp)
    source = render(
        "op.py.j2",
        op=op,
        docstring=docstring(documentation(op), 1),
        result_class=result_class(op),
        results=result_names(op),
        # What a gradient returns depends on `wrt`.
        returns="_rt.Array" if is_gradient else result_class(op) or "_rt.Array",
        functions=functions,
        signature=stacked(fields, "_rt.Signature(", ")", 1),
        parameters=parameters(op, True, builtin),
        stacked=stacked,
        key=_key(op, builtin),
        guards=guards,
        locked=_locked_call(op, builtin),
        outputs=outputs,
        arguments=[*inputs, *outputs, *(u.name for u in op.instances[0].updates), *real_symbols(op)],
        general=["_key", tuple_of(inputs), tuple_of(k.name for k in keywords(op)), *["out"] * bool(outputs)],
    )
    imports = [name for name in ("builtins", "math") if re.search(rf"(?<![\w.])_{name}\.", source)]
    header = render("op_header.py.j2", op=op, imports=imports, has_result=bool(result_class(op)))
    return header + source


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
