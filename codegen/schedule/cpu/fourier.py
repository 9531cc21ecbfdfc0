"""Fourier sums: a signal times `cos` or `sin` of `2 * pi * k * r / N`, summed over `r`.

They are contractions with a table, but a fast transform needs no table and far fewer multiplications.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from ...ir.build import as_kind, is_call, select
from ...ir.kinds import Kind
from ...ir.nodes import TRUE, Const, Expr, Index, Read, Reduce, Tensor, call, reads
from ...ir.printing import format_statement
from ...ir.program import Assign, Program, Statement
from ...passes.products import Product
from ...passes.statements import (
    Names,
    element,
    is_map,
    is_temporary,
    replace_reads,
    temporary,
    value_at,
    with_statements,
)
from ...passes.tidy import keep_demanded
from ..contraction_stage import NotationPrinter, is_plain_arithmetic
from ..stage import Stage


@dataclass(frozen=True)
class _Sum:
    """`sum(signal * function(2 * pi * frequency * sample / period))`. The period may be negative."""

    function: str
    signal: Expr
    frequency: Index
    sample: Index
    period: Expr


def with_plain_signals(program: Program) -> Program:
    """Each Fourier sum reads its signal at bare indices, and spells out its wave in place of a table."""
    tables: dict[Tensor, Assign] = {}
    signals: dict[Expr, Read] = {}
    statements: list[Statement] = []
    names = Names(program)
    for statement in program.statements:
        if isinstance(statement, Assign) and (found := _recognise(statement, tables)):
            signal, frequency, sample = found.signal, found.frequency, found.sample
            if signal not in signals and not _is_plain(signal):
                indices = [index for index in statement.indices if index in signal.free_indices]
                name = names.fresh(f"{statement.target.name}_signal")
                stored = temporary(name, [*indices, sample], signal, statement.source)
                statements.append(stored)
                signals[signal] = element(stored)
            wave = call(found.function, Const(math.tau) * frequency * sample / found.period)
            value = Reduce("sum", (sample,), signals.get(signal, signal) * wave, TRUE)
            statement = replace(statement, value=value)
        elif isinstance(statement, Assign) and is_temporary(statement) and is_map(statement):
            tables[statement.target] = statement
        statements.append(statement)
    is_changed = statements != list(program.statements)
    return keep_demanded(with_statements(program, statements)) if is_changed else program


def carve(units: Sequence[Statement | Stage], program: Program) -> Iterator[Statement | Stage]:
    """A stage in place of each Fourier sum. The cosine's and the sine's of one signal share theirs."""
    found = {unit: own for unit in units if isinstance(unit, Assign) and (own := _recognise(unit, {}))}
    found = {statement: own for statement, own in found.items() if _is_plain(own.signal)}
    waiting = dict(found)
    for unit in units:
        if not isinstance(unit, Assign) or unit not in found:
            yield unit
        elif own := waiting.pop(unit, None):
            other = replace(own, function="sin" if own.function == "cos" else "cos")
            twins = [twin for twin in waiting if waiting[twin] == other and twin.when is unit.when][:1]
            results = {own.function: unit} | {waiting.pop(twin).function: twin for twin in twins}
            yield FourierStage(own, results, program)


def _is_plain(signal: Expr) -> bool:
    return isinstance(signal, Read) and all(
        isinstance(position, Index) and position.extent is size and signal.subscripts.count(position) == 1
        for position, size in zip(signal.subscripts, signal.tensor.dims, strict=True)
    )


def _recognise(statement: Assign, tables: Mapping[Tensor, Assign]) -> _Sum | None:
    value = statement.value
    if not isinstance(value, Reduce) or value.op != "sum" or value.kind is not Kind.FLOAT:
        return None
    if len(value.indices) != 1 or not any(
        is_call(factor, "cos", "sin") or any(read.tensor in tables for read in reads(factor))
        for factor in Product.of(value.body).above
    ):
        return None
    sample = value.indices[0]
    for frequency in (index for index in statement.indices if index not in value.where.free_indices):
        body = _spelled_out(value.body, frequency, tables)
        waves, others = Product.of(body).partition(partial(_moves_with, frequency))
        if waves.below or len(waves.above) != 1 or not is_call(wave := waves.above[0], "cos", "sin"):
            continue
        signal = as_kind(others.expr(), Kind.FLOAT)
        spans_the_rest = {*signal.free_indices} == {*statement.indices, sample} - {frequency}
        if spans_the_rest and (period := _period(wave.children[0], frequency, sample)) is not None:
            function = "cos" if is_call(wave, "cos") else "sin"
            return _Sum(function, select(value.where, signal, 0.0), frequency, sample, period)
    return None


def _moves_with(index: Index, expr: Expr) -> bool:
    return index in expr.free_indices


def _spelled_out(expr: Expr, frequency: Index, tables: Mapping[Tensor, Assign], depth: int = 4) -> Expr:
    """With the values of the tables that move with the frequency, and of those that hold no data."""
    found = {
        read.tensor: partial(value_at, table)
        for read in reads(expr)
        if (table := tables.get(read.tensor)) and (frequency in read.free_indices or not reads(table.value))
        if all(isinstance(position, Index) for position in read.subscripts)
    }
    return _spelled_out(replace_reads(expr, found), frequency, tables, depth - 1) if found and depth else expr


def _period(angle: Expr, frequency: Index, sample: Index) -> Expr | None:
    """The integer `N`, if the angle is `2 * pi * frequency * sample / N` up to whole turns."""
    product = Product.of(angle).with_divisors().map(_uncast)
    if len(product.below) != 1 or not math.isclose(abs(product.number), math.tau, rel_tol=1e-14):
        return None
    (period,), factors = product.below, list(product.above)
    if period.kind is not Kind.INDEX or period.free_indices or not is_plain_arithmetic(period):
        return None
    if len(factors) == 1 and is_call(factors[0], "mod") and factors[0].children[1] is period:
        factors = [factors[0].children[0]]
    if len(factors) == 1 and is_call(factors[0], "mul"):
        factors = list(factors[0].children)
    if len(factors) != 2 or {*factors} != {frequency, sample}:
        return None
    return period if product.number > 0 else -period


def _uncast(expr: Expr) -> Expr:
    if isinstance(expr, Const) and float(expr.value).is_integer():
        return Const(int(expr.value))
    return expr.children[0] if is_call(expr, "to_float") else expr


@dataclass(frozen=True)
class FourierStage:
    sum: _Sum
    results: Mapping[str, Assign]  # by their waves
    program: Program  # whose names its indices must not take
    template = "kernels/fourier.py.j2"

    @property
    def statements(self) -> tuple[Assign, ...]:
        return tuple(self.results.values())

    @property
    def stored(self) -> tuple[Tensor, ...]:
        return tuple(statement.target for statement in self.statements)

    def allows_in_place(self, written: Tensor, read: Tensor) -> bool:
        return False

    def describe(self) -> str:
        names = ", ".join(tensor.name for tensor in self.stored)
        return f"{names}: fast Fourier transform from {self.sum.sample.name} to {self.sum.frequency.name}"

    @property
    def math(self) -> list[str]:
        return list(map(format_statement, self.statements))

    @property
    def indices(self) -> dict[str, str]:
        indices = (*self.statements[0].indices, self.sum.sample)
        return {self._show(index): self._show(index.extent) for index in indices}

    @property
    def arguments(self) -> list[str]:
        own, show = self.sum, self._show
        results = (f"{function}={show(element(result))}" for function, result in self.results.items())
        return [*map(show, (own.signal, own.sample, own.frequency, own.period)), *results]

    @cached_property
    def _show(self) -> NotationPrinter:
        return NotationPrinter(self.program.statements)
