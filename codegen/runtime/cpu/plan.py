"""What a generated schedule talks to: it asks for memory and tiles, and lists the kernels to run."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import cache
from ..common.numbers import LARGEST_FIXED
from ..common.parameters import Kernel, Scope, bind, parameters
from ..device import NO_AXES, Buffer, Executable, Problem, Real, Schedule
from . import target, tiling
from .allocation import aligned_empty
from .compiling import compiler
from .copying import chunks, planes, reorders, slices
from .launching import in_step, script
from .launching.script import Frame, Launch
from .launching.slabs import Batch
from .launching.stage import SLACK_BYTES, Argument, Fixed, Scratch, Stage, Temporary, Tiles, compile_on_words
from .vectors import turning
from .vectors.reductions import STATE_WORDS
from .vectors.vector import DType
from .windows.blocks import Planes, Window
from .windows.planning import Found, Windows

_MAX_TABLE_BYTES = 1 << 16
_MAX_LANES = 32


class Plan:
    tiles, axis = staticmethod(tiling.tiles), staticmethod(slices.axis)
    window, found = Window, Found

    def __init__(self, problem: Problem, cores: int = target.CORES) -> None:
        self.cores = cores  # that share each stage
        self.real, self.precise = problem.real, problem.precise
        self.launches: list[Launch] = []
        self._problem = problem
        arguments = problem.arguments.values()
        self._buffers = sorted(
            (a for a in arguments if isinstance(a, Buffer)), key=lambda buffer: buffer.slot
        )
        # With no elements to write nothing runs, as the other axes of an empty array may be of any length.
        self._has_results = any(buffer.written and buffer.size for buffer in self._buffers)
        self._real_count = sum(isinstance(argument, Real) for argument in arguments)
        self._next_slot = len(self._buffers) + self._real_count
        self._in_place: set[tuple[int, int]] = set()
        self._batch: Batch | None = None
        self._work = 0.0
        self._is_taken = self._is_possible = self._was_taken = True
        # What is known before any call, by slot: the array, and a key that says how it came from
        # a prepared op's constants, if it did.
        self._known: dict[int, tuple[np.ndarray[Any, Any], Hashable]] = {
            slot: (array, slot) for slot, array in problem.constants.items()
        }

    def temporary(self, dtype: DTypeLike, size: int, over: Buffer | None = None) -> Buffer:
        """Uninitialised memory that all threads see, for one call. It may be that of the temporary `over`."""
        self._next_slot += 1
        fits = over and (over.dtype, over.size) == (np.dtype(dtype), size)
        return Temporary(self._next_slot - 1, np.dtype(dtype), size, over=over if fits else None)

    def table(self, words: ArrayLike) -> Buffer:
        """Integers that are kept with the plan."""
        array = np.array(words, np.int64)
        buffer = self.temporary(array.dtype, array.size)
        self._known[buffer.slot] = np.append(array, np.zeros(SLACK_BYTES // array.itemsize, np.int64)), None
        return buffer

    def scratch(self, dtype: DTypeLike, size: int) -> Scratch:
        return Scratch(np.dtype(dtype), size)

    def tile(self, tensor: Buffer, columns: int, lanes: int) -> Scratch:
        """Scratch for a block of a tensor's rows, turned on its side."""
        return Scratch(turning.tile_dtype(tensor.dtype, self.real), (columns + turning.SPARE_COLUMNS) * lanes)

    def tile_in(self, tensor: Buffer, columns: int, lanes: int) -> tuple[Scratch, compiler.Code]:
        """A tile, and the address of the routine that fills it."""
        return self.tile(tensor, columns, lanes), turning.routine(tensor.dtype, self.real, lanes, True)

    def tile_out(self, tensor: Buffer, columns: int, lanes: int) -> tuple[Scratch, compiler.Code]:
        """A tile, and the address of the routine that stores it."""
        return self.tile(tensor, columns, lanes), turning.routine(tensor.dtype, self.real, lanes, False)

    def suits_turning(self, rows: int, length: int, columns: int, *, longest: float) -> bool:
        """Whether to run lanes across rows of this length, which pays up to `longest` vectors."""
        return tiling.suits_turning(rows, length, columns, longest, self.lanes(self.real), self.real.itemsize)

    def allow_in_place(self, written: Buffer, *read: Buffer) -> None:
        """The written array may be the very same as any of these."""
        if self._is_taken:
            self._in_place |= {(written.slot, buffer.slot) for buffer in read}

    def block_rows(self, length: int) -> int:
        """One row, if results are streamed: a longer burst of such stores would stall the core."""
        all_bytes = sum(buffer.nbytes for buffer in self._buffers)
        is_streamed = any(b.written and target.is_streamed(b.nbytes, all_bytes) for b in self._buffers)
        return 1 if is_streamed else tiling.block_rows(length * self.real.itemsize)

    @staticmethod
    def positions(among: int) -> DType:
        """The dtype for the results of an `argmax`."""
        return np.dtype(np.int32 if among < 2**31 else np.int64)

    @staticmethod
    def fixed(value: int) -> Fixed:
        return Fixed(value)

    @staticmethod
    def small(value: int) -> Fixed | int:
        """A window or stride: compiled in if it is small, so that loops unroll and loads shuffle."""
        return Fixed(value) if abs(value) <= LARGEST_FIXED else value

    @staticmethod
    def lanes(*dtypes: DType, registers: int = 2) -> int:
        """The width of a kernel's vectors: some registers or a cache line, so that chains overlap."""
        element_bytes = max(np.finfo(d).bits // 8 if d.kind == "c" else d.itemsize for d in dtypes)
        return min(
            max(registers * target.REGISTER_BYTES, target.CACHE_LINE_BYTES) // element_bytes, _MAX_LANES
        )

    @contextmanager
    def alternative(self, is_taken: bool, is_possible: bool = True) -> Iterator[None]:
        """Kernels listed within run if it is taken. They are compiled if other sizes might take it."""
        before = self._is_taken, self._is_possible
        self._is_taken, self._is_possible = self._is_taken and is_taken, self._is_possible and is_possible
        yield
        self._is_taken, self._is_possible = before
        self._was_taken = is_taken

    def otherwise(self) -> AbstractContextManager[None]:
        """The alternative to the one that has just ended."""
        return self.alternative(not self._was_taken)

    @staticmethod
    def has_axes(group_size: int) -> bool:
        return group_size is not NO_AXES

    def parts(
        self,
        rows: int,
        step: int,
        columns: Sequence[int],
        lanes: int,
        *,
        work: float,
        batch: Sequence[int] = (),
        follows: Buffer | None = None,
    ) -> tiling.Parts:
        """Cuts up a column reduction, which may keep in step with the stage of rows that writes `follows`."""
        cut = tiling.parts(rows, step, columns, lanes, work, batch)
        if follows is None:
            return cut
        if self._is_possible:
            compile_on_words(in_step.run_blocks)
        if not (
            self._is_taken and self.launches and cut.part_size and follows in self.launches[-1].stage.buffers
        ):
            return cut
        # Rows take a few passes where columns take one.
        return tiling.following(cut, cut.part_size * self.real.itemsize, lanes, 3 * work) or cut

    def states(self, op: str, parts: tiling.Parts) -> Buffer:
        """Memory for every part's suspended accumulators."""
        return self.temporary(np.int64, parts.part_count * parts.part_size * STATE_WORDS[op])

    def run_tiles(
        self,
        kernel: Kernel,
        scope: Scope,
        extents: Sequence[int] = (),
        steps: Sequence[int] = (),
        /,
        *,
        work: float,
        derives: Sequence[Buffer] = (),
        **given: Argument,
    ) -> None:
        """Runs a generated kernel over a box, which is cut as by `tiles`. See `bind` for its arguments."""
        is_flat = len(steps) == 1 and steps[0] > 1
        self._run_by_name(kernel, tiling.tiles(extents, work, steps), given, scope, work, derives, is_flat)

    def slice(self, y: Buffer, x: Buffer, *axes: slices.Axis, fill: Argument) -> None:
        """Copies what each of the `axes` takes of `x`, and puts `fill` where one of them takes nothing."""
        arguments, work = chunks.arguments(y, x, axes, fill, self.table, self.small)
        self.run(chunks.copy_chunks, *arguments, work=work)

    def reorder(self, y: Buffer, x: Buffer, *axes: reorders.Described) -> None:
        """Copies `x` into the order of the `axes`."""
        boxes = list(reorders.boxes(axes))
        with self.alternative(bool(boxes)):
            for box in boxes or reorders.boxes([]):
                arguments, work = planes.arguments(y, x, box, self.table)
                self.run(planes.copy_planes, *arguments, work=work)

    def run_parts(self, kernel: Kernel, scope: Scope, parts: tiling.Parts, /, **given: Argument) -> None:
        """Runs a generated kernel over each part. Its parameters may also name attributes of `parts`."""
        tiles = [parts.rows, *parts.columns]
        self._run_by_name(kernel, tiles, given, {**_attributes(parts, kernel), **scope}, parts.work)
        if parts.step_rows:
            second, first = (self.launches.pop().stage for _ in range(2))
            self.add(in_step.in_step(first, second, parts.rows, parts.step_rows), work=parts.work)

    def merge_parts(self, kernel: Kernel, scope: Scope, parts: tiling.Parts, /, **given: Argument) -> None:
        """As `run_parts`, for the kernel that merges them."""
        scope = {**_attributes(parts, kernel), **scope}
        self._run_by_name(kernel, parts.merged_columns, given, scope, parts.merge_work)

    def _run_by_name(
        self,
        kernel: Kernel,
        tiles: Sequence[Tiles],
        given: Scope,
        scope: Scope,
        work: float,
        derives: Sequence[Buffer] = (),
        is_flat: bool = False,
    ) -> None:
        given = {"LANES": Fixed(scope.get("LANES", 1)), **given}
        kernel, arguments = bind(kernel, 2 * len(tiles), given, scope, self.real, self.small)
        stage, lanes = Stage(kernel, (*tiles, *arguments), self.real), scope.get("LANES", 1)
        # In a flat loop, each vector is followed at once by the rest of its cache line.
        self.add(stage if is_flat else replace(stage, store_lanes=lanes), work=work, derives=derives)

    def run(self, kernel: Kernel, *arguments: Argument, work: float, derives: Sequence[Buffer] = ()) -> None:
        """Runs `kernel` once for each tile of its `Tiles` arguments, after all that was listed before.

        `derives` names the temporaries that are all the kernel writes, if nothing else writes them. When it
        reads nothing, or only the constants of a prepared op, it then runs just once.
        """
        self.add(Stage(kernel, arguments, self.real), work=work, derives=derives)

    def windows(self, planes: int, axes: Sequence[Window], channels: int | None = None) -> Windows:
        return Windows(self, Planes(planes, axes, channels))

    def is_constant(self, buffer: Buffer) -> bool:
        """Whether a prepared op knows the buffer's contents before any call."""
        return buffer.slot in self._known

    def add(self, stage: Stage, *, work: float, derives: Sequence[Buffer] = ()) -> None:
        launch = Launch(stage, work)
        sources = [buffer for buffer in launch.stage.buffers if buffer not in derives and buffer.size]
        if not (self._is_taken and self._has_results) or launch.stage.task_count == 0:
            if self._is_possible:
                launch.stage.compile()
        elif derives and self._is_known(sources, derives, stage.arguments):
            self._derive(launch, derives)
        else:
            stage.compile()
            self.launches.append(launch)
            self._work += work

    def allow_slabs(self, size: str, *buffers: Buffer) -> None:
        """Says that these buffers have `size` rows, and that nothing passes from one row to another."""
        rows = self._problem.arguments[size]
        assert isinstance(rows, int)
        batch = Batch(size, rows, buffers)
        if self._is_possible:
            batch.step(self._problem, 1).compile()
        if self._is_taken and rows > 1 and not any(map(self.is_constant, batch.arguments)):
            self._batch = batch

    def in_slabs(self, schedule: Schedule) -> Plan:
        """This plan, or one that takes its batch a slab at a time if the temporaries are large."""
        batch, problem = self._batch, self._problem
        used = list(dict.fromkeys(buffer for launch in self.launches for buffer in launch.stage.buffers))
        if batch is None:
            return self
        own_rows = batch.own_rows(used) if self._work >= tiling.LONG_WORK else None
        if (rows := own_rows or batch.shared_rows(used)) == batch.rows:
            return self
        plan = Plan(problem, 1 if own_rows else self.cores)
        schedule(plan, **batch.narrowed(problem, rows))
        whole, plan.launches = plan.launches, []
        if rest := batch.rows % rows:
            in_place, plan._in_place = plan._in_place, set()
            schedule(plan, **batch.narrowed(problem, rest))
            plan._in_place &= in_place
        if own_rows:
            lists = [[launch.stage for launch in listed] for listed in (whole, plan.launches)]
            shared = [*range(len(self._buffers) + self._real_count), *plan._known]
            plan.launches = [Launch(batch.dealt(problem, rows, lists, shared), self._work)]
        else:
            plan.launches[:0] = [*whole, Launch(batch.step(problem, rows), 0)] * (batch.rows // rows)
        return plan

    def executable(self) -> Executable:
        owned = {slot: array for slot, (array, _) in self._known.items() if slot >= len(self._buffers)}
        return script.executable(self.launches, Frame(self._buffers, self._real_count, owned, self._in_place))

    def _is_known(
        self, sources: Sequence[Buffer], derived: Sequence[Buffer], arguments: Sequence[Argument]
    ) -> bool:
        is_fixed = all(map(self.is_constant, sources)) and not any(isinstance(a, Real) for a in arguments)
        # What comes from sizes alone is kept with the plan, and there are many plans.
        is_small = sum(buffer.nbytes for buffer in derived) <= _MAX_TABLE_BYTES
        return is_fixed and (is_small or any(map(self._is_from_constants, sources)))

    def _is_from_constants(self, buffer: Buffer) -> bool:
        return self._known[buffer.slot][1] is not None

    def _derive(self, launch: Launch, derived: Sequence[Buffer]) -> None:
        stage = launch.stage
        origins = tuple(self._known[buffer.slot][1] for buffer in stage.buffers if buffer.slot in self._known)
        recipes, table = stage.encode()
        key: Any = (cache.function_digest(stage.kernel), recipes, tuple(table), origins)
        is_shared = any(origin is not None for origin in origins)
        store = self._problem.derived if is_shared else {}
        if (arrays := store.get(key)) is None:
            arrays = {b.slot: aligned_empty((b.size + SLACK_BYTES,), b.dtype) for b in derived}
            known = {slot: array for slot, (array, _) in self._known.items()}
            script.executable([launch], Frame(constants=known | arrays))()
            store[key] = arrays
        self._known |= {slot: (array, (key, slot) if is_shared else None) for slot, array in arrays.items()}


def _attributes(parts: tiling.Parts, kernel: Kernel) -> Scope:
    return {name: getattr(parts, name) for name in parameters(kernel) if hasattr(parts, name)}


def build(schedule: Schedule, problem: Problem) -> Executable:
    plan = Plan(problem)
    try:
        schedule(plan, **problem.arguments)
        return plan.in_slabs(schedule).executable()
    finally:
        compiler.finish()
