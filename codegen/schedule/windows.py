"""Windows: reductions over taps `r` that read at `o * stride + r * dilation - low`.

A transposed window, such as a window's gradient, reads at `(i - r * dilation + low) / stride`. As written it
tries every `r` for every `i`, though most do not divide.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..ir.affine import affine
from ..ir.build import ONE, all_of, conjuncts, is_call
from ..ir.kinds import Kind
from ..ir.nodes import TRUE, Const, Expr, Index, Read, Reduce, Role, Symbol, Tensor, call, reads, substitute
from ..ir.program import Assign, Scatter, Statement
from ..ir.simplify import simplify
from .access import domain, reduction_of
from .code import Names
from .python import is_plannable


@dataclass(frozen=True)
class Axis:
    """The result at `position` reads at `source`, on an axis of `size`."""

    source: Expr
    size: Expr
    position: Index
    tap: Index
    stride: Expr
    dilation: Expr
    low: Expr
    is_transposed: bool

    @property
    def elements(self) -> Expr:
        return self.position.extent if self.is_transposed else self.size

    @property
    def windows(self) -> Expr:
        return self.size if self.is_transposed else self.position.extent

    @property
    def source_index(self) -> Index:
        size = self.size
        return Index(size.name.lower() if isinstance(size, Symbol) else f"{self.position.name}_source", size)

    @property
    def divides(self) -> Expr:
        return call("divisible", *self.source.children) if is_call(self.source, "exact_div") else TRUE

    @property
    def is_inside(self) -> Expr:
        return call("inside", self.source, self.size)


def _axis(source: Expr, size: Expr, statement: Statement, reduction: Reduce) -> Axis | None:
    is_divided = is_call(source, "exact_div")
    numerator, divisor = source.children if is_divided else (source, ONE)
    form = affine(numerator)
    if form is None or len(form.terms) != 2 or divisor.free_indices or size.free_indices:
        return None
    position, tap = sorted(form.terms, key=lambda index: index in reduction.indices)
    if position not in statement.indices or tap not in reduction.indices:
        return None
    stride, dilation = form.terms[position], form.terms[tap]
    # With a stride of 1 nothing is divided, and only the direction of the taps tells the two apart.
    if not is_divided and not (stride is ONE and reduction.op == "sum" and _is_negated(dilation)):
        return Axis(source, size, position, tap, stride, dilation, simplify(-form.offset), False)
    axis = Axis(source, size, position, tap, divisor, simplify(-dilation), form.offset, True)
    return axis if stride is ONE else None


def _is_negated(step: Expr) -> bool:
    return is_call(step, "neg") or (isinstance(step, Const) and step.value < 0)


def transposed_axes(statement: Statement) -> list[Axis]:
    """An axis for each reduced index, or none at all."""
    reduction = reduction_of(statement)
    if reduction is None or reduction.op != "sum":
        return []
    guards = conjuncts(reduction.where)
    bounds = [g.children for g in guards if is_call(g, "inside") and is_call(g.children[0], "exact_div")]
    axes = [axis for source, size in bounds if (axis := _axis(source, size, statement, reduction))]
    is_whole = tuple(axis.tap for axis in axes) == reduction.indices and all(
        a.divides in guards for a in axes
    )
    return axes if is_whole and len({axis.position for axis in axes}) == len(axes) else []


def by_phases(statement: Statement) -> Statement:
    """Visits only the taps that divide: one in each `stride`. It needs positive strides and no dilation."""
    axes, reduction = transposed_axes(statement), reduction_of(statement)
    assert reduction is not None
    changes: dict[Expr, Expr] = {}
    steps, in_window = [], []
    for axis in axes:
        padded = simplify(axis.position + axis.low)
        step = Index(
            f"{axis.tap.name}_step", call("floordiv", axis.tap.extent + axis.stride - 1, axis.stride)
        )
        changes[axis.source] = call("floordiv", padded, axis.stride) - step
        changes[axis.tap] = call("mod", padded, axis.stride) + step * axis.stride
        steps.append(step)
        is_tap = call("inside", changes[axis.tap], axis.tap.extent)
        if axis.position is statement.indices[-1]:
            # The same tests in forms that need no division in each lane.
            is_tap = call("or", call("eq", axis.tap.extent, axis.stride), is_tap)
            changes[axis.is_inside] = call("inside", padded - step * axis.stride, axis.size * axis.stride)
        in_window.append(is_tap)
    changes |= {axis.divides: TRUE for axis in axes}
    body = substitute(reduction.body, changes)
    where = all_of(substitute(guard, changes) for guard in conjuncts(reduction.where))
    return replace(statement, value=Reduce("sum", tuple(steps), body, all_of([*in_window, where])))


def as_overlap_add(statement: Statement) -> Statement:
    """Frames that have their taps for a last axis are added where they lie, with vectors along the taps."""
    axes, reduction = transposed_axes(statement), reduction_of(statement)
    if reduction is None or len(axes) != 1 or statement.indices[1:][-1:] != (axes[0].position,):
        return statement
    (axis,), leading = axes, statement.indices[:-1]
    has_frames = any(read.subscripts[-2:] == (axis.source, axis.tap) for read in reads(reduction))
    if not has_frames or axis.dilation is not ONE or (frame := axis.source_index) in domain(statement):
        return statement
    position = simplify(frame * axis.stride + axis.tap - axis.low)
    changes = {axis.source: frame, axis.position: position, axis.is_inside: TRUE}
    changes[axis.divides] = call("ne", axis.stride, 0)
    guards = [call("inside", position, axis.position.extent), substitute(reduction.where, changes)]
    term, where = substitute(reduction.body, changes), simplify(all_of(guards))
    return Scatter(
        statement.target, (*leading, position), (*leading, frame, axis.tap), term, where, statement.when
    )


@dataclass(frozen=True)
class Window:
    """Over neighbouring axes of an array, whose other axes the result keeps as they are."""

    before: tuple[Index, ...]
    axes: tuple[Axis, ...]
    after: tuple[Index, ...]
    conditions: list[Expr]  # on the terms, besides that they exist

    @property
    def is_transposed(self) -> bool:
        return self.axes[0].is_transposed

    @property
    def taps(self) -> tuple[Index, ...]:
        return tuple(axis.tap for axis in self.axes)

    @property
    def positions(self) -> tuple[Index, ...]:
        return tuple(axis.position for axis in self.axes)

    @property
    def geometry(self) -> list[object]:
        """What a window and its transpose have in common."""
        axes = [(a.elements, a.windows, a.tap.extent, a.stride, a.dilation, a.low) for a in self.axes]
        return [[index.extent for index in self.before], axes, [index.extent for index in self.after]]

    def spanning(self, middle: Sequence[Expr]) -> tuple[Expr, ...]:
        return *self.before, *middle, *self.after

    def source(self, term: Expr) -> Tensor | None:
        """The tensor, if the term is just its element under the tap."""
        dims = [
            *(i.extent for i in self.before),
            *(a.size for a in self.axes),
            *(i.extent for i in self.after),
        ]
        is_element = isinstance(term, Read) and term.subscripts == self.spanning(
            [a.source for a in self.axes]
        )
        return (
            term.tensor if isinstance(term, Read) and is_element and list(term.tensor.dims) == dims else None
        )

    def scaled(self, value: Expr) -> tuple[Expr, Tensor] | None:
        """If it multiplies or divides something by a table's number for each window: both of those."""
        subscripts = tuple(axis.source if self.is_transposed else axis.position for axis in self.axes)
        for operand, factor in _scalings(value):
            is_table = (
                isinstance(factor, Read) and factor.kind is Kind.FLOAT and factor.subscripts == subscripts
            )
            if (
                isinstance(factor, Read)
                and is_table
                and factor.tensor.dims == tuple(a.windows for a in self.axes)
            ):
                return operand, factor.tensor
        return None


def _scalings(value: Expr) -> list[tuple[Expr, ...]]:
    """Each way to see it as something and its factor or divisor."""
    return [value.children, value.children[::-1]][: 2 if is_call(value, "mul") else is_call(value, "div")]


def window_of(statement: Statement) -> Window | None:
    reduction = reduction_of(statement)
    windows = (_window(statement, reduction, read) for read in reads(reduction.body)) if reduction else ()
    return next(filter(None, windows), None)


def _window(statement: Statement, reduction: Reduce, read: Read) -> Window | None:
    pairs = zip(read.subscripts, read.tensor.dims, strict=True)
    found = {place: axis for place, pair in enumerate(pairs) if (axis := _axis(*pair, statement, reduction))}
    axes, start = tuple(found.values()), min(found, default=0)
    before, after = statement.indices[:start], statement.indices[start + len(axes) :]
    guards = {guard for axis in axes for guard in (axis.is_inside, axis.divides)}
    window = Window(
        before, axes, after, [guard for guard in conjuncts(reduction.where) if guard not in guards]
    )
    is_whole = (
        window.taps == reduction.indices
        and statement.indices == window.spanning(window.positions)
        and window.source(read)
        and len({axis.is_transposed for axis in axes}) == 1
        and (reduction.op == "sum" or not window.is_transposed)
        and all(is_plannable(size) for axis in axes for size in (axis.stride, axis.dilation, axis.low))
    )
    return window if is_whole else None


def with_terms_stored(statement: Statement, names: Names) -> list[Statement]:
    """If a window's term is a function of the element under the tap, works it out once for each element."""
    window, reduction = window_of(statement), reduction_of(statement)
    if window is None or reduction is None or reduction.body.kind is not Kind.FLOAT:
        return []
    scaled = window.is_transposed and not window.conditions and window.scaled(reduction.body)
    # Along a single axis, the fused loops lose too little to pay for a pass.
    is_cheap = len(window.axes) == 1 and not window.is_transposed
    if is_cheap or window.source(scaled[0] if scaled else reduction.body):
        return []
    sources = {axis.source: axis.source_index for axis in window.axes}
    indices, term = (*window.before, *sources.values(), *window.after), substitute(reduction.body, sources)
    if len(set(indices)) < len(indices) or any(
        i in term.free_indices for i in (*window.taps, *window.positions)
    ):
        return []
    dims = tuple(index.extent for index in indices)
    stored = Tensor(names.new(f"{statement.target.name}_term"), Kind.FLOAT, dims, Role.TEMPORARY)
    element = Read(stored, window.spanning(list(sources)))
    return [
        Assign(stored, indices, term, statement.when),
        replace(statement, value=Reduce(reduction.op, reduction.indices, element, reduction.where)),
    ]
