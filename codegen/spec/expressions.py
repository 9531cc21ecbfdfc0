"""From Python's expression syntax to the IR: the part that shapes, defaults and math share."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ..errors import SpecError, already_reported, listed, suggest
from ..ir.build import all_of, any_of, product
from ..ir.functions import FUNCTIONS
from ..ir.kinds import Kind
from ..ir.nodes import Const, Expr
from ..ir.work import spend
from .casts import Mismatch, apply, as_condition, cast, common_kind
from .literals import NAMED_PADDINGS
from .model import Attribute
from .scope import Scope, Value
from .syntax import Snippet
from .views import factors_of

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.USub: "neg",
    ast.Not: "not",
    ast.And: "and",
    ast.Or: "or",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
}
_OPERATOR_HINTS: dict[type[ast.AST], str] = {
    ast.BitXor: "a power is written `**`",
    ast.BitAnd: "write `and`",
    ast.BitOr: "write `or`",
    ast.Invert: "write `not`",
    ast.MatMult: "write the product out: `sum(a[m, k] * b[k, n])`",
}
PUBLIC_FUNCTIONS = {name: name for name, function in FUNCTIONS.items() if function.public} | {
    "int": "to_index"
}


def on_axes(value: Value) -> tuple[Expr, ...]:
    return value if isinstance(value, tuple) else (value,)


def spread(value: Value, count: int) -> tuple[Expr, ...]:
    """One value for each of `count` axes."""
    if isinstance(value, tuple) and len(value) != count:
        raise Mismatch(f"expected one value, or one for each of {count} axes, not {len(value)}")
    return value if isinstance(value, tuple) else (value,) * count


def on_all_axes(condition: Value) -> Expr:
    return all_of(map(as_condition, on_axes(condition)))


def combine(function: str, *operands: Value) -> Value:
    """Applies a function, to each axis if any operand has one value per axis."""
    rank = next((len(operand) for operand in operands if isinstance(operand, tuple)), None)
    columns = [spread(operand, 1 if rank is None else rank) for operand in operands]
    results = tuple(apply(function, *row) for row in zip(*columns, strict=True))
    return results[0] if rank is None else results


class Expressions:
    """Reads expressions over attributes, dimensions and shape values."""

    def __init__(self, scope: Scope, snippet: Snippet) -> None:
        self.scope, self.snippet = scope, snippet

    @contextmanager
    def at(self, node: ast.expr | ast.stmt | ast.keyword) -> Iterator[None]:
        try:
            yield
        except Mismatch as mismatch:
            raise self.snippet.error(node, mismatch.message, mismatch.hint) from None

    def value(self, node: ast.expr) -> Value:
        spend(10)
        with self.at(node):
            match node:
                case ast.Constant():
                    return _number(node)
                case ast.Name():
                    return self.name(node)
                case ast.UnaryOp(ast.UAdd(), operand):
                    return self.value(operand)
                case ast.UnaryOp(operator, operand):
                    return combine(self.operator(operator), self.value(operand))
                case ast.BinOp(left, operator, right):
                    return self.arithmetic(self.operator(operator), self.value(left), self.value(right))
                case ast.BoolOp(operator, operands):
                    return combine(self.operator(operator), *map(self.value, operands))
                case ast.Compare():
                    return self.comparison(node)
                case ast.IfExp(condition, chosen, other):
                    return self.select(condition, chosen, other)
                case ast.Call(ast.Name(function)):
                    return self.call(function, node)
                case ast.Call(ast.Attribute(attr=function)):
                    raise Mismatch("a function is called by its bare name", f"write `{function}(...)`")
                case ast.Subscript():
                    return self.element(node)
            raise Mismatch(f"`{self.snippet.quote(node)}` is not part of the spec language")

    def scalar(self, node: ast.expr) -> Expr:
        """One value. A condition on a group holds if it holds on all of its axes."""
        value = self.value(node)
        if not isinstance(value, tuple):
            return value
        if value[0].kind == Kind.BOOL:
            return on_all_axes(value)
        if self.scope.spec.ranks != (1,):
            hint = "`size(...)` multiplies the values of all axes"
            raise self.snippet.error(node, f"`{self.snippet.quote(node)}` has one value per axis", hint)
        return value[0]

    def condition(self, node: ast.expr) -> Expr:
        with self.at(node):
            return on_all_axes(self.value(node))

    def operator(self, operator: ast.AST) -> str:
        if type(operator) not in _OPERATORS:
            raise Mismatch(
                "this operator is not part of the spec language", _OPERATOR_HINTS.get(type(operator), "")
            )
        return _OPERATORS[type(operator)]

    def arithmetic(self, function: str, left: Value, right: Value) -> Value:
        return combine(function, left, right)

    def select(self, condition: ast.expr, chosen: ast.expr, other: ast.expr) -> Value:
        operands = self.value(condition), self.value(chosen), self.value(other)
        with self.at(condition):
            return combine("where", *operands)

    def name(self, node: ast.Name) -> Value:
        scope, name = self.scope, node.id
        if name in scope.broken:
            raise already_reported()
        if name in scope.defaults:
            scope.values[name] = scope.defaults.pop(name)()
        if name in scope.values:
            return scope.values[name]
        if scope.is_dimension(name):
            self.check_known(name)
            if scope.is_bare_group(name):
                raise Mismatch(f"the group `{name}` has no one size", f"`size({name})` counts its elements")
            sizes = tuple(product(axis.factors) for axis in scope.axes_of(name))
            return sizes if scope.is_group(name) else sizes[0]
        if name in ("inf", "pi"):
            return Const(getattr(math, name))
        raise self.misused(name)

    def misused(self, name: str) -> Mismatch:
        scope = self.scope
        if name in scope.settings:
            attribute = scope.spec.attributes[name].attribute
            hints = {
                "choice": f'test it: `{name} == "{(attribute.choices or [""])[0]}"`',
                "padding": f"resolve it under `shapes`: `low, high = pads({name}, ...)`",
            }
            return Mismatch(f"the {attribute.type} `{name}` is not a number", hints.get(attribute.type, ""))
        if name in scope.spec.attributes:
            return Mismatch(f"the default of `{name}` depends on itself")
        if name in scope.spec.inputs or name in scope.spec.outputs or scope.indexed_dimension(name):
            return Mismatch(
                f"`{name}` has no value before the kernel runs", "use dimensions and attributes here"
            )
        return self.unknown(name)

    def unknown(self, name: str) -> Mismatch:
        return Mismatch(f"unknown name `{name}`", suggest(name, [*self.scope.bare_names(), "True", "False"]))

    def check_known(self, dimension: str) -> None:
        scope = self.scope
        if dimension not in scope.extents:
            scope.resolve()
        if dimension not in scope.extents or not scope.draft.unknown.isdisjoint(
            factors_of(scope.axes_of(dimension))
        ):
            raise Mismatch(f"`{dimension}` has no size yet", "no required input fixes it, so define it first")

    def element(self, node: ast.Subscript) -> Value:
        raise Mismatch("only `math` can use subscripts", "use dimensions and attributes here")

    def comparison(self, node: ast.Compare) -> Value:
        operands = [node.left, *node.comparators]
        if (test := self._setting_test(operands, node.ops)) is not None:
            return test
        values = [self.value(operand) for operand in operands]
        links = zip(map(self.operator, node.ops), values, values[1:], strict=False)
        return combine("and", *(combine(*link) for link in links))

    def _setting_test(self, operands: list[ast.expr], operators: list[ast.cmpop]) -> Expr | None:
        """`activation == "relu"` or `activation in ("relu", "elu")`, and their opposites."""
        match operands, operators:
            case [ast.Name(name), literal] | [literal, ast.Name(name)], [ast.Eq() | ast.NotEq()]:
                literals: list[ast.expr] = [literal]
            case [ast.Name(name), ast.Tuple(literals) | ast.List(literals)], [ast.In() | ast.NotIn()]:
                pass
            case _:
                return None
        if name not in self.scope.settings or self.scope.spec.attributes[name].dimension:
            return None
        test = any_of(self._is_choice(name, literal) for literal in literals)
        return apply("not", test) if isinstance(operators[0], ast.NotEq | ast.NotIn) else test

    def _is_choice(self, name: str, literal: ast.expr) -> Expr:
        choice = self.choice(literal, self.scope.spec.attributes[name].attribute.choices or NAMED_PADDINGS)
        setting = self.scope.settings[name]
        if isinstance(setting, Attribute) and choice in (setting.choices or NAMED_PADDINGS):
            return self.scope.draft.flag(setting.name, choice)
        return Const(setting == choice)

    def choice(self, node: ast.expr, choices: tuple[str, ...]) -> str:
        match node:
            case ast.Constant(str(choice)) if choice in choices:
                return choice
            case ast.Constant(str(choice)):
                raise self.snippet.error(node, f"unknown choice `{choice}`", suggest(choice, choices))
        raise self.snippet.error(
            node, "expected a choice in quotes", listed((f'"{c}"' for c in choices), "or")
        )

    def call(self, function: str, node: ast.Call) -> Value:
        if function == "size":
            return self._size(self.arguments(function, node, 1)[0])
        if function == "where":
            return self.select(*self.arguments(function, node, 3))
        if function == "pads":
            raise Mismatch(
                "`pads` is a statement of its own, under `shapes`", "write `low, high = pads(...)`"
            )
        if function not in PUBLIC_FUNCTIONS or function == "fill":
            raise self.unknown_function(function, node)
        internal = PUBLIC_FUNCTIONS[function]
        return combine(internal, *map(self.value, self.arguments(function, node, FUNCTIONS[internal].arity)))

    def unknown_function(self, function: str, node: ast.Call, others: Iterable[str] = ()) -> SpecError:
        known = [*PUBLIC_FUNCTIONS, "size", *others]
        hint = _FUNCTION_HINTS.get(function) or suggest(function, known)
        if function in self.scope.views:
            hint = f"a tensor is read as `{function}[...]`"
        return self.snippet.error(node, f"unknown function `{self.snippet.quote(node.func)}`", hint)

    def arguments(self, function: str, node: ast.Call, count: int) -> list[ast.expr]:
        if node.keywords:
            raise self.snippet.error(node.keywords[0], f"`{function}` takes no keywords")
        if len(node.args) != count:
            raise Mismatch(f"`{function}` takes {count} argument{'s' * (count > 1)}, not {len(node.args)}")
        return node.args

    def _size(self, node: ast.expr) -> Expr:
        if (
            isinstance(node, ast.Name)
            and self.scope.is_dimension(node.id)
            and node.id not in self.scope.broken
        ):
            self.check_known(node.id)
            return product(factors_of(self.scope.axes_of(node.id)))
        parts = on_axes(self.value(node))
        return product(cast(part, common_kind(parts)) for part in parts)


_FUNCTION_HINTS = {
    "max": "the greater of two values is `maximum(a, b)`",
    "min": "the lesser of two values is `minimum(a, b)`",
    "pow": "a power is written `**`",
    "ceil": "write `-floor(-x)`, or `(a + b - 1) // b` for integers",
    "round": "write `floor(x + 0.5)`",
    "float": "integers become floats where they meet one, and `/` is true division",
    "len": "a dimension's name is its size",
    "isnan": "write `x != x`",
    **dict.fromkeys(("clip", "clamp"), "write `minimum(maximum(x, low), high)`"),
}


def _number(node: ast.Constant) -> Const:
    match node.value:
        case int(number) if abs(number) >= 2**63:
            raise Mismatch("this integer does not fit in 64 bits", "write it as a float")
        case int(number) | float(number):
            return Const(number)
        case str():
            raise Mismatch("text can only be compared with a choice attribute")
    raise Mismatch("expected a real number")
