"""A job as its kernels see it, and the passes that take one of its blocks from axis to axis."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from ...common.numbers import identity
from .. import target
from ..vectors.memory import Pointer, fetch_ahead
from ..vectors.vector import DType, Operand, Vector
from .across import across
from .along import gather_along, spread_along
from .arrays import Array, Factors, FactorVectors, Target
from .axes import MOST_PHASES, Axis, Spreading, Walk
from .control import Span, clamped, integer, is_fixed, pieces, steps
from .passes import Pass
from .rows import Outer, Rows
from .terms import Extremum, Picking, Reduction, Search, Sum

_PREFETCH_LEAD, _FARTHEST_PREFETCH = 1 << 10, 64 << 10  # in bytes
_FASTEST_PREFETCH = 16  # sources for each result

Box = Sequence[Span]  # of planes, and then of each axis


@dataclass(frozen=True, eq=False)
class Chain:
    """The passes in one direction."""

    op: str
    source: Pointer
    dtype: DType  # in registers
    scratch: tuple[tuple[Pointer, ...], ...]  # between the passes
    joined: int  # how many axes the first pass takes


@dataclass(frozen=True, eq=False)
class Job:
    tile: tuple[Span, ...]  # of planes, and of the axes that may be cut
    block: tuple[Operand, ...]
    axes: tuple[Axis, ...]
    channels: Operand | None
    index: DType  # which holds any position on an axis or in a window
    chain: Chain
    results: tuple[Pointer | None, ...]  # values and positions
    factors: Factors | None = None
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
        return integer(math.prod(lengths, start=integer(1 if self.channels is None else self.channels)))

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

    def rows(self, before: Box, pitch: Operand, outer: Sequence[Outer] = ()) -> Rows:
        """Of a pass, given the planes and the axes that come before its own and those that it takes in."""
        counts = [axis.count for axis in self.axes]
        first = integer(0)
        for span, count in zip(before[1:], counts, strict=False):
            first = first * count + span.start
        count = math.prod((span.length for span in before), start=integer(1))
        return Rows(count, pitch, outer, first * counts[-1], counts[-1], math.prod(counts))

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
        _gather(job, job.chain, box, job.target(box, counts), job.factors)


def _gather(job: Job, chain: Chain, box: Box, last: Target, factors: Factors | None = None) -> None:
    """The first axis goes first: its pass has the most to read, and has the longest runs."""
    walks, reduction = [Walk(axis) for axis in job.axes], _reduction(chain, job.index)
    needed = [walk.needed(span) for walk, span in zip(walks, box[1:], strict=True)]
    sizes, scratch = [axis.size for axis in job.axes], list(chain.scratch)
    for number in range(chain.joined - 1, len(walks)):
        walk, is_first, is_last = walks[number], number < chain.joined, number == len(walks) - 1
        run = job.run([span.length for span in needed[number + 1 :]])
        if is_first:
            corner = [box[0], *[Span(0, 0)] * chain.joined, *needed[chain.joined :]]
            sources = [Array(chain.source, chain.dtype, job.offset(corner, sizes))]
            outer = [Outer(walks[n], box[n + 1], job.run(sizes[n + 1 :])) for n in range(number)]
            rows, pitch = job.rows(box[:1], job.run(sizes), outer), job.run(sizes[number + 1 :])
        else:
            sources = _arrays(scratch.pop(0), reduction, -run * needed[number].start)
            rows, pitch = job.rows(box[: number + 1], run * needed[number].length), run
        is_along = is_last and job.channels is None
        dtypes = [chain.dtype, *[job.index] * (is_along or isinstance(reduction, Search))]
        # Two vectors suit a loop over taps, which waits for each, and a stride of 1, which has long runs.
        is_looped = not (is_along or is_fixed(walk.axis.window))
        width = 2 if is_looped or (is_fixed(walk.axis.stride, 1) and not isinstance(reduction, Search)) else 1
        of = Pass(
            walk,
            box[number + 1],
            rows,
            None if is_along else run,
            sources,
            pitch,
            last if is_last else Target(scratch[0]),
            reduction,
            job.lanes(*dtypes) * width,
            is_last,
            factors if is_last else None,
            is_first,
            _prefetcher(job, chain, box, needed) if is_first else None,
        )
        (gather_along if is_along else across)(of)


def _prefetcher(job: Job, chain: Chain, box: Box, needed: Box) -> Callable[[Vector, int], None]:
    """Fetches in one stream, which the processor does not see in short rows that are read side by side."""
    sizes, source = [axis.size for axis in job.axes], chain.source
    strides = [axis.stride if isinstance(axis.stride, int) else 1 for axis in job.axes[: chain.joined]]
    speed = min(max(math.prod(strides), 1), _FASTEST_PREFETCH)
    rows = job.axes[0].reach + 1
    lead = clamped(rows * job.run(sizes[1:]), 0, _FARTHEST_PREFETCH // source.dtype.itemsize)
    start = job.offset([box[0], *needed], sizes) + lead + _PREFETCH_LEAD // source.dtype.itemsize

    def fetch(offset: Vector, lanes: int) -> None:
        fetch_ahead(source, start + offset * speed, lanes * speed)

    return fetch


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
    chain, walks = job.chain, [Spreading(axis) for axis in job.axes]
    sizes, counts = [axis.size for axis in job.axes], [axis.count for axis in job.axes]
    reduction = (Sum if job.picks is None else Picking)(chain.dtype, job.index)
    with job.blocks(job.tile, sizes) as box:
        needed = [box[0], *(walk.needed(span) for walk, span in zip(walks, box[1:], strict=True))]
        sources = [Array(chain.source, chain.dtype, job.offset(needed, counts))]
        factors, scratch = job.factors, list(chain.scratch)
        if factors and job.channels is None:
            sources, factors = [_scaled(job, sources[0], factors, needed, scratch.pop(0)[0])], None
        sources += filter(None, [job.picks_of(needed)])
        for number in reversed(range(chain.joined - 1, len(walks))):
            walk, run, is_first = walks[number], job.run(sizes[number + 1 :]), number == len(walks) - 1
            is_last, is_along = number < chain.joined, is_first and job.channels is None
            is_phased = is_along and is_fixed(walk.axis.stride, *range(1, MOST_PHASES + 1))
            width = 1 if is_phased else 2
            if outer := [
                Outer(walks[n], box[n + 1], job.run(counts[n + 1 :])) for n in range(chain.joined - 1)
            ]:
                rows, origin = job.rows(box[:1], job.run(counts), outer), outer[0].pitch * needed[1].start
            else:
                rows = job.rows(needed[: number + 1], run * needed[number + 1].length)
                origin = run * needed[number + 1].start
            of = Pass(
                walk,
                box[number + 1],
                rows,
                None if is_along else run,
                [replace(each, start=each.start - origin) for each in sources],
                run,
                job.target(box, sizes) if is_last else Target(scratch[0]),
                reduction,
                job.lanes(chain.dtype, *[job.index] * (is_along or job.picks is not None)) * width,
                is_last,
                factors if is_first else None,
                is_first,
            )
            (spread_along if is_phased else across)(of)
            sources = [] if is_last else _arrays(scratch.pop(0), reduction, 0)


def _scaled(job: Job, source: Array, factors: Factors, box: Box, scratch: Pointer) -> Array:
    lanes = job.lanes(source.dtype)
    vectors = FactorVectors(factors, lanes)
    vectors.place.set(integer(box[-1].start) + job.rows(box[:-1], 0).first_window)
    with steps(0, math.prod((span.length for span in box), start=integer(1)), lanes) as lane:
        Target((scratch,)).store(lane, vectors.applied((source.peek(lane, lanes),)))
    return Array(scratch, source.dtype)
