"""Renders the module that holds an op's public function, and its gradient's."""

import re
from collections.abc import Callable, Sequence

from ..passes import GradientOp
from ..spec.model import Op, Require
from .environment import render
from .op_interface import documentation, keywords, parameters, result_class
from .op_programs import LoweredInstance
from .op_shapes import Python, ShapeFunctions, is_about_floats, requirement
from .op_signature import declaration
from .op_text import docstring, literal, stacked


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
        results={result_class(op): op.results for op in functions if result_class(op)},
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
    if about_floats:
        by_keyword = Python(builtin, lambda symbol: f"s[{literal(attribute_of[symbol])}]")
        body = [requirement(step, by_keyword) for step in about_floats]
        fields.append(f"require_reals={shapes.add(f'{prefix}_require_reals', body)}")

    return render(
        "op.py.j2",
        op=op,
        dispatcher=f"{prefix}_op",
        declaration=stacked(["_registry", *fields], f"_rt.define{'_gradient' * is_gradient}(", ")", 0),
        docstring=docstring(documentation(op), 1),
        result_class=result_class(op),
        # What a gradient returns depends on `wrt`.
        returns="_rt.Array" if is_gradient else result_class(op) or "_rt.Array",
        parameters=parameters(op, True, builtin),
        stacked=stacked,
        arguments=[
            *(a.name for a in op.inputs),
            *(k.name for k in keywords(op)),
            "out" if op.outputs else "None",
        ],
    )


def _local_names(op: Op) -> list[str]:
    return [argument.name for argument in (*op.inputs, *op.outputs)] + [a.name for a in op.attributes]
