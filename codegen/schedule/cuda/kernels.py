"""Writes the three forms of nest kernel: a sweep, whole rows in registers, and a scatter."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...ir.build import product, row_major
from ...ir.logic import implies
from ...ir.nodes import TRUE, Expr, Index, Read, Reduce, Role, call, walk
from ...ir.printing import Binding
from ...ir.program import Assign, Scatter, Statement
from ..access import geometry_symbols, reads_of, reduced, reduction_of, written
from ..axes import merge_axes
from ..code import Line, Names
from ..fusion import Group
from ..stage import Context, flags_text, when_of
from .body import TileBody
from .loops import loops_of
from .reach import reach_of
from .sweeps import after_loop

_NAME = re.compile(r"\w+")


@dataclass(frozen=True)
class Kernel:
    parameters: list[str]
    lines: list[Line]
    method: str  # of the plan, which launches it
    loops: list[str]
    keywords: list[str]  # of that method


class _Writer:
    def __init__(self, statements: Sequence[Statement], context: Context) -> None:
        self.context = context
        self.statements = merge_axes(Group(loops_of(statements).kept, list(statements))).statements
        self.math = dict(zip(self.statements, statements, strict=True))
        self.reductions = [statement for statement in self.statements if reduced(statement)]
        self.loops = loops_of(self.statements)
        self.body = body = TileBody(self.statements)
        self.team, self.owns, self.live = map(body.names.new, ("team", "owns", "live"))
        self.values: dict[Statement, str] = {}
        body.share_among(*(expr for s in self.statements for expr in _printed(s)))
        self.unpack(self.loops.kept, self.owns, "outputs()")

    def unpack(self, indices: Sequence[Index], mask: str, method: str) -> None:
        names = _tuple(map(self.body, indices)) if indices else "_"
        self.body.emit(f"{names}, {mask} = {self.team}.{method}")

    def comment(self, statement: Statement) -> None:
        self.body.comment(self.math[statement])

    def name(self, statement: Statement) -> str:
        """Of the variable that holds the statement's element."""
        target = statement.target
        is_also_a_tensor = self.context.is_needed_outside(target, self.statements)
        return self.body.names.of(statement, f"{target.name}_value") if is_also_a_tensor else target.name

    def keep(self, statement: Statement, name: str) -> None:
        self.values[statement] = name
        self.body.define(written(statement), name)

    def assign(self, statement: Statement, text: str) -> None:
        if not text.isidentifier():
            self.body.emit(f"{self.name(statement)} = {text}")
        self.keep(statement, text if text.isidentifier() else self.name(statement))

    def map(self, statement: Statement) -> None:
        self.comment(statement)
        self.assign(statement, self.body.typed(statement.value))
        self.body.define(statement.value, self.values[statement])

    def guard(self, mask: str, *conditions: Expr) -> str:
        codes = (self.body.code(condition) for condition in conditions if condition is not TRUE)
        return " & ".join([mask, *(code.within(Binding.BIT_AND) for code in codes)])

    def terms(self, statement: Statement, reduction: Reduce, flags: Expr = TRUE) -> str:
        """The arguments that give an accumulator its terms."""
        self.comment(statement)
        arguments = [self.body.typed(reduction.body), self.guard(self.live, flags, reduction.where)]
        if reduction.op in ("argmax", "argmin"):
            arguments.append(self.body(row_major(reduction.indices, (i.extent for i in reduction.indices))))
        return ", ".join(arguments)

    def stores(self, statements: Iterable[Statement], mask: str) -> None:
        """They follow all the loads, so an output may be the very array that an input is."""
        for statement in statements:
            if self.context.is_needed_outside(statement.target, self.statements):
                subscripts = _tuple(self.body.subscripts(written(statement)))
                tensor, value = self.body.view(statement.target), self.values[statement]
                self.body.emit(f"{tensor}.store({subscripts}, {value}, {mask})")

    def kernel(self, method: str, **options: str) -> Kernel:
        body = self.body
        lines = [*body.shapes(), *body.lines]
        _blank_unused(lines)
        small = [*geometry_symbols(self.statements), *walk(*(p.rest for p in self.loops.phases.values()))]
        tensors = dict.fromkeys(tensor.name for tensor in body.views)
        parameters = body.parameters([self.team, *tensors], small, body.constants)
        options["reach"] = reach_of(self.statements, self.context.statements)
        given = body.keywords(Names(self.context.statements))
        keywords = [f"{name}={value}" for name, value in (given | options).items() if value]
        return Kernel(parameters, lines, method, self.loops.calls, keywords)


def _printed(statement: Statement) -> tuple[Expr, ...]:
    reduction = reduction_of(statement)
    return reduction.children if reduction else statement.exprs


def _blank_unused(lines: Sequence[Line]) -> None:
    """Writes `_` for each index or mask that is unpacked and never used."""
    code = [each for line in lines for each in (line, *line.body) if not each.text.startswith("#")]
    mentions = Counter(name for line in code for name in _NAME.findall(line.text))
    for line in code:
        targets, equals, value = line.text.partition(" = ")
        if equals and "," in targets:
            line.text = _NAME.sub(lambda m: m[0] if mentions[m[0]] > 1 else "_", targets) + equals + value


def _tuple(items: Iterable[str]) -> str:
    listed = list(items)
    return f"({', '.join(listed)}{',' if len(listed) == 1 else ''})"


def sweep_kernel(statements: Sequence[Statement], context: Context) -> Kernel:
    writer = _Writer(statements, context)
    late, reducing = after_loop(writer.statements), when_of(writer.reductions)
    for statement in writer.statements:
        if statement.target not in late:
            writer.map(statement)
    if writer.reductions:
        _write_loop(writer, reducing)
    for statement in writer.statements:
        if statement.target in late and not reduced(statement):
            writer.map(statement)
    writer.stores(writer.statements, writer.owns)
    if not writer.reductions:
        return writer.kernel("run")
    return writer.kernel(
        "run", reductions=str(len(writer.reductions)), reducing=flags_text(reducing, when_of(statements))
    )


def _write_loop(writer: _Writer, reducing: Expr) -> None:
    body, team = writer.body, writer.team
    reductions = {s: s.value for s in writer.reductions if isinstance(s.value, Reduce)}
    names = [writer.name(statement) for statement in reductions]
    for name, (statement, reduction) in zip(names, reductions.items(), strict=True):
        terms = reduction.body if reduction.op in ("argmax", "argmin") else reduction
        arguments = [f'"{reduction.op}"', body.type_of(writer.context.dtypes.of(terms), "TERM")]
        arguments += [body(statement.when)] if not implies(reducing, statement.when) else []
        body.emit(f"{name} = {team}.start({', '.join(arguments)})")
    step = body.names.new("step")
    with body.block(f"for {step} in range({team}.steps):", writer.loops.reduced):
        writer.unpack(writer.loops.reduced, writer.live, f"terms({step})")
        for index, phase in writer.loops.phases.items():
            arguments = [*map(body, (index, phase.coefficient, phase.rest, phase.divisor))]
            body.emit(f"{body(index)} = simt.in_phase({', '.join(arguments)})")
            body.emit(f"{writer.live} = {writer.guard(writer.live, call('lt', index, index.extent))}")
        for name, (statement, reduction) in zip(names, reductions.items(), strict=True):
            body.emit(f"{name} = {name}.add({writer.terms(statement, reduction)})")
    body.emit(
        f"{_tuple(names) if len(names) == 1 else ', '.join(names)} = {team}.combine({', '.join(names)})"
    )
    for name, statement in zip(names, reductions, strict=True):
        writer.keep(statement, name)


def rows_kernel(statements: Sequence[Statement], context: Context) -> Kernel:
    writer = _Writer(_with_two_pass_variance(statements), context)
    known = when_of(statements)
    writer.unpack(writer.loops.reduced, writer.live, "row()")
    for statement in writer.statements:
        if reduction := reduction_of(statement):
            terms = writer.terms(
                statement, reduction, TRUE if implies(known, statement.when) else statement.when
            )
            writer.assign(statement, f'{writer.team}.reduce("{reduction.op}", {terms})')
        else:
            writer.map(statement)
    per_row = [
        statement for statement in writer.statements if len(statement.indices) == len(writer.loops.kept)
    ]
    writer.stores([statement for statement in writer.statements if statement not in per_row], writer.live)
    if any(statement.target.role is Role.UPDATE for statement in per_row):
        writer.body.emit(f"{writer.team}.wait()  # others may still need the old values")
    writer.stores(per_row, writer.owns)
    held = [
        read.tensor
        for read in reads_of(writer.reductions)
        if set(read.free_indices) & set(writer.loops.reduced)
    ]
    loaded = dict.fromkeys(tensor.name for tensor in held if tensor in writer.body.views)
    return writer.kernel("run_rows", held=f"[{', '.join(loaded)}]")


def _with_two_pass_variance(statements: Sequence[Statement]) -> list[Statement]:
    """With the terms in registers, a second pass is cheaper than merging moments."""
    sums: dict[tuple[Expr, Expr], Read] = {}
    rewritten = []
    for statement in statements:
        match statement:
            case Assign(value=Reduce("sum")):
                sums[statement.value, statement.when] = written(statement)
            case Assign(target, indices, Reduce("deviation", over, term, where), when):
                if total := sums.get((Reduce("sum", over, term, where), when)):
                    deviation = term - total / call("to_float", product(index.extent for index in over))
                    statement = Assign(
                        target, indices, Reduce("sum", over, deviation * deviation, where), when
                    )
        rewritten.append(statement)
    return rewritten


def scatter_kernel(statement: Scatter, context: Context) -> Kernel:
    writer = _Writer([statement], context)
    (scatter,), body = writer.statements, writer.body
    assert isinstance(scatter, Scatter)
    writer.comment(scatter)
    target, subscripts = body.view(scatter.target), _tuple(body.subscripts(written(scatter)))
    body.emit(
        f"{target}.add({subscripts}, {body(scatter.value)}, {writer.guard(writer.owns, scatter.where)})"
    )
    return writer.kernel("scatter", adds=str(scatter.target.role is Role.UPDATE))
