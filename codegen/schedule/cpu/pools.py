"""The stage for a window over one array, or its transpose. The runtime has its kernels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ...ir.build import ONE, ZERO, is_call, product
from ...ir.cost import is_switch
from ...ir.kinds import Kind
from ...ir.nodes import Expr, Read, Reduce, Role, Tensor
from ...ir.program import Assign, Program, Statement
from ..access import is_position_of, tensors_read, written
from ..code import stated
from ..python import python
from ..stage import Stage
from ..windows import Window, window_of

_SEARCHES = {"argmax": "max", "argmin": "min"}


@dataclass(frozen=True)
class PoolStage:
    statements: tuple[Statement, ...]
    stored: tuple[Tensor, ...]
    window: Window
    arguments: list[str]
    template = "cpu/pool.py.j2"

    @property
    def math(self) -> list[str]:
        return [stated(s) for s in self.statements if not isinstance(s.value, Read)]

    @property
    def geometry(self) -> list[str]:
        window, axes = self.window, []
        for axis in window.axes:
            sizes = [axis.elements, axis.windows, axis.tap.extent, axis.stride, axis.dilation, axis.low]
            for usual in (ZERO, ONE, ONE):
                if sizes[-1] is not usual:
                    break
                sizes.pop()
            axes.append(f"plan.window({', '.join(map(python, sizes))})")
        planes, channels = (python(product(i.extent for i in each)) for each in (window.before, window.after))
        return [planes, f"[{', '.join(axes)}]", *[channels] * bool(window.after)]

    def allows_in_place(self, written: Tensor, read: Tensor) -> bool:
        return False

    def describe(self) -> str:
        form = "transposed window" if self.window.is_transposed else "window"
        taps, targets = (", ".join(each.name for each in part) for part in (self.window.taps, self.stored))
        return f"{form}: a pass for each of {taps}, a block at a time ({targets})"


def carve_pools(program: Program, units: Sequence[Statement | Stage]) -> list[Statement | Stage]:
    """The units, with a stage in place of each window that the runtime takes."""
    carved = list(units)
    # Transposed ones go first, since they may take in a search.
    windows = [(s, window) for s in units if isinstance(s, Assign) and (window := window_of(s))]
    for statement, window in sorted(windows, key=lambda pair: not pair[1].is_transposed):
        free = [unit for unit in carved if isinstance(unit, Assign)]
        if statement in free and (stage := _Finder(program, free, statement, window).stage()):
            # A sum may have to wait for its factors. Of an extremum's two results, one may be needed sooner.
            place = stage.statements[-1] if _is_sum(statement) else statement
            carved[carved.index(place)] = stage
            carved = [unit for unit in carved if unit not in stage.statements]
    return carved


@dataclass(frozen=True)
class _Finder:
    program: Program
    free: Sequence[Assign]  # which no stage has yet
    statement: Assign
    window: Window

    def stage(self) -> PoolStage | None:
        return self._spread() if self.window.is_transposed else self._reduced()

    @property
    def _reduction(self) -> Reduce:
        assert isinstance(self.statement.value, Reduce)
        return self.statement.value

    def _reduced(self) -> PoolStage | None:
        reduction, source = self._reduction, self.window.source(self._reduction.body)
        name = _SEARCHES.get(reduction.op, reduction.op)
        kinds = {"sum": [Kind.FLOAT]} | dict.fromkeys(("max", "min"), [Kind.FLOAT, Kind.INT])
        if source is None or source.kind not in kinds.get(name, ()) or self.window.conditions:
            return None
        makers = [self._sibling(op) for op in (name, f"arg{name}")]
        statements: list[Assign] = []
        stored, arguments = [], [f'"{name}"', source.name]
        for keyword, maker in zip(("values", "positions"), makers, strict=True):
            if maker:
                reader, factor = self._taken_reader(maker, may_scale=name == "sum")
                statements += filter(None, [maker, reader])
                stored.append((reader or maker).target)
                arguments += [f"{keyword}={stored[-1].name}", *factor]
        ordered = tuple(sorted(statements, key=self.program.statements.index))
        return PoolStage(ordered, tuple(stored), self.window, arguments)

    def _sibling(self, op: str) -> Assign | None:
        """The statement with that reduction of the same terms."""
        own, terms = self.statement, self._reduction
        wanted = own.indices, own.when, Reduce(op, terms.indices, terms.body, terms.where)
        return next(
            (s for s in self.free[self.free.index(own) :] if (s.indices, s.when, s.value) == wanted), None
        )

    def _sole_reader(self, maker: Assign) -> Statement | None:
        readers = [s for s in self.program.statements if maker.target in tensors_read([s])]
        return readers[0] if len(readers) == 1 and maker.target.role is Role.TEMPORARY else None

    def _taken_reader(self, maker: Assign, may_scale: bool = False) -> tuple[Assign | None, list[str]]:
        """The statement that only copies the results or scales them, and the argument that says by what."""
        reader, result = self._sole_reader(maker), written(maker)
        if reader not in self.free or not isinstance(reader, Assign) or reader.target.role is Role.UPDATE:
            return None, []
        is_same_kind = (reader.target.kind, result.kind) in ((result.kind,) * 2, (Kind.INT, Kind.INDEX))
        if (reader.indices, reader.when) != (maker.indices, maker.when) or not is_same_kind:
            return None, []
        if reader.value is result:
            return reader, []
        if may_scale and (scaled := self.window.scaled(reader.value)) and scaled[0] is result:
            return reader, [_factor_argument(reader.value, scaled[1])]
        return None, []

    def _spread(self) -> PoolStage | None:
        window, body, statements = self.window, self._reduction.body, [self.statement]
        arguments = []
        if scaled := window.scaled(body):
            body, arguments = scaled[0], [_factor_argument(body, scaled[1])]
        source = window.source(body)
        if source is None or source.kind is not Kind.FLOAT:
            return None
        match window.conditions:
            case []:
                pass
            case [test] if (
                not scaled and is_call(test, "eq") and is_position_of(test.children[1], window.taps)
            ):
                if (picks := self._picks(test.children[0], statements)) is None:
                    return None
                arguments.append(f"picks={picks}")
            case _:
                return None
        reader, _ = self._taken_reader(self.statement)
        target = (reader or self.statement).target
        statements += filter(None, [reader])
        return PoolStage(tuple(statements), (target,), window, [source.name, target.name, *arguments])

    def _picks(self, pick: Expr, statements: list[Assign]) -> str | None:
        """The argument that says which tap each source goes to. A search that it takes in joins the list."""
        if is_switch(pick) and not is_switch(pick.children[1]):
            flag, *arms = pick.children
            chosen, other = (self._picks(arm, statements) for arm in arms)
            return chosen and other and f"{chosen} if {python(flag)} else {other}"
        stored = self.window.source(pick.children[0] if is_call(pick, "to_index") else pick)
        if stored is None or stored.kind not in (Kind.INDEX, Kind.INT):
            return None
        maker = next((s for s in self.free if s.target is stored), None)
        if maker and self._sole_reader(maker) is self.statement and (searched := window_of(maker)):
            search = maker.value
            assert isinstance(search, Reduce)
            source = searched.source(search.body)
            is_plain = (
                search.op in _SEARCHES and source and source.kind is Kind.FLOAT and not searched.conditions
            )
            if is_plain and source and searched.geometry == self.window.geometry and maker not in statements:
                statements.insert(0, maker)
                return f'plan.found("{search.op}", {source.name})'
        return stored.name


def _is_sum(statement: Assign) -> bool:
    return isinstance(statement.value, Reduce) and statement.value.op == "sum"


def _factor_argument(scaling: Expr, table: Tensor) -> str:
    return f"{'divisors' if is_call(scaling, 'div') else 'factors'}={table.name}"
