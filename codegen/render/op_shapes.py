"""Prints the instances' shape steps as Python functions of `s`, their `Sizes`."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from ..ir.build import conjuncts
from ..ir.kinds import Kind
from ..ir.nodes import Call, Const, Expr, Index, Symbol, walk
from ..ir.printing import Code, Printer, apply, infix
from ..passes import GradientOp
from ..schedule.python import PythonPrinter
from ..spec.model import Choose, Default, Define, Instance, Op, Pads, Require, ShapeStep
from .environment import bracketed
from .lines import INDENT
from .op_facts import step_exprs
from .op_overflow import largest_index_terms
from .op_programs import SCHEDULE, LoweredInstance
from .op_text import literal

# What cannot raise in Python, whatever floats it is given.
_HARMLESS = ("add", "sub", "mul", "neg", "lt", "le", "gt", "ge", "eq", "ne", "and", "or", "not")


class Python(PythonPrinter):
    """`spell` prints a symbol's name, and `builtin` one of Python's own that a spec's name may hide."""

    def __init__(self, builtin: Callable[[str], str], spell: Callable[[str], str] = "s.{}".format) -> None:
        self._builtin, self._spell = builtin, spell

    def number(self, magnitude: float) -> Code:
        return Code(literal(magnitude))

    def name(self, node: Symbol | Index) -> Code:
        return Code(self._spell(node.name))

    def function(self, node: Call, args: list[Code]) -> Code:
        match node.function:
            case "maximum" | "minimum" | "abs":
                return apply(self._builtin(node.function[:3]), *args)
            case "to_float":
                return apply(self._builtin("float"), *args)
            case "rsqrt":
                return infix(Code("1"), "/", apply("_math.sqrt", *args))
            case name if hasattr(math, name):
                return apply(f"_math.{name}", *args)
        return super().function(node, args)


def is_about_floats(step: ShapeStep, op: Op) -> bool:
    """Whether the step only tests floats that the caller gives. Then calls test them, not plans."""
    if not isinstance(step, Require):
        return False
    floats = {a.name for a in op.attributes if a.type == "float" and (a.required or a.default is not None)}
    symbols = [op.instances[0].attributes[name][0] for name in floats]
    nodes = list(walk(step.condition))
    return any(node in symbols for node in nodes) and all(
        node in symbols or isinstance(node, Const) or (isinstance(node, Call) and node.function in _HARMLESS)
        for node in nodes
    )


def real_symbols(op: Op) -> dict[str, str]:
    """The float attributes that no plan depends on, and their symbols."""
    steps = [step for instance in op.instances for step in instance.steps if not is_about_floats(step, op)]
    used = set(walk(*(expr for step in steps for expr in step_exprs(step))))
    return {
        name: symbols[0].name
        for name, symbols in op.instances[0].attributes.items()
        if symbols[0].kind is Kind.FLOAT and symbols[0] not in used
    }


def requirement(step: Require, show: Printer) -> str:
    """Its conditions are all evaluated, so they stay one where an earlier one may protect a later."""
    parts = conjuncts(step.condition)
    divides = any(
        isinstance(n, Call) and n.function in ("div", "floordiv", "mod", "pow") for n in walk(*parts[1:])
    )
    tests = map(show, [step.condition] if divides or not parts else parts)
    return bracketed([*tests, f"otherwise={literal(step.message)}"], "_rt.require(", ")", depth=1)


class ShapeFunctions:
    """The functions of `Sizes` in a module. Instances share them, and a gradient's call its op's."""

    def __init__(self, show: Printer) -> None:
        self.names: dict[tuple[str, ...], str] = {}  # by body
        self._show = show
        self._forward: dict[object, tuple[list[str], list[str], str]] = {}

    def add(self, wish: str, body: Sequence[str]) -> str:
        """The name of the function with this body. There is none for an empty one."""
        return self.names.setdefault(tuple(body), wish) if body else ""

    def of_instances(self, op: Op, lowered: Sequence[LoweredInstance]) -> list[str]:
        prefix = "_grad_shapes" if isinstance(op, GradientOp) else "_shapes"
        parts = [
            (_step_lines(op, i.instance, self._show), largest_index_terms(i.instance, i.programs.values()))
            for i in lowered
        ]
        are_alike = all(part == parts[0] for part in parts)
        names = []
        for each, (lines, terms) in zip(lowered, parts, strict=True):
            wish = prefix + ("" if are_alike else each.schedule.partition(SCHEDULE)[2])
            key = each.instance.rank, each.instance.layout, *each.instance.kinds.values()
            known, checked, name = self._forward.get(key, ([], [], ""))
            if name and lines[: len(known)] == known:
                rest = lines[len(known) :] + _int64_lines([term for term in terms if term not in checked])
                name = self.add(wish, [f"{name}(s)", *rest]) if rest else name
            else:
                name = self.add(wish, lines + _int64_lines(terms))
            self._forward.setdefault(key, (lines, terms, name))
            names.append(name)
        return names


def _int64_lines(terms: Sequence[str]) -> list[str]:
    return [bracketed(["s", *map(literal, terms)], "_rt.require_int64(", ")", depth=1)] if terms else []


def _step_lines(op: Op, instance: Instance, show: Printer) -> list[str]:
    lines = list(_attribute_lines(op, instance, show))
    owners = {symbol: name for name, symbols in instance.attributes.items() for symbol in symbols}
    steps = [step for step in instance.steps if not is_about_floats(step, op)]
    axes = 1 + max((step.axis for step in steps if isinstance(step, Pads)), default=0)
    for owner, run in groupby(steps, lambda step: owners[step.symbol] if isinstance(step, Default) else ""):
        if owner:
            lines.append(f"if s[{literal(owner)}] is None:")
        lines += [INDENT * bool(owner) + line for step in run if (line := _step_line(step, axes, show))]
    return lines


def _attribute_lines(op: Op, instance: Instance, show: Printer) -> Iterator[str]:
    reals = real_symbols(op)
    for attribute in op.attributes:
        symbols, name = instance.attributes.get(attribute.name), literal(attribute.name)
        if not symbols or attribute.name in reals:
            continue
        targets = ", ".join(map(show, symbols))
        line = f"{targets} = s[{name}]"
        if attribute.type == "ints":
            targets = targets if len(symbols) > 1 else f"({targets},)"
            line = f"{targets} = _rt.per_axis(s, {name}, {len(symbols)})"
        is_computed = not attribute.required and attribute.default is None
        yield from [f"if s[{name}] is not None:", INDENT + line] if is_computed else [line]


def _step_line(step: ShapeStep, padded_axes: int, show: Printer) -> str:
    match step:
        case Define(symbol, value) | Default(symbol, value):
            return f"{show(symbol)} = {show(value)}" if value is not symbol else ""
        case Require():
            return requirement(step, show)
        case Choose(symbol, attribute, choice):
            return f"{show(symbol)} = s[{literal(attribute)}] == {literal(choice)}"
    assert isinstance(step, Pads)
    padding = literal(step.fixed)
    if step.attribute is not None:
        padding = f"_rt.per_axis(s, {literal(step.attribute)}, {padded_axes})[{step.axis}]"
    geometry: tuple[Expr, ...] = step_exprs(step)
    return bracketed(
        [padding, *map(show, geometry)], f"{show(step.low)}, {show(step.high)} = _rt.pads(", ")", 1
    )
