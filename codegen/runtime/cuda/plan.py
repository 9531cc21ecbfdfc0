"""What a schedule tells the GPU to do for one problem: a list of launches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..common.numbers import LARGEST_FIXED, ceil_divide
from ..common.parameters import Kernel, Scope, bind
from ..device import Buffer, Problem, Real
from . import kernels
from .compiling.compiler import Specialisation
from .parameters import Array, Fixed, Source, Temporary, divisor, integer, parameter, size
from .sharing import MOST_LANES, Chip, Data, Loop, Sharing, merging, share, share_rows
from .threads.machine import WARP, DType, is_float
from .threads.staging import take_apart
from .threads.team import MOST_FIELDS, Axis, Phase, Team
from .threads.tensors import Tensor
from .threads.tiles import BOOL, CHUNKS, INT32, INT64, LANES, SCALAR, Cast, Count, Tile

_FEW_STEPS = 8  # that a sum may take without making up for its rounding


@dataclass(frozen=True)
class Launch:
    specialisation: Specialisation
    parameters: Sequence[tuple[Source, DType]]
    grid: tuple[int, int]
    shared_bytes: int


class Plan:
    def __init__(self, problem: Problem, chip: Chip, *, aligned: bool) -> None:
        self.problem, self.chip = problem, chip
        self.real = problem.real
        self.aligned = aligned  # whether every buffer starts where a 128-bit access may
        self.launches: list[Launch] = []
        self.in_place: set[tuple[int, int]] = set()  # (written, read) slots that may be the very same array

    # What schedules call.

    @staticmethod
    def each(extent: int, *, gathered: bool = False, crosswise: bool = False) -> Loop:
        """A loop over outputs. Along it, data may be `gathered`, or contiguous while results are not."""
        return Loop(extent, is_gathered=gathered, is_crosswise=crosswise)

    @staticmethod
    def over(extent: int, *, gathered: bool = False) -> Loop:
        """A loop over terms."""
        return Loop(extent, is_reduced=True, widest=1 if gathered else MOST_LANES)

    @staticmethod
    def window(extent: int, coefficient: int = 1, divisor: int = 1) -> Loop:
        """A loop over terms that is unrolled when it is short. See `simt.in_phase` for the taps it skips."""
        taps = ceil_divide(extent, divisor) if abs(coefficient) == 1 and divisor > 0 else extent
        return Loop(taps, is_reduced=True, is_window=taps <= LARGEST_FIXED, widest=1)

    abs = staticmethod(abs)  # a spec may give that name to something else

    @staticmethod
    def small(value: int) -> int:
        """Compiles a value into the kernel, unless it is large."""
        return Fixed(value) if abs(value) <= LARGEST_FIXED else value

    @staticmethod
    def positions(among: int) -> Temporary:
        """In place of a dtype: the narrowest that holds the results of an `argmax`."""
        return Temporary(np.min_scalar_type(-max(among, 1)), 0, holds_positions=True)

    @staticmethod
    def temporary(kind: DType | Temporary, count: int) -> Temporary:
        return replace(kind, size=count) if isinstance(kind, Temporary) else Temporary(kind, count)

    def allow_in_place(self, written: Buffer, *read: Buffer) -> None:
        self.in_place |= {(written.slot, b.slot) for b in read if b.dtype.itemsize == written.dtype.itemsize}

    def run(
        self,
        kernel: Kernel,
        scope: Scope,
        loops: Sequence[Loop],
        /,
        *,
        reductions: int = 0,
        reducing: bool = True,
        reach: int = 0,
        **given: Any,
    ) -> None:
        """Launches a sweep. `reach` bounds its index arithmetic. Flags may stop it `reducing`.

        The kernel takes its team, and then what `bind` finds.
        """
        kernel, arguments = self._bind(kernel, given, scope)
        self._sweep(kernel, loops, arguments, reach, reductions, reducing)

    def run_rows(
        self,
        kernel: Kernel,
        scope: Scope,
        loops: Sequence[Loop],
        /,
        *,
        held: Sequence[Array],
        reach: int = 0,
        **given: Any,
    ) -> bool:
        """Launches a kernel that keeps a row of each `held` array in registers, unless they do not fit."""
        kernel, arguments = self._bind(kernel, given, scope)
        words = sum(ceil_divide(self._working(array, INT32).itemsize, 4) for array in held if array.size)
        sharing = share_rows(loops, self.chip, self._data(arguments), max(words, 1))
        if sharing is not None:
            self._run_team(kernel, sharing, arguments, reach, steps=Fixed(1))
        return sharing is not None

    def scatter(
        self,
        kernel: Kernel,
        scope: Scope,
        loops: Sequence[Loop],
        /,
        *,
        adds: bool,
        reach: int = 0,
        **given: Any,
    ) -> None:
        """Launches a kernel that adds into its first tensor, which starts from zero unless it `adds`.

        The sums are gathered aside if they are wider than that tensor, so that it is rounded once.
        """
        kernel, (target, *arguments) = self._bind(kernel, given, scope)
        dtype, terms = target.dtype, math.prod(loop.extent for loop in loops)
        if dtype.kind in "biu":
            dtype = INT32 if dtype.itemsize < 4 else dtype  # the narrowest that adds atomically
        else:
            # Where many terms meet in each element, neither their number nor their order shows in float64.
            dtype = np.promote_types(self._working(target, INT32), "f8" if terms >= target.size else "f4")
        sums = target if dtype == target.dtype else Temporary(dtype, target.size)
        if sums is not target or not adds:
            self.convert(sums, target if adds else Temporary(dtype, 0))
        self._sweep(kernel, [replace(loop, widest=1) for loop in loops], [sums, *arguments], reach)
        if sums is not target:
            self.convert(target, sums)

    def convert(self, target: Array, source: Array) -> None:
        """Copies elements, or writes zeros if the source is empty."""
        self.run(
            kernels.convert, {}, [self.each(target.size)], target=target, source=source, count=target.size
        )

    # What any kind of stage builds on.

    def index_type(self, arguments: Sequence[Any], *magnitudes: int) -> DType:
        """int32 if it holds every offset into these arrays, these integers and the magnitudes."""
        numbers = [
            a.size if isinstance(a, Array) else abs(a) for a in arguments if isinstance(a, Array | int)
        ]
        return INT32 if max(0, *numbers, *magnitudes) < self.chip.narrow_limit else INT64

    def launch(
        self,
        kernel: Kernel,
        arguments: Sequence[Any],
        *,
        index: DType,
        grid: tuple[int, int],
        threads: int,
        shared_bytes: int = 0,
    ) -> None:
        """Arrays become tensors, numbers tiles and dtypes casts. Dataclasses of tiles pass as they are."""
        if grid[0] and grid[1]:
            forms, parameters = take_apart(tuple(self.argument(value, index) for value in arguments))
            self.launches.append(
                Launch(Specialisation(kernel, forms, threads), parameters, grid, shared_bytes)
            )

    def argument(self, value: Any, index: DType) -> Any:
        if isinstance(value, Array):
            address = parameter(value, np.uint64) if value.size else None
            return Tensor(address, value.dtype, self._working(value, index), self.aligned)
        if isinstance(value, bool | np.bool_):
            return Tile(BOOL, SCALAR, (np.bool_(value),))
        if isinstance(value, int):
            return integer(size(value), index)
        if isinstance(value, Real | float):
            return parameter(value, self.real)
        return Cast(value) if isinstance(value, np.dtype) else value

    def _bind(self, kernel: Kernel, given: Scope, scope: Scope) -> tuple[Kernel, list[Any]]:
        return bind(kernel, 1, given, scope, self.real, self.small)

    def _data(self, arguments: Sequence[Any]) -> Data:
        arrays = (argument for argument in arguments if isinstance(argument, Array))
        return Data(*max((array.size, array.dtype.itemsize) for array in arrays), self.aligned)

    def _working(self, array: Array, index: DType) -> DType:
        if isinstance(array, Temporary) and array.holds_positions:
            return np.promote_types(array.dtype, index)
        if is_float(array.dtype):
            return self.real
        return np.promote_types(array.dtype, self.real) if array.dtype.kind == "c" else array.dtype

    def _sweep(
        self,
        kernel: Kernel,
        loops: Sequence[Loop],
        arguments: Sequence[Any],
        reach: int,
        reductions: int = 0,
        reducing: bool = True,
    ) -> None:
        if not reducing:
            loops = [replace(loop, extent=1) if loop.is_reduced else loop for loop in loops]
        sharing = share(loops, self.chip, self._data(arguments))
        if sharing.parts == 1:
            self._run_team(kernel, sharing, arguments, reach, steps=None if reducing else Fixed(0))
            return
        outputs = math.prod(loop.extent for loop in sharing.kept)
        partials = Temporary(_widest(arguments), reductions * MOST_FIELDS * sharing.parts * outputs)
        self._run_team(kernel, sharing, arguments, reach, Phase.PARTS, partials)
        self._run_team(kernel, merging(sharing), arguments, reach, Phase.MERGE, partials, Fixed(0))

    def _run_team(
        self,
        kernel: Kernel,
        sharing: Sharing,
        arguments: Sequence[Any],
        reach: int,
        phase: Phase = Phase.WHOLE,
        partials: Temporary | None = None,
        steps: int | None = None,
    ) -> None:
        if sharing.blocks == 0:
            return
        counts = (math.prod(loop.extent for loop in loops) for loops in (sharing.kept, sharing.reduced))
        index = self.index_type([*arguments, partials], reach, sharing.columns, *counts)
        if steps is None:
            is_known = (
                all(loop.is_window or loop.extent == 1 for loop in sharing.reduced) or not sharing.steps
            )
            steps = Fixed(sharing.steps) if is_known else sharing.steps
        team = Team(
            tuple(_axis(sharing, loop, index) for loop in sharing.kept),
            tuple(_axis(sharing, loop, index) for loop in sharing.reduced),
            Count(index, SCALAR, integer(steps, index).items),
            sharing.threads,
            sharing.width,
            sharing.members,
            sharing.depth,
            sharing.taps,
            steps > _FEW_STEPS or not isinstance(steps, Fixed),
            phase,
            integer(sharing.parts, index) if partials else None,
            self.argument(partials, index) if partials else None,
        )
        spans_warps = sharing.width * sharing.members > WARP
        board = sharing.threads // WARP * sharing.width * (1 if sharing.is_by_rows else sharing.lanes)
        self.launch(
            kernel,
            (team, *arguments),
            index=index,
            grid=(sharing.blocks, sharing.parts if phase is Phase.PARTS else 1),
            threads=sharing.threads,
            shared_bytes=board * _widest(arguments).itemsize if spans_warps else 0,
        )


def _axis(sharing: Sharing, loop: Loop, index: DType) -> Axis:
    cut = sharing.cut(loop)
    runs, cells = loop.extent // cut.run, max(cut.cells(loop), 1)
    if loop.extent == 1 or loop.is_window:
        runs, cells = Fixed(runs), Fixed(cells)
    run_axis = LANES if loop is sharing.innermost or cut.run == 1 else CHUNKS
    return Axis(integer(runs, index), divisor(cells, index), cut.run, run_axis, cut.chunks, cut.patch)


def _widest(arguments: Sequence[Any]) -> DType:
    """A dtype with room for any field of an accumulator."""
    is_complex = any(isinstance(argument, Array) and argument.dtype.kind == "c" for argument in arguments)
    return np.dtype(np.complex128 if is_complex else np.int64)
