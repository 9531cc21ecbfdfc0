"""The stage for reductions down columns, or of everything.

The rows are cut into a bounded number of parts. One kernel reduces each part, a few rows at a time so
that memory is read in order; a second merges the parts in order and computes what follows from them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile, zip_longest

from ...ir.build import ONE, row_major
from ...ir.kinds import Kind
from ...ir.logic import either, reach
from ...ir.nodes import TRUE, Const, Expr, Index, Symbol, Tensor, reads, substitute
from ...ir.printing import Binding, apply
from ...ir.program import Assign, Statement
from ..access import (
    ColumnSum,
    is_column_reduction,
    memory_order,
    reads_of,
    reduced,
    reduction_of,
    window_indices,
    written,
)
from ..axes import merge_axes
from ..fusion import Group
from ..python import python
from ..stage import Context, flags_text, when_of
from .centring import Centred, centred, gathered_early
from .fused import allows_in_place
from .kernel import Kernel, kernel_of, lanes_call, tile_bounds, work_of
from .loops import LoopWriter
from .nests import Nest, lane_index
from .prefetching import bulk_reads, prefetch
from .vectors import VectorBody


@dataclass(frozen=True)
class Parts:
    """The kernel that reduces each part of the rows."""

    kernel: Kernel
    rows: str  # the extent that is cut into parts
    row_step: str
    batch: list[str]  # the kept extents that lie outside the rows
    columns: list[str]  # the others; vectors run along the last
    states: dict[str, str]  # the op of each buffer of suspended accumulators
    work: str
    when: str  # the flags under which there is anything to reduce, unless that is always
    follows: str = ""  # what the stage before writes, if the two can take a block of rows at a time


@dataclass(frozen=True)
class ColumnStage:
    statements: tuple[Statement, ...]
    stored: tuple[Tensor, ...]
    parts: Parts | None  # None if the column stage before has gathered them
    merge: Kernel
    turns: list[list[Statement]]  # what the second kernel computes after merging, in order
    lanes: str
    # Where two stages keep the cut that they share. Another alternative's stages may be listed between them.
    shared_cut: str = ""
    template = "cpu/columns.py.j2"

    def allows_in_place(self, written: Tensor, read: Tensor) -> bool:
        # The first kernel has read all it needs before the second stores anything.
        return allows_in_place(self.turns, written, read)

    def describe(self) -> str:
        names = ", ".join(statement.target.name for statement in self.statements)
        if self.parts is None:
            return f"column reduction: the parts that the one before has gathered, merged ({names})"
        return (
            f"column reduction: {self.parts.rows} rows in parts, which threads share, then merged ({names})"
        )


@dataclass(frozen=True)
class _Columns:
    """The loops of a column reduction, and the buffers in which its parts wait to be merged."""

    kept: tuple[Index, ...]
    batch: tuple[Index, ...]  # the first few of them, if they lie outside the rows
    rows: tuple[Index, ...]
    along: Index | None
    reductions: list[Statement]
    centred: dict[Statement, Centred]
    made: set[str]  # too late for the kernel that reduces the parts

    def op(self, statement: Statement) -> str:
        return self.centred[statement].op if statement in self.centred else _op(statement)

    def origin(self, body: VectorBody, form: Centred, mean: str) -> str:
        """Under flags by which the centre is given, a block is measured from that and needs no mean."""
        unknown = [read for read in reads(form.centre) if read.tensor.name in self.made]
        reached = reach([form.centre], TRUE, flags_only=True)
        if (is_unknown := either(reached[read] for read in unknown)) is TRUE:
            return mean
        given = substitute(form.centre, dict.fromkeys(unknown, Const(0.0)))
        return apply("simd.where", body(is_unknown), mean, body(given)).text

    def turns(self, group: Group) -> list[list[Statement]]:
        """The maps, with each centred sum on its own after those that find its centre."""
        turns: list[list[Statement]] = [[]]
        for statement in group.statements:
            if statement in self.centred:
                turns += [[statement], []]
            elif not reduced(statement):
                turns[-1].append(statement)
        return list(filter(None, turns))

    @property
    def states(self) -> dict[str, Statement]:
        return {f"_{statement.target.name}_parts": statement for statement in self.reductions}

    @property
    def outer(self) -> Nest:
        return Nest(self.kept, [], self.along if self.kept else None)

    @property
    def across(self) -> Nest:
        """The loops over a row's columns."""
        return replace(self.outer, loops=self.kept[len(self.batch) :])

    def inner(self, reductions: list[Statement]) -> Nest:
        return Nest(self.rows, reductions, None if self.kept else self.along, [Nest((), reductions, None)])

    def begin(self, writer: LoopWriter, is_one_block: bool = False) -> dict[str, str]:
        """Declares the accumulators. Gives each one's name, by its buffer."""
        writer.body.tensors |= dict.fromkeys(self.states)
        nest = self.inner(self.reductions)
        return {
            buffer: writer.begin(
                statement, nest, is_resumed=True, op=self.op(statement), is_one_block=is_one_block
            )
            for buffer, statement in self.states.items()
        }

    def slot(self, body: VectorBody, part: str) -> str:
        """Where a part's accumulators for the current columns are kept, counted in lanes."""
        if not self.kept:
            return body.let("slot", f"{part} * {body.width()}")
        *outer, last = self.kept
        pitch = Symbol(body.constant("pitch", "_parts.pitch"), Kind.INDEX) if outer else ONE
        position = row_major([*outer, body.first_lane(last)], [*(index.extent for index in outer), pitch])
        return body.let(
            "slot", f"{part} * {body.constant('part_size', '_parts.part_size')} + {body(position)}"
        )


def column_stages(groups: Sequence[Group], context: Context) -> dict[int, ColumnStage]:
    """The stages of those groups that are column reductions, by place."""
    passes = {p: merge_axes(g) for p, g in enumerate(groups) if is_column_reduction(g.statements[0])}
    stages: dict[int, ColumnStage] = {}
    for place, following in zip_longest(passes, list(passes)[1:]):
        if place in stages:
            continue
        first, between = passes[place], groups[place + 1 : following]
        own = _columns(first)
        late = gathered_early(first, between, passes[following]) if following else {}
        made = own.made | {s.target.name for group in between if late for s in group.statements}
        gathered = replace(own, reductions=[*own.reductions, *late], centred=own.centred | late, made=made)
        stages[place] = stage = _stage(first, own, gathered, context)
        if place and place - 1 not in passes and stage.parts and not stage.parts.when:
            follows = _followed(merge_axes(groups[place - 1]), gathered, context)
            stages[place] = replace(stage, parts=replace(stage.parts, follows=follows))
        if late:
            second, cut = passes[following], f"_{next(iter(late)).target.name}_cut"
            stages[following] = _stage(second, replace(_columns(second), centred=late), None, context)
            stages |= {each: replace(stages[each], shared_cut=cut) for each in (place, following)}
    return stages


def _followed(before: Group, columns: _Columns, context: Context) -> str:
    """A result of the stage before, if it goes over the same rows of the same data, each on its own."""
    statements, rows = before.statements, columns.rows
    if before.loops != rows or len(rows) != 1 or columns.batch or not columns.kept:
        return ""
    made, needed = {s.target.name for s in statements}, reads_of(columns.reductions)
    passed = [*map(written, statements), *(read for read in needed if read.tensor.name in made)]
    is_by_row = all(access.subscripts[:1] == rows for access in passed)
    is_plain = all(isinstance(s, Assign) and not window_indices(s) for s in statements)
    shares_data = any(
        read.subscripts == (*rows, *columns.kept) for read in {*needed} & {*reads_of(statements)}
    )
    stored = (s.target.name for s in statements if context.is_needed_outside(s.target, statements))
    return next(stored, "") if is_by_row and is_plain and shares_data else ""


def _columns(group: Group) -> _Columns:
    reductions = [statement for statement in group.statements if reduced(statement)]
    first = reductions[0]
    along = memory_order(first)[-1] if first.indices else lane_index(first)
    in_order = sorted(memory_order(first), key=lambda index: index is along)
    kept, rows = (
        tuple(index for index in in_order if index in part) for part in (first.indices, reduced(first))
    )
    batch = tuple(takewhile(kept.__contains__, in_order)) if isinstance(first, ColumnSum) else ()
    forms = {s: centred(s, group.statements[:place]) for place, s in enumerate(group.statements)}
    made = {statement.target.name for statement in group.statements}
    return _Columns(
        kept, batch, rows, along, reductions, {s: form for s, form in forms.items() if form}, made
    )


def _stage(group: Group, merged: _Columns, gathered: _Columns | None, context: Context) -> ColumnStage:
    stored = tuple(
        s.target for s in group.statements if context.is_needed_outside(s.target, group.statements)
    )
    return ColumnStage(
        statements=tuple(group.statements),
        stored=stored,
        parts=_parts(gathered, group, context) if gathered else None,
        merge=_merge_kernel(merged, group, stored, context),
        turns=merged.turns(group),
        lanes=lanes_call(merged.reductions),
    )


def _parts(columns: _Columns, group: Group, context: Context) -> Parts:
    when = when_of(columns.reductions)
    return Parts(
        kernel=_part_kernel(columns, context),
        rows=python(columns.rows[0].extent),
        row_step="LANES" if columns.rows[0] is columns.along else "1",
        batch=[python(index.extent) for index in columns.batch],
        columns=[python(index.extent) for index in columns.across.loops],
        states={buffer: columns.op(statement) for buffer, statement in columns.states.items()},
        work=work_of(columns.reductions, merges_lanes=False),
        when=flags_text(when, when_of(group.statements)),
    )


def _op(statement: Statement) -> str:
    reduction = reduction_of(statement)
    return reduction.op if reduction else ""


def _part_kernel(columns: _Columns, context: Context) -> Kernel:
    writer = LoopWriter(context, columns.reductions)
    body, cut = writer.body, columns.rows[0]
    totals = list(dict.fromkeys(form.total for form in columns.centred.values()))
    others = [statement for statement in columns.reductions if statement not in totals]
    bounds = tile_bounds(body, [cut, *columns.kept])
    start, stop = bounds[cut]
    part_rows = body.constant("part_rows", "_parts.part_rows")
    part = body.let("part", f"{start} // {part_rows}")
    block, height = body.names.new("block"), body.constant("block_rows", "_parts.block_rows")
    with (
        writer.loops(Nest(columns.batch, [], None), bounds),
        body.block(f"for {block} in range({start}, {stop}, {height}):"),
    ):
        block_stop = body.let("block_stop", f"min({block} + {height}, {stop})")
        ranges = bounds | {cut: (block, block_stop)}
        if fetched := bulk_reads(columns.reductions, columns.along):
            ahead = _ahead(columns, body, block)
            writer.prefetches = {
                others[0].target.name: [prefetch(read, ahead, columns.reductions) for read in fetched]
            }
        with writer.loops(columns.across, ranges):
            names = columns.begin(writer, is_one_block=bool(columns.kept) and len(columns.rows) == 1)
            if totals:
                with writer.loops(columns.inner(totals), ranges):
                    writer.leaf(totals)
                _centre_block(writer, columns, f"({block_stop} - {block})")
            with writer.loops(columns.inner(others), ranges):
                writer.fetch_ahead(others[0])
                writer.leaf([statement for statement in others if statement not in columns.centred])
                for statement, form in columns.centred.items():
                    term = body(form.term)
                    term = term if form.weight is None else f"({body(form.weight)}, {term})"
                    name = writer.accumulator(statement)
                    body.emit(f"{name} = simd.accumulate({name}, {term})")
            slot = columns.slot(body, part)
            # A reduction that is switched off is never stored, so its loads are compiled away.
            for buffer, name in names.items():
                with writer.only_when(columns.states[buffer].when):
                    with body.block(f"if {block} > {part} * {part_rows}:"):
                        body.emit(_merge(name, buffer, slot))
                    body.emit(f"simd.suspend({buffer}, {slot}, {name})")
    return kernel_of(body, bounds, columns.reductions)


def _centre_block(writer: LoopWriter, columns: _Columns, height: str) -> None:
    body = writer.body
    body.emit("# The block is still in cache: measure it from its own mean.")
    count = " * ".join([height, *(body(index.extent) for index in columns.rows[1:])])
    share = body.let("share", f"1 / simd.cast({count}, {body.constant('REAL', 'plan.real')})")
    origins: dict[str, str] = {}
    for statement, form in columns.centred.items():
        origin = columns.origin(body, form, f"simd.per_lane({writer.accumulator(form.total)}) * {share}")
        origins[origin] = origins.get(origin) or body.let("origin", origin)
        name = writer.accumulator(statement)
        body.emit(f"{name} = simd.centred({name}, {origins[origin]})")


def _ahead(columns: _Columns, body: VectorBody, block: str) -> Expr:
    """A block is read down its columns, but the next is best fetched in the order of memory."""

    def parameter(name: str) -> Expr:
        return Symbol(body.constant(name, f"_parts.{name}"), Kind.INDEX)

    if len(columns.rows) != 1 or len(columns.across.loops) != 1:
        return parameter("ahead")
    first_row = Index("block", ONE)
    body.names.alias(first_row, block)
    row, column = columns.rows[0] - first_row, body.first_lane(columns.kept[-1])
    return parameter("ahead") + row * parameter("ahead_by_row") + column * parameter("ahead_by_column")


def _merge_kernel(columns: _Columns, group: Group, stored: Sequence[Tensor], context: Context) -> Kernel:
    writer = LoopWriter(context, group.statements)
    body = writer.body
    writer.in_memory = {tensor.name for tensor in stored}
    bounds = tile_bounds(body, columns.kept)
    with writer.loops(columns.outer, bounds, forks=False):
        names, part = columns.begin(writer), body.names.new("part")
        with body.block(f"for {part} in range({body.constant('part_count', '_parts.part_count')}):"):
            slot = columns.slot(body, part)
            for buffer, name in names.items():
                body.emit(_merge(name, buffer, slot))
        for statement in columns.reductions:
            if statement not in columns.centred:
                writer.finish(statement, is_across_lanes=not columns.kept)
        for turn in columns.turns(group):
            if turn[0] in columns.centred:
                _finish_centred(writer, columns, turn[0])
            else:
                writer.leaf(turn)
    return kernel_of(body, bounds, group.statements)


def _finish_centred(writer: LoopWriter, columns: _Columns, statement: Statement) -> None:
    body = writer.body
    centre = body(columns.centred[statement].centre)
    result = body.let("moved", f"simd.about({writer.accumulator(statement)}, {centre})")
    is_needed = "" if statement.when is TRUE else f"{body.code(statement.when).within(Binding.NOT)} and "
    with body.block(f"if {is_needed}simd.any_not_finite({result}, {body.lanes}):", columns.kept):
        body.emit("# An infinity cannot be moved to another centre, so sum as written.")
        rows = columns.inner([statement])
        accumulator = writer.begin(statement, rows, is_resumed=True)
        with writer.loops(rows, {}):
            writer.leaf([statement])
        body.emit(f"{result} = simd.finite_or({result}, simd.per_lane({accumulator}))")
    writer.conclude(statement, result)


def _merge(accumulator: str, buffer: str, slot: str) -> str:
    return f"{accumulator} = simd.merge({accumulator}, {buffer}, {slot})"
