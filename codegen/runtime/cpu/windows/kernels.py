"""A job as its kernels see it, and the passes that take one of its blocks from axis to axis."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from ...common.numbers import identity
from .. import target
from ..vectors.memory import Pointer
from ..vectors.vector import DType, Operand, Vector
from .along import PHASED_STRIDES, gather_along, spread_along
from .arrays import Array, Factors, FactorVectors, Target
from .axes import Axis, Gathering, Spreading
from .control import Span, integer, is_fixed, pieces, steps
from .passes import Pass, across
from .terms import Extremum, Picking, Reduction, Routing, Search, Sum

Box = Sequence[Span]  # of planes, and then of each axis


@dataclass(frozen=True, eq=False)
class Chain:
    """The passes in one direction."""

    op: str
    source: Pointer
    dtype: DType  # in registers
    scratch: tuple[tuple[Pointer, ...], ...]  # between the passes
    ahead: Operand


@dataclass(frozen=True, eq=False)
class Job:
    tile: tuple[Span, ...]  # of planes, and of the axes that may be cut
    block: tuple[Operand, ...]
    axes: tuple[Axis, ...]
    channels: Operand | None
    index: DType  # which holds any position on an axis or in a window
    chain: Chain
    results: tuple[Pointer | None, ...]  # values and positions
    factors: Pointer | None = None
    divides: bool = False
    # Of a transposed window: the position that each source goes to, and what finds it if it is scratch.
    picks: Pointer | None = None
    search: Chain | None = None

    def offset(self, box: Box, sizes: Sequence[Operand]) -> Vector:
        """Of its first element, in an array with axes of these sizes."""
        offset = integer(box[0].start)
        for span, size in zip(box[1:], sizes, strict=True):
            offset = offset * size + span.start
        return offset * self.run([])

    def run(self, lengths: Sequence[Operand]) -> Vector:
        return math.prod(lengths, start=integer(1 if self.channels is None else self.channels))

    def elements(self, box: Box) -> Vector:
        return self.run([span.length for span in box])

    def lanes(self, *dtypes: DType) -> int:
        return target.REGISTER_BYTES // max(dtype.itemsize for dtype in dtypes)

    @contextmanager
    def blocks(self, tile: Box, sizes: Sequence[Operand]) -> Iterator[Box]:
        """Each is contiguous, since only the outermost axis that has more than one position is cut."""
        with ExitStack() as stack:
            cut = [stack.enter_context(pieces(*pair)) for pair in zip(tile, self.block, strict=False)]
            yield [*cut, *(Span(0, size) for size in sizes[len(cut) - 1 :])]

    def target(self, box: Box, sizes: Sequence[Operand]) -> Target:
        start = self.offset(box, sizes)
        return Target(self.results, start, start + self.elements(box))

    def factors_of(self, windows: Box) -> Factors | None:
        rows = [Span(0, 1), *windows[1:-1], Span(0, 1)]
        first = replace(self, channels=None).offset(rows, [axis.count for axis in self.axes])
        return self.factors and Factors(self.factors, first, self.divides)

    def picks_of(self, windows: Box) -> Array | None:
        if self.picks is None:
            return None
        if self.search is None:
            return Array(self.picks, self.index, self.offset(windows, [axis.count for axis in self.axes]))
        _gather(self, self.search, windows, Target((None, self.picks)))
        return Array(self.picks, self.index)


def reduce_blocks(job: Job) -> None:
    counts = [axis.count for axis in job.axes]
    with job.blocks(job.tile, counts) as box:
        _gather(job, job.chain, box, job.target(box, counts), job.factors_of(box))


def _gather(job: Job, chain: Chain, box: Box, last: Target, factors: Factors | None = None) -> None:
    """The first axis goes first: its pass has the most to read, and has the longest runs."""
    walks, reduction = [Gathering(axis) for axis in job.axes], _reduction(chain, job.index)
    needed = [walk.needed(span) for walk, span in zip(walks, box[1:], strict=True)]
    sizes = [axis.size for axis in job.axes]
    sources = [Array(chain.source, chain.dtype, job.offset([box[0], Span(0, 0), *needed[1:]], sizes))]
    pitch, row_pitch = job.run(sizes[1:]), job.run(sizes)
    for number, walk in enumerate(walks):
        is_last, run = walk is walks[-1], job.run([span.length for span in needed[number + 1 :]])
        if number:
            pitch, row_pitch = run, run * needed[number].length
            sources = _arrays(chain.scratch[number - 1], reduction, -run * needed[number].start)
        is_along = is_last and job.channels is None
        dtypes = [chain.dtype, *[job.index] * (is_along or isinstance(reduction, Search))]
        # A loop over taps waits for each in turn, so it is given two vectors.
        width = 1 if is_along or is_fixed(walk.axis.window) else 2
        of = Pass(
            walk,
            box[number + 1],
            math.prod((span.length for span in box[: number + 1]), start=integer(1)),
            None if is_along else run,
            sources,
            row_pitch,
            pitch,
            last if is_last else Target(chain.scratch[number]),
            reduction,
            job.lanes(*dtypes) * width,
            is_last,
            factors if is_last else None,
            None if number else chain.ahead,
        )
        (gather_along if is_along else across)(of)


def _reduction(chain: Chain, index: DType) -> Reduction:
    if chain.op == "sum":
        return Sum(chain.dtype, index)
    name = chain.op.removeprefix("arg")
    nothing = identity(name, chain.dtype if chain.dtype.kind == "f" else chain.source.dtype)
    return (Extremum if name == chain.op else Search)(chain.dtype, index, nothing, name == "max")


def _arrays(scratch: Sequence[Pointer], of: Reduction, start: Operand) -> list[Array]:
    return [Array(*pair, start) for pair in zip(scratch, (of.dtype, of.positions), strict=False)]


def spread_blocks(job: Job) -> None:
    """The last axis goes first, while there are the fewest rows to shuffle. Only the first axis is cut."""
    chain, walks, sizes = job.chain, [Spreading(axis) for axis in job.axes], [axis.size for axis in job.axes]
    with job.blocks(job.tile, sizes) as box:
        needed = [box[0], *(walk.needed(span) for walk, span in zip(walks, box[1:], strict=True))]
        sources = [Array(chain.source, chain.dtype, job.offset(needed, [axis.count for axis in job.axes]))]
        factors, scratch, ahead = job.factors_of(needed), list(chain.scratch), chain.ahead
        if factors and job.channels is None:
            sources = [_scaled(sources[0], factors, needed, scratch.pop(0)[0], job.lanes(chain.dtype))]
            factors = None
        sources += filter(None, [job.picks_of(needed)])
        for number, walk in reversed(list(enumerate(walks))):
            kind = Sum if job.picks is None else Routing if number else Picking
            reduction, run = kind(chain.dtype, job.index), job.run(sizes[number + 1 :])
            is_along = walk is walks[-1] and job.channels is None
            of = Pass(
                walk,
                box[number + 1],
                math.prod((span.length for span in needed[: number + 1]), start=integer(1)),
                None if is_along else run,
                [replace(each, start=each.start - run * needed[number + 1].start) for each in sources],
                run * needed[number + 1].length,
                run,
                Target(scratch[0]) if number else job.target(box, sizes),
                reduction,
                job.lanes(chain.dtype, *[job.index] * (is_along or job.picks is not None)),
                not number,
                factors if walk is walks[-1] else None,
                ahead if walk is walks[-1] else None,
            )
            (spread_along if is_along and is_fixed(walk.axis.stride, *PHASED_STRIDES) else across)(of)
            sources = _arrays(scratch.pop(0), reduction, 0) if number else []


def _scaled(source: Array, factors: Factors, box: Box, scratch: Pointer, lanes: int) -> Array:
    vectors = FactorVectors(factors, lanes)
    vectors.place.set(factors.first + box[-1].start)
    with steps(0, math.prod((span.length for span in box), start=integer(1)), lanes) as lane:
        Target((scratch,)).store(lane, vectors.applied((source.peek(lane, lanes),)))
    return Array(scratch, source.dtype)
