"""A slow, plain NumPy interpreter of programs, in float64. It shares nothing with the passes or kernels.

Each index runs along an array axis of its own, so an expression is evaluated for all points at once.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from ..ir.kinds import Kind
from ..ir.nodes import Call, Const, Expr, Index, Read, Reduce, Role, Symbol, Tensor, reads, walk
from ..ir.program import Assign, Program, Scatter, Statement
from .estimate import Arithmetic, Array, Estimate, meaning

# How many points are evaluated at once. It bounds memory and keeps the arrays in cache.
BLOCK_POINTS = 1 << 16
_DTYPES = {Kind.BOOL: np.bool_, Kind.INDEX: np.int64, Kind.FLOAT: np.float64, Kind.COMPLEX: np.complex128}
_NOWHERE = np.False_
# Before a kernel runs, integers are Python's own: they do not wrap, and zero divides none.
_UNBOUNDED: dict[str, Callable[..., int]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod", "neg", "abs")},
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    **{"maximum": max, "minimum": min},
    "pow": lambda a, b: a ** max(b, 0),
}
_JUNK = 77  # what an integer reads as where its value must not matter


class OutsideRead(ValueError):
    """The math reads outside a tensor, where no reduction or `fill` gives that a meaning."""


class BadIndex(IndexError):
    """An integer tensor holds a subscript that is out of range."""


def evaluate(
    program: Program, arguments: Mapping[str, Any], *, explicit_guards: bool = False
) -> dict[str, Array]:
    """Every tensor that the program writes, by name, before it is converted to its dtype.

    `arguments` holds symbols and input arrays by their names in the IR, and the old value under the name of
    an update that is scattered into. With `explicit_guards`, as in normal form, a read outside gives junk
    (NaN) instead of having a meaning.
    """
    estimates = estimate(program, arguments, None, explicit_guards=explicit_guards)
    return {name: result.value for name, result in estimates.items()}


def estimate(
    program: Program,
    arguments: Mapping[str, Any],
    real: np.dtype[Any] | None,
    *,
    explicit_guards: bool = False,
) -> dict[str, Estimate]:
    """As `evaluate`, with the error that each element may have when computed in the float type `real`."""
    machine = _Machine(arguments, Arithmetic(real), explicit_guards, {})
    with np.errstate(all="ignore"):
        for statement in program.statements:
            if machine.scalar(statement.when):
                machine.execute(statement)
    return machine.written


def scalar(expr: Expr, symbols: Mapping[str, Any]) -> Any:
    """The value of an expression of symbols, as a Python number."""
    match expr:
        case Const(value):
            return value
        case Symbol(name):
            return symbols[name]
        case Call("where", (condition, if_true, if_false)):
            return scalar(if_true if scalar(condition, symbols) else if_false, symbols)
        case Call(function, args):
            operands = [scalar(arg, symbols) for arg in args]
            if function in _UNBOUNDED and all(isinstance(operand, int) for operand in operands):
                return _UNBOUNDED[function](*operands)
            with np.errstate(all="ignore"):
                return np.asarray(meaning(function)(*operands)).item()
    raise TypeError(f"{expr!r} is not known before a kernel runs")


def count_points(statement: Statement, symbols: Mapping[str, Any]) -> int:
    """How many terms a statement evaluates."""
    return _volume(statement.indices, symbols) * _terms_per_point(statement, symbols)


def _volume(indices: Sequence[Index], symbols: Mapping[str, Any]) -> int:
    return math.prod(int(scalar(index.extent, symbols)) for index in indices)


def _terms_per_point(statement: Statement, symbols: Mapping[str, Any]) -> int:
    reductions = [node for node in walk(*statement.exprs) if isinstance(node, Reduce)]
    return max([1, *(_volume(node.indices, symbols) for node in reductions)])


def _blocks(extents: Sequence[int], limit: int) -> Iterator[tuple[slice, ...]]:
    """Boxes of at most `limit` points (and at least one) that tile the extents."""
    ranges: list[list[slice]] = []
    for extent in reversed(extents):
        step = max(1, min(extent, limit))
        limit //= step
        ranges.insert(0, [slice(start, min(start + step, extent)) for start in range(0, extent, step)])
    return itertools.product(*ranges)


def _either(*masks: Array) -> Array:
    return reduce(np.logical_or, [mask for mask in masks if mask is not _NOWHERE] or [_NOWHERE])


def _as_kind(value: Array, kind: Kind) -> Array:
    array = np.asarray(value)
    return array.astype(_DTYPES[kind], copy=False) if kind in _DTYPES else array


@dataclass(frozen=True)
class _Value:
    estimate: Estimate
    outside: Array = _NOWHERE  # where it read outside a tensor
    bad_index: Array = _NOWHERE  # where it did so at a subscript taken from an integer tensor


@dataclass
class _Machine:
    arguments: Mapping[str, Any]
    arithmetic: Arithmetic
    explicit_guards: bool
    written: dict[str, Estimate]

    def scalar(self, expr: Expr) -> Any:
        return scalar(expr, self.arguments)

    def shape(self, tensor: Tensor) -> tuple[int, ...]:
        return tuple(int(self.scalar(dim)) for dim in tensor.dims)

    def contents(self, tensor: Tensor) -> Estimate | None:
        if tensor.name in self.written:
            return self.written[tensor.name]
        given = self.arguments.get(tensor.name)
        return None if given is None else Estimate(np.reshape(given, self.shape(tensor)))

    def execute(self, statement: Statement) -> None:
        values, errors = (
            self._assign(statement) if isinstance(statement, Assign) else self._scatter(statement)
        )
        self.written[statement.target.name] = Estimate(values, errors if errors.any() else None)

    def _scopes(self, statement: Statement) -> Iterator[tuple[tuple[slice, ...], "_Scope"]]:
        extents = [int(self.scalar(index.extent)) for index in statement.indices]
        for block in _blocks(extents, BLOCK_POINTS // _terms_per_point(statement, self.arguments)):
            ranges = [np.arange(part.start, part.stop) for part in block]
            yield block, _Scope(self, {}, ()).inside(statement.indices, ranges)

    def _assign(self, statement: Assign) -> tuple[Array, Array]:
        shape = self.shape(statement.target)
        values, errors = None, np.zeros(shape)
        for block, scope in self._scopes(statement):
            result = scope.value(statement.value)
            _refuse_outside(result, np.True_, statement)
            stored = _as_kind(result.estimate.value, statement.target.kind)
            if values is None:
                values = np.empty(shape, stored.dtype)
            values[block] = stored
            errors[block] = 0 if result.estimate.error is None else result.estimate.error
        if values is None:
            values = np.empty(shape, _DTYPES.get(statement.target.kind, np.int64))
        return values, errors

    def _scatter(self, statement: Scatter) -> tuple[Array, Array]:
        target, shape = statement.target, self.shape(statement.target)
        if target.role is Role.UPDATE:
            total = _as_kind(self.arguments[target.name], target.kind).flatten()
        else:
            total = np.zeros(math.prod(shape), _DTYPES.get(target.kind, np.int64))
        errors, magnitudes, counts = np.zeros(total.size), np.abs(total * 1.0), np.ones(total.size)
        for _, scope in self._scopes(statement):
            kept, term = scope.value(statement.where), scope.value(statement.value)
            place = scope.locate(target, statement.subscripts)
            _refuse_outside(kept, np.True_, statement)
            _refuse_outside(term, kept.estimate.value, statement)
            _refuse_outside(place, kept.estimate.value, statement)
            chosen = np.broadcast_to(kept.estimate.value, scope.shape)
            where = np.broadcast_to(place.estimate.value, scope.shape)[chosen]
            added = np.broadcast_to(term.estimate.value, scope.shape)[chosen]
            np.add.at(total, where, added.astype(total.dtype))
            np.add.at(magnitudes, where, np.abs(added * 1.0))
            np.add.at(counts, where, 1)
            if term.estimate.error is not None:
                np.add.at(errors, where, np.broadcast_to(term.estimate.error, scope.shape)[chosen])
            if any(np.any(part.estimate.error) for part in (kept, place)):
                errors[:] = np.inf
        if self.arithmetic.real is not None and target.kind >= Kind.FLOAT:
            errors += self.arithmetic.accumulation_error(
                magnitudes * (counts > 1), int(counts.max(initial=1))
            )
        return total.reshape(shape), errors.reshape(shape)


def _refuse_outside(value: _Value, live: Array, statement: Statement) -> None:
    if np.any(value.bad_index & live):
        raise BadIndex(f"`{statement.target.name}` needs a subscript that is out of range")
    if np.any(value.outside & live):
        raise OutsideRead(f"`{statement.target.name}` reads outside a tensor")


class _Scope:
    """Evaluates expressions at a box of index values."""

    def __init__(self, machine: _Machine, indices: Mapping[Index, Array], shape: tuple[int, ...]) -> None:
        self.machine = machine
        self.indices = indices
        self.shape = shape
        self._known: dict[Expr, _Value] = {}

    def inside(self, indices: Sequence[Index], ranges: Sequence[Array]) -> "_Scope":
        """This scope with more indices, along new last axes."""
        widened = {index: values[(..., *[None] * len(indices))] for index, values in self.indices.items()}
        added = dict(zip(indices, np.ix_(*ranges), strict=True))
        return _Scope(self.machine, widened | added, (*self.shape, *map(len, ranges)))

    def value(self, node: Expr) -> _Value:
        if node not in self._known:
            self._known[node] = self._evaluate(node)
        return self._known[node]

    def _evaluate(self, node: Expr) -> _Value:
        match node:
            case Const(number):
                return _Value(self.machine.arithmetic.number(_as_kind(number, node.kind)))
            case Symbol(name):
                return _Value(
                    self.machine.arithmetic.number(_as_kind(self.machine.arguments[name], node.kind))
                )
            case Index():
                return _Value(Estimate(self.indices[node]))
            case Read():
                return self._read(node)
            case Reduce():
                return self._reduce(node)
            case Call("fill", (read, default)):
                found = self.value(read)
                missing = _Value(Estimate(_either(found.outside, found.bad_index)))
                return self._select(node, missing, self.value(default), _Value(found.estimate))
            case Call("where", (condition, if_true, if_false)):
                return self._select(node, self.value(condition), self.value(if_true), self.value(if_false))
            case Call():
                return self._call(node)
        raise TypeError(f"cannot evaluate {node!r}")

    def _operands(self, node: Call, args: Sequence[Expr], values: Sequence[_Value]) -> list[Estimate]:
        """The operands in one type, in which a constant takes that of the operand beside it."""
        kind = max(arg.kind for arg in args)
        arrays = [value.estimate.value for value in values]
        if kind != Kind.INT:
            dtype = np.dtype(_DTYPES[kind])
        elif node.kind == Kind.INT:
            dtype = np.result_type(*(a for a, arg in zip(arrays, args, strict=True) if arg.kind == Kind.INT))
        else:
            return [value.estimate for value in values]
        return [
            value.estimate._replace(value=value.estimate.value.astype(dtype, copy=False)) for value in values
        ]

    def _call(self, node: Call) -> _Value:
        values = [self.value(arg) for arg in node.args]
        result = self.machine.arithmetic.apply(node.function, self._operands(node, node.args, values))
        if node.function in ("add", "sub") and node.kind >= Kind.FLOAT:
            result = self._as_one_more_term(node, result)
        if node.function in ("and", "or"):
            # As in Python, the second operand reads nothing once the first has decided.
            reached = values[0].estimate.value == (node.function == "and")
            values[1] = _chosen_by(values[0], values[1], reached)
        outside = _either(*(value.outside for value in values))
        if node.function == "exact_div" and not self.machine.explicit_guards:
            dividend, divisor = (value.estimate.value for value in values)
            outside = _either(outside, (divisor == 0) | (dividend % divisor != 0))
        return _Value(result, outside, _either(*(value.bad_index for value in values)))

    def _as_one_more_term(self, node: Call, result: Estimate) -> Estimate:
        """In `bias + sum(...)` a kernel may start the sum from the bias, which then rounds as a term does."""
        arithmetic = self.machine.arithmetic
        for total, other in (node.args, node.args[::-1]):
            if arithmetic.real is not None and isinstance(total, Reduce) and total.op == "sum":
                count, term = _volume(total.indices, self.machine.arguments), self.value(other).estimate.value
                result = result._replace(error=result.error + arithmetic.accumulation_error(abs(term), count))
        return result

    def _select(self, node: Call, condition: _Value, if_true: _Value, if_false: _Value) -> _Value:
        args = node.args[1:] if node.function == "where" else node.args[::-1]
        arms = self._operands(node, args, [if_true, if_false])
        chosen = condition.estimate.value
        parts = [condition, _chosen_by(condition, if_true, chosen)]
        parts.append(_chosen_by(condition, if_false, np.logical_not(chosen)))
        return _Value(
            self.machine.arithmetic.apply("where", [condition.estimate, *arms]),
            _either(*(part.outside for part in parts)),
            _either(*(part.bad_index for part in parts)),
        )

    def locate(self, tensor: Tensor, subscripts: Sequence[Expr]) -> _Value:
        """The row-major position of an element; arbitrary where it is outside."""
        position, doubt = np.int64(0), None
        outside = bad_index = _NOWHERE
        for subscript, size in zip(subscripts, self.machine.shape(tensor), strict=True):
            found = self.value(subscript)
            at = found.estimate.value.astype(np.int64, copy=False)
            beyond = (at < 0) | (at >= size)
            outside, bad_index = _either(outside, found.outside), _either(bad_index, found.bad_index)
            if beyond.any():
                if any(read.kind == Kind.INT for read in reads(subscript)):
                    bad_index = _either(bad_index, beyond & ~found.outside)
                else:
                    outside = _either(outside, beyond)
                at = np.where(beyond, 0, at)
            position = position * size + at
            if found.estimate.error is not None:
                doubt = np.where(found.estimate.error > 0, np.inf, 0.0 if doubt is None else doubt)
        return _Value(Estimate(position, doubt), outside, bad_index)

    def _read(self, node: Read) -> _Value:
        contents = self.machine.contents(node.tensor)
        if contents is None:  # an absent input, or the target of a statement that did not run
            absent = Estimate(_as_kind(np.nan if node.kind >= Kind.FLOAT else np.int8(_JUNK), node.kind))
            return _Value(absent, _NOWHERE if self.machine.explicit_guards else np.True_)
        place = self.locate(node.tensor, node.subscripts)
        position, error = place.estimate
        if contents.value.size == 0:
            contents, position = Estimate(np.zeros(1, contents.value.dtype)), np.zeros_like(position)
        value = _as_kind(np.take(contents.value, position), node.kind)
        if contents.error is not None:
            error = np.take(contents.error, position) + (0.0 if error is None else error)
        if not self.machine.explicit_guards:
            return replace(place, estimate=Estimate(value, error))
        junk = np.asarray(np.nan if node.kind >= Kind.FLOAT else _JUNK).astype(value.dtype)
        return _Value(Estimate(np.where(_either(place.outside, place.bad_index), junk, value), error))

    def _reduce(self, node: Reduce) -> _Value:
        inner = self.inside(node.indices, [np.arange(self.machine.scalar(i.extent)) for i in node.indices])
        term, condition = inner.value(node.body), inner.value(node.where)
        wanted = np.logical_and(condition.estimate.value, ~condition.outside)
        kept = Estimate(wanted & ~term.outside, condition.estimate.error)
        bad_index = _either(condition.bad_index, _masked(term, wanted).bad_index)
        if bad_index is not _NOWHERE:  # a term that is left out anyway has no subscript to be wrong
            bad_index = bad_index & ~term.outside & ~condition.outside

        def flat(array: Array | None) -> Array | None:
            count = math.prod(inner.shape[len(self.shape) :])
            return array if array is None else np.broadcast_to(array, inner.shape).reshape(*self.shape, count)

        terms = term.estimate
        if node.op in ("mean", "deviation"):
            terms = terms._replace(value=_as_kind(terms.value, max(node.kind, Kind.FLOAT)))
        result = self.machine.arithmetic.reduce(
            node.op, Estimate(*map(flat, terms)), Estimate(*map(flat, kept))
        )
        return _Value(
            result, _NOWHERE, bad_index if bad_index is _NOWHERE else np.any(flat(bad_index), axis=-1)
        )


def _chosen_by(test: _Value, value: _Value, live: Array) -> _Value:
    """A test with a bad subscript has no outcome, so it leads to no read that could leave its term out."""
    return _masked(value, live & ~test.bad_index)


def _masked(value: _Value, live: Array) -> _Value:
    """The value, reading nothing except where it is live."""
    outside, bad_index = (
        mask if mask is _NOWHERE else mask & live for mask in (value.outside, value.bad_index)
    )
    return _Value(value.estimate, outside, bad_index)
