"""Contractions as a stage. Generated code states the math, and each device's runtime tiles it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ..ir.build import ONE, is_call
from ..ir.cost import is_flag
from ..ir.kinds import Kind
from ..ir.nodes import TRUE, Call, Const, Expr, Index, Read, Reduce, Role, Symbol, Tensor, call, reads, walk
from ..ir.printing import Code, Printer, apply, format_statement
from ..ir.program import Assign, Program, Statement
from .code import Body, Line, Names
from .contraction import Contraction, Operand, find_contractions
from .stage import Stage

_BUILTINS = {"maximum": "max", "minimum": "min"}


def carve(program: Program, body: type[ElementBody]) -> list[Statement | Stage]:
    """The program's statements, with a stage in place of each contraction and its epilogue."""
    found = find_contractions(program, accepts=lambda each: body.accepts(each) and _has_plain_geometry(each))
    steps = _with_copies_early(found)
    return [
        ContractionStage(step, body, program) if isinstance(step, Contraction) else step for step in steps
    ]


def _with_copies_early(steps: Sequence[Statement | Contraction]) -> list[Statement | Contraction]:
    """A copy of a sum that a contraction parts from that sum moves up to it, to share its kernel."""
    ordered: list[Statement | Contraction] = []
    for step in steps:
        place = len(ordered)
        if (
            isinstance(step, Assign)
            and isinstance(source := step.value, Read)
            and not reads(*source.subscripts)
        ):
            makers = (p for p, s in enumerate(ordered) if isinstance(s, Assign) and s.target is source.tensor)
            after = next(makers, place) + 1
            is_parted = any(isinstance(later, Contraction) for later in ordered[after:])
            place = after if is_parted and step.target.role is Role.OUTPUT else place
        ordered.insert(place, step)
    return ordered


def is_plain_arithmetic(*exprs: Expr) -> bool:
    """Whether Python's own arithmetic gives them their meaning, so that a schedule may state them."""

    def is_plain(node: Expr) -> bool:
        if is_call(node, "floordiv", "mod"):
            return isinstance(divisor := node.children[1], Const) and divisor.value != 0
        return not isinstance(node, Call) or is_call(node, "add", "sub", "mul", "neg", "abs", *_BUILTINS)

    return not reads(*exprs) and all(map(is_plain, walk(*exprs)))


def _has_plain_geometry(contraction: Contraction) -> bool:
    subscripts = contraction.left.subscripts + contraction.right.subscripts
    parts = [part for s in subscripts for part in (s.numerator.expr(), s.divisor)]
    return is_plain_arithmetic(*parts) and all(s.numerator.terms or s.divisor is ONE for s in subscripts)


@dataclass(frozen=True)
class Function:
    """A function of single elements, which the runtime calls on many at once."""

    parameters: Sequence[str]
    lines: Sequence[Line]


class ElementBody(Body):
    """Takes each element that it reads, and each index, as a parameter. A device's body prints the rest."""

    @staticmethod
    def accepts(contraction: Contraction) -> bool:
        return True

    @staticmethod
    def hints(contraction: Contraction, program: Program, show: Printer) -> dict[str, str]:
        """Keywords that only this device's runtime takes. A `mask` stands for the term."""
        return {}

    def __init__(self, statements: Sequence[Statement], given: Mapping[Expr, str]) -> None:
        super().__init__(statements)
        self.elements = dict(given)

    def code(self, node: Expr) -> Code:
        if isinstance(node, Index) and node not in self.elements:
            self.elements[node] = self.names.of(node, node.name)
        is_given = node in self.elements and not isinstance(node, Read)
        return Code(self.elements[node]) if is_given else super().code(node)

    def element(self, node: Read) -> Code:
        name = node.tensor.name
        if node not in self.elements:
            self.elements[node] = self.names.new(name) if name in self.elements.values() else name
        return Code(self.elements[node])

    def returning(self, value: Expr) -> list[Line]:
        self.share_among(value)
        self.emit(f"return {self(value)}")
        return self.lines


class NotationPrinter(Printer):
    """Prints the notation of `runtime.contraction`."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        self.names = Names(statements)

    def name(self, node: Symbol | Index) -> Code:
        return Code(self.names.of(node, node.name) if isinstance(node, Index) else node.name)

    def read(self, node: Read) -> Code:
        return self._element(node.tensor.name, node.tensor.dims, node.subscripts)

    def function(self, node: Call, args: list[Code]) -> Code:
        return (
            apply(_BUILTINS[node.function], *args)
            if node.function in _BUILTINS
            else super().function(node, args)
        )

    def operand(self, operand: Operand) -> str:
        positions = [
            s.numerator.expr() if s.divisor is ONE else call("exact_div", s.numerator.expr(), s.divisor)
            for s in operand.subscripts
        ]
        return self._element(operand.tensor_text, operand.read.tensor.dims, positions).text

    def _element(self, tensor: str, dims: Sequence[Expr], positions: Sequence[Expr]) -> Code:
        array = apply("contraction.Array", tensor, *map(self, dims))
        return Code(f"{array.text}[{', '.join(map(self, positions)) or '()'}]")


@dataclass(frozen=True)
class Notation:
    """What states the contraction to the runtime."""

    indices: Mapping[str, str]  # with their extents
    result: str
    operands: Sequence[str]
    depth: Sequence[str]
    arguments: Sequence[str]  # of the epilogue
    bias: str
    hints: Mapping[str, str]


@dataclass(frozen=True)
class ContractionStage:
    contraction: Contraction
    body: type[ElementBody]
    program: Program  # whose names its indices must not take
    template = "kernels/contraction.py.j2"

    @property
    def statements(self) -> tuple[Assign, ...]:
        return self.contraction.statements

    @property
    def stored(self) -> tuple[Tensor, ...]:
        return (self.contraction.result.target,)

    def allows_in_place(self, written: Tensor, read: Tensor) -> bool:
        return False

    def describe(self) -> str:
        found = self.contraction
        groups = {"batch": found.batch, "rows": found.rows, "columns": found.columns, "depth": found.depth}
        listed = "; ".join(
            f"{name} {', '.join(i.name for i in group)}" for name, group in groups.items() if group
        )
        epilogue = f", with the epilogue {found.result.target.name}" if found.epilogue else ""
        return f"{found.reduction.target.name}: contraction in register tiles ({listed}){epilogue}"

    @property
    def math(self) -> str:
        """The reduction as a spec would write it, where the guards go without saying."""
        found = self.contraction
        return format_statement(
            replace(found.reduction, value=Reduce(found.op, found.depth, found.term, TRUE))
        )

    @cached_property
    def term(self) -> Function | None:
        found = self.contraction
        if found.is_sum_of_products or "mask" in self.notation.hints:
            return None
        body = self.body(self.statements, {})
        body.elements = {found.left.value: body.names.new("left"), found.right.value: body.names.new("right")}
        lines = body.returning(found.term)
        return Function([*body.elements.values(), "REAL"], lines)

    @property
    def epilogue(self) -> Function | None:
        if not (body := self._epilogue_body):
            return None
        return Function(
            [*body.elements.values(), *(s.name for s in body.symbols), *body.constants], body.lines
        )

    @cached_property
    def notation(self) -> Notation:
        found, show = self.contraction, NotationPrinter(self.program.statements)
        result = show(Read(found.result.target, found.result.indices))
        operands = [show.operand(operand) for operand in (found.left, found.right)]
        indices = {show(index): show(index.extent) for index in found.reduction.indices + found.depth}
        arguments, bias = [], ""
        if self._bias:
            read, flag = self._bias
            bias = show(read) + ("" if flag is TRUE else f" if {show(flag)} else None")
        if body := self._epilogue_body:
            arguments = [*map(show, [*body.elements, *body.symbols][1:]), *body.constants.values()]
        hints = self.body.hints(found, self.program, show)
        return Notation(indices, result, operands, list(map(show, found.depth)), arguments, bias, hints)

    @cached_property
    def _bias(self) -> tuple[Read, Expr] | None:
        """If the epilogue only adds an element of a tensor to the total: that element, and when."""
        value, total = self.contraction.result.value, self.contraction.total
        if not is_call(value, "add") or total not in value.children:
            return None
        match value.children[value.children[0] is total]:
            case Read() as read if read is not total and read.kind is Kind.FLOAT:
                return read, TRUE
            case Call("where", (flag, Read() as read, Const(0))) if is_flag(flag) and read is not total:
                return (read, flag) if read.kind is Kind.FLOAT else None
        return None

    @cached_property
    def _epilogue_body(self) -> ElementBody | None:
        found = self.contraction
        if found.result.value is found.total or self._bias:
            return None
        body = self.body(self.statements, {found.total: found.total.tensor.name})
        body.returning(found.result.value)
        return body
