"""Writes fused statements as loops: maps, reductions, windows and scatters, and anything else slowly."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import pairwise

from ...ir.affine import affine
from ...ir.build import ZERO, all_of, conjuncts, is_call, product, row_major
from ...ir.kinds import Kind
from ...ir.logic import given, implies
from ...ir.nodes import TRUE, Const, Expr, Index, Read, Reduce, Role, Symbol, call, substitute, walk
from ...ir.printing import Binding, apply
from ...ir.program import Scatter, Statement
from ...ir.simplify import simplify
from ...passes.statements import is_map
from ..access import away_from_edges, guards_of, private_prefix, reads_of, reduced, reduction_of, written
from ..python import python
from ..stage import Context, when_of
from .diagonals import Diagonal, find_diagonal
from .nests import Nest, private_lanes
from .prefetching import Prefetch
from .vectors import LANES, VectorBody


class LoopWriter:
    """Writes one kernel's body. A target that is not `in_memory` lives in a register."""

    def __init__(self, context: Context, statements: Sequence[Statement]) -> None:
        self.body = VectorBody(context.statements)
        self._when = when_of(statements)
        self.in_memory: set[str] = set()
        self.prefetches: Mapping[str, Sequence[Prefetch]] = {}
        self._math = {statement.target.name: statement for statement in context.statements}
        self._dtypes = context.dtypes
        self._accumulators: dict[str, str] = {}

    def write(self, nest: Nest, ranges: Mapping[Index, tuple[str, str]]) -> None:
        if not nest.body:
            self.fetch_ahead(nest.statements[0])
            self.leaf(nest.statements)
            return
        reductions = [statement for statement in nest.statements if set(nest.loops) & set(reduced(statement))]
        for statement in reductions:
            self.begin(statement, nest)
        if nest.along not in ranges and (diagonal := find_diagonal(nest)):
            self._write_sides(nest, diagonal)
        else:
            with self._cleared(nest), self.loops(nest, ranges):
                for child in nest.body:
                    self.write(child, ranges)
        for statement in reductions:
            self.finish(statement, is_across_lanes=nest.along is not None)

    def _write_sides(self, nest: Nest, diagonal: Diagonal) -> None:
        """One loop for each side of a mask's edge."""
        body, along = self.body, diagonal.along
        for role, value in (("edge", diagonal.edge), ("boundary", diagonal.boundary)):
            if not body.is_defined(value):
                body.define(value, body.let(f"{along.name}_{role}", body(value)))
        limits = ["0", body(diagonal.boundary), self._extent(along)]
        for side, (start, stop) in enumerate(pairwise(limits)):
            if diagonal.is_masked_first == bool(side):
                with body.vector_loop(along, start, stop, _interior_tests(nest) | diagonal.interior, None):
                    self.fetch_ahead(nest.statements[0])
                    self.leaf(diagonal.unmasked)
            elif diagonal.masked:
                tests = _interior_tests(replace(nest, statements=[*diagonal.masked]))
                with self.only_when(diagonal.flags), body.vector_loop(along, start, stop, tests, None):
                    self.leaf(diagonal.masked)

    @contextmanager
    def _cleared(self, nest: Nest) -> Iterator[None]:
        """Zeroes the slice that a scatter's inner loops add to."""
        first = nest.statements[0]
        prefix = private_prefix(first)
        if not prefix or not set(nest.loops).isdisjoint(prefix):
            yield
            return
        rest = first.target.dims[len(prefix) :]
        with self.only_when(first.when):
            self.body.clear(Read(first.target, (*prefix, *[ZERO] * len(rest))), product(rest))
            yield

    @contextmanager
    def loops(
        self, nest: Nest, ranges: Mapping[Index, tuple[str, str]], forks: bool = True
    ) -> Iterator[None]:
        """Opens the nest's loops, and inside each skips the turns in which no statement has a term.

        A vector loop that `forks` is faster, and takes twice as long to compile.
        """
        body = self.body
        guards = _common_guards(nest)
        with ExitStack() as stack:
            for place, index in enumerate(nest.loops):
                start, stop = ranges.get(index) or ("0", self._extent(index))
                if index is nest.along and not forks:
                    stack.enter_context(body.unforked_loop(index, start, stop))
                elif index is nest.along:
                    tests, output = _interior_tests(nest), self._only_output(nest)
                    stack.enter_context(body.vector_loop(index, start, stop, tests, output))
                else:
                    limits = stop if start == "0" else f"{start}, {stop}"
                    stack.enter_context(body.block(f"for {body(index)} in range({limits}):", [index]))
                unopened = {*nest.loops[place + 1 :], nest.along, body.along}
                ready = [g for g in guards if index in g.free_indices and unopened.isdisjoint(g.free_indices)]
                if ready:
                    stack.enter_context(body.block(f"if {self._test(ready)}:", [index], ready))
            yield

    def _only_output(self, nest: Nest) -> Read | None:
        """The row that a vector loop stores, if that is all it does: a turn may then be run twice."""
        stored = [statement for statement in nest.statements if statement.target.name in self.in_memory]
        if len(stored) != 1 or not all(map(is_map, nest.statements)):
            return None
        element = written(stored[0])
        is_row = len(element.subscripts) > 1 and element.subscripts[-1] is nest.along
        return element if is_row and element.tensor.role is Role.OUTPUT else None

    def begin(
        self,
        statement: Statement,
        nest: Nest,
        is_resumed: bool = False,
        op: str = "",
        is_one_block: bool = False,
    ) -> str:
        """Declares the statement's accumulator, to be filled inside `nest`. `op` replaces its own."""
        body, reduction = self.body, _reduce(statement)
        width = body.width() if nest.along or body.along else "1"
        body.comment(self._math[statement.target.name])
        if reduction.op in ("argmax", "argmin"):
            positions = body.constant("POSITION", self._dtypes.positions(reduction))
            empty = apply(
                "simd.search",
                f'"{reduction.op}"',
                self._dtype(reduction.body),
                width,
                positions,
                str(nest.loops == reduction.indices),
            )
        else:
            extents = [
                self._extent(index) for index in nest.loops if reduction.op == "sum" and not is_resumed
            ]
            function = "simd.one_block" if is_one_block else "simd.reduction"
            empty = apply(function, f'"{op or reduction.op}"', self._total_dtype(reduction), width, *extents)
        name = self._accumulators[statement.target.name] = body.let(
            f"{statement.target.name}_so_far", empty.text
        )
        return name

    def accumulator(self, statement: Statement) -> str:
        return self._accumulators[statement.target.name]

    def finish(self, statement: Statement, is_across_lanes: bool) -> None:
        result = apply(
            "simd.across_lanes" if is_across_lanes else "simd.per_lane",
            self.accumulator(statement),
        )
        self.conclude(
            statement,
            apply("simd.to_index", result).text if _is_small_count(_reduce(statement)) else result.text,
        )

    def conclude(self, statement: Statement, result: str) -> None:
        self._store([(statement, self._hold(statement, result))])

    def fetch_ahead(self, beside: Statement) -> None:
        for read, distance, when in self.prefetches.get(beside.target.name, ()):
            with self.only_when(when):
                self.body.prefetch(read, distance)

    def leaf(self, statements: Sequence[Statement]) -> None:
        """All loads come before all stores, which lets an output be the very array that was read."""
        body = self.body
        body.share_among(
            *(part for s in statements for part in (s.value.children if reduced(s) else s.exprs))
        )
        results = []
        for statement in statements:
            if reduced(statement):
                self._accumulate(statement)
                continue
            body.comment(self._math[statement.target.name])
            if isinstance(statement, Scatter):
                self._scatter(statement)
            elif len(statements) == 1 and self._is_plain_copy(statement):
                body.move(written(statement), statement.value)
            elif len(statements) == 1 and statement.target.role is not Role.TEMPORARY:
                results.append((statement, body(statement.value)))
            else:
                results.append((statement, self._hold(statement, self._typed(statement.value))))
        self._store(results)

    def _is_plain_copy(self, statement: Statement) -> bool:
        source, target = statement.value, statement.target
        return (
            isinstance(source, Read)
            and source.kind is target.kind
            and source.tensor.role is Role.INPUT
            and target.role is not Role.TEMPORARY
            and source.subscripts == statement.indices == (self.body.along,)
            and source.tensor.dims == target.dims
            and implies(self._when, statement.when)
        )

    def _extent(self, index: Index) -> str:
        """A count of steps through a window is worked out by the schedule, so that it is a constant."""
        if is_call(index.extent, "floordiv"):
            return self.body.constant(f"{index.name}s", f"plan.small({python(index.extent)})")
        return self.body(index.extent)

    def _dtype(self, value: Expr) -> str:
        return self.body.constant("TERM", self._dtypes.of(value))

    def _total_dtype(self, reduction: Reduce) -> str:
        return (
            self.body.constant("COUNT", 'np.dtype("int8")')
            if _is_small_count(reduction)
            else self._dtype(reduction)
        )

    def _typed(self, value: Expr) -> str:
        is_number = value.kind is Kind.FLOAT and not value.children and not isinstance(value, Read | Symbol)
        return self.body(call("to_float", value) if is_number else value)

    def _hold(self, statement: Statement, value: str) -> str:
        """Keeps a result in a register, for the statements that follow in the same turn."""
        name = statement.target.name
        if not value.isidentifier():
            register = self.body.names.new(f"{name}_new") if name in self.in_memory else name
            self.body.emit(f"{register} = {value}")
            value = register
        self.body.define(written(statement), value)
        return value

    def _store(self, results: Sequence[tuple[Statement, str]]) -> None:
        for statement, value in results:
            if statement.target.name in self.in_memory:
                with self.only_when(statement.when):
                    self.body.store(written(statement), value)

    @contextmanager
    def only_when(self, condition: Expr) -> Iterator[None]:
        if implies(self._when, condition):
            yield
        else:
            with self.body.only_when(given(self._when, condition)):
                yield

    def _test(self, guards: Sequence[Expr]) -> str:
        body = self.body
        tests = [
            f"({body.whole} or {body(g)})"
            if body.is_skipped_when_whole(g)
            else body.code(g).within(Binding.NOT)
            for g in guards
        ]
        return (
            tests[0][1:-1]
            if len(guards) == 1 and body.is_skipped_when_whole(guards[0])
            else " and ".join(tests)
        )

    def _remaining(self, condition: Expr) -> Expr:
        return all_of(guard for guard in conjuncts(condition) if guard not in self.body.facts)

    def _accumulate(self, statement: Statement) -> None:
        body, reduction = self.body, _reduce(statement)
        name = self.accumulator(statement)
        condition = self._remaining(reduction.where)
        masks = [] if condition is TRUE else [body.code(condition).within(Binding.BIT_AND)]
        if body.along in reduction.indices:
            masks.append(f"simd.in_use({body.lanes})")
        args = [body(reduction.body)]
        if reduction.op in ("argmax", "argmin"):
            args += [
                " & ".join(masks) or "True",
                body(row_major(reduction.indices, (i.extent for i in reduction.indices))),
            ]
        elif masks:
            args.append(" & ".join(masks))
        body.emit(f"{name} = {apply('simd.accumulate', name, *args).text}")

    def _scatter(self, statement: Scatter) -> None:
        body, element = self.body, written(statement)
        guards = conjuncts(self._remaining(statement.where))
        scalar = [guard for guard in guards if not body.is_vector(guard)]
        with ExitStack() as stack:
            # One test at a time, so that LLVM knows the range of what later ones compute from.
            for guard in scalar:
                stack.enter_context(body.block(f"if {body(guard)}:", guard.free_indices, [guard]))
            term = body.code(statement.value)
            if body.is_vector(body.offset(element)) and body.along is not private_lanes(statement):
                masks = [body.code(guard).within(Binding.BIT_AND) for guard in guards if guard not in scalar]
                keep = " & ".join([*masks, f"simd.in_use({body.lanes})"])
                body.emit(
                    apply("simd.add_each", body.array(element), body(body.offset(element)), term, keep).text
                )
                return
            if len(scalar) < len(guards):
                # Choosing between the new sum and the old would become a masked store, which is slow on AMD.
                nothing = (
                    "-0.0"
                    if statement.target.role is Role.UPDATE and statement.value.kind is Kind.FLOAT
                    else "0"
                )
                term = apply("simd.where", body(self._remaining(statement.where)), term, nothing)
            body.store(element, term.text, "simd.add_to")


def _reduce(statement: Statement) -> Reduce:
    reduction = reduction_of(statement)
    assert reduction is not None
    return reduction


def _is_small_count(reduction: Reduce) -> bool:
    """Whether it counts so few truths that a byte holds the result."""
    size, term = simplify(product(index.extent for index in reduction.indices)), reduction.body
    is_count = reduction.op == "sum" and is_call(term, "to_index") and term.children[0].kind is Kind.BOOL
    return is_count and isinstance(size, Const) and size.value < 128


def _common_guards(nest: Nest) -> list[Expr]:
    """The conditions that every statement of a nest of reduced loops puts on its terms."""
    is_reduced = [bool(set(nest.loops) & set(reduced(statement))) for statement in nest.statements]
    if not is_reduced or not all(is_reduced):
        return []
    first, *others = (conjuncts(_reduce(statement).where) for statement in nest.statements)
    return [guard for guard in first if all(guard in other for other in others)]


def _interior_tests(nest: Nest) -> dict[Expr, list[Expr]]:
    """For each window guard: its first position, its bound, and how far lanes and inner loops move it."""
    assert nest.along is not None
    inner = [index for around, _ in nest.leaves() for outer in around[1:] for index in outer.loops]
    counts = {index: index.extent for index in inner} | {nest.along: LANES}
    starts = dict.fromkeys(inner, ZERO) | {nest.along: VectorBody.first_lane(nest.along)}
    tests = {}
    edges = [guard for read in reads_of(nest.statements) for guard in guards_of(away_from_edges(read))]
    for guard in walk(*(expr for statement in nest.statements for expr in statement.exprs), *edges):
        if not is_call(guard, "inside"):
            continue
        position, bound = guard.children
        if is_call(position, "exact_div") and not position.children[1].free_indices:
            position, divisor = position.children
            bound = bound * call("maximum", divisor, 0)
        if form := affine(position):
            reaches = [
                product([counts[index] - 1, step]) for index, step in form.terms.items() if index in counts
            ]
            if reaches and not bound.free_indices:
                tests[guard] = [simplify(substitute(position, starts)), bound, *reaches]
    return tests
