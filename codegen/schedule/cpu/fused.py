"""The stage for fused loop nests. Threads share the outer loops, which no reduction runs along."""

from dataclasses import dataclass
from functools import partial

from ...ir.build import ZERO, product
from ...ir.kinds import Kind
from ...ir.nodes import Expr, Index, Role, Symbol, Tensor
from ...ir.program import Scatter, Statement
from ..access import kept, reads_of, reduced, tensors_read, window_indices, written
from ..fusion import Group
from ..python import python
from ..stage import Context, flags_text, size_text, when_of
from .cycles import Cycles, write_cycles
from .kernel import Kernel, kernel_of, lanes_call, tile_bounds, work_of
from .loops import LoopWriter
from .nests import Nest, lane_index, nest_of
from .prefetching import prefetches
from .row_blocks import RowBlocks, row_blocks, write_blocks
from .turned import turned_nest, write_turned
from .turning import Turning
from .vectors import LANES, Slice


@dataclass(frozen=True)
class FusedStage:
    statements: tuple[Statement, ...]
    stored: tuple[Tensor, ...]
    nest: Nest
    kernel: Kernel
    extents: list[str]  # of the loops that are cut into tiles
    steps: list[str]  # what each one's tiles are a multiple of
    scratch: dict[str, str]  # how to allocate each temporary that is private to a thread
    lanes: str
    work: str
    gathered: list[str]
    turned: list[str]
    derives: list[str]  # its temporaries, if they are all it writes and nothing else writes them
    template = "cpu/fused.py.j2"

    def allows_in_place(self, target: Tensor, read: Tensor) -> bool:
        return allows_in_place([leaf.statements for _, leaf in self.nest.leaves()], target, read)

    def describe(self) -> str:
        if any(isinstance(statement, Scatter) for statement in self.statements):
            form = "scatter"
        elif any(map(window_indices, self.statements)):
            form = "window"
        else:
            form = "reduction" if any(map(reduced, self.statements)) else "map"
        notes = [f"{form}: {_outline(self.nest)}"]
        if self.turned:
            notes.append(f"with rows of {', '.join(self.turned)} turned into lanes")
        if self.nest.loops and not self.extents:
            notes.append("slow: any two turns may write the same element, so one thread runs them all")
        if self.nest.loops and not any(outer.along for around, _ in self.nest.leaves() for outer in around):
            notes.append("slow: no loop walks memory in unit steps, so none runs in vectors")
        notes += [
            f"slow: the lanes of {name} are not evenly spaced, so load one by one" for name in self.gathered
        ]
        return "; ".join(notes)


def allows_in_place(turns: list[list[Statement]], target: Tensor, read: Tensor) -> bool:
    """Whether each element is read only for its own result, and no later than that is stored.

    `turns` are the innermost bodies, in order. Each does all its loads before any store.
    """
    place, writer = next((p, s) for p, turn in enumerate(turns) for s in turn if s.target.name == target.name)
    return all(
        later <= place and access.subscripts == writer.indices and not isinstance(writer, Scatter)
        for later, turn in enumerate(turns)
        for access in reads_of(turn)
        if access.tensor.name == read.name
    )


def fused_stage(
    group: Group,
    context: Context,
    along_windows: bool = False,
    turning: Turning | None = None,
    cycles: Cycles | None = None,
) -> FusedStage:
    group = cycles.group if cycles else group
    statements = group.statements
    first = statements[0]
    if isinstance(first, Scatter) and not kept(first):
        along = lane_index(first)
        loops = tuple(sorted(first.indices, key=lambda index: index is along))
        nest = Nest(loops, statements, along, [Nest((), statements, None)])
        # Turns that differ in such an index never write the same element.
        tiled = [index for index in loops if index in first.subscripts]
    elif turning:
        nest = turned_nest(group, turning)
        tiled = [index for index in group.loops if index in (*nest.loops, turning.chunked)]
    else:
        nest = nest_of(group, partial(lane_index, along_windows=along_windows))
        tiled = list(nest.loops)

    writer = LoopWriter(context, statements)
    stored = tuple(s.target for s in statements if context.is_needed_outside(s.target, statements))
    blocks = None if turning else row_blocks(nest)
    private = {s: _slice(s, blocks.nest if blocks else nest) for s in statements if s.target not in stored}
    slices = {
        s.target.name: blocks.narrowed(s, part) if blocks else part
        for s, part in private.items()
        if part.axes
    }
    writer.in_memory = {tensor.name for tensor in stored} | set(slices)
    writer.body.slices = dict(slices)
    bounds = tile_bounds(writer.body, tiled)
    scratch = {}
    if turning:
        scratch = write_turned(writer, nest, turning, bounds)
    elif cycles:
        writer.prefetches = prefetches(nest)
        write_cycles(writer, nest, cycles, bounds)
    elif blocks:
        writer.prefetches = prefetches(nest, blocks.height_in(writer.body))
        write_blocks(writer, blocks, bounds)
    else:
        writer.prefetches = prefetches(nest)
        writer.write(nest, bounds)

    for statement in statements:
        if part := slices.get(statement.target.name):
            flags = flags_text(statement.when, when_of(statements))
            size = size_text([_slice_size(statement.target, part, blocks)], flags)
            scratch[statement.target.name] = (
                f"plan.scratch({context.dtypes.stored(statement.target)}, {size})"
            )
    scattered = [s.target.name for s in context.statements if isinstance(s, Scatter)]
    is_derivable = all(tensor.role is Role.TEMPORARY and tensor.name not in scattered for tensor in stored)
    return FusedStage(
        tuple(statements),
        stored,
        nest,
        kernel_of(writer.body, bounds, statements),
        [python(index.extent) for index in tiled],
        ["LANES" if index in (nest.along, turning and turning.chunked) else "1" for index in tiled],
        scratch,
        lanes_call(statements),
        work_of(statements, merges_lanes=nest.along is None),
        list(writer.body.gathered),
        [tile.access.tensor.name for tile in turning.tiles] if turning else [],
        [tensor.name for tensor in stored] if is_derivable else [],
    )


def _slice(maker: Statement, nest: Nest) -> Slice:
    paths = [
        around
        for around, leaf in nest.leaves()
        if maker in leaf.statements or maker.target in tensors_read(leaf.statements)
    ]
    common = [level[0] for level in zip(*paths, strict=False) if all(each is level[0] for each in level)]
    shared: list[Index] = [index for outer in common for index in outer.loops]
    axes = tuple(axis for axis, index in enumerate(written(maker).subscripts) if index not in shared)
    holds_vectors = any(outer.along in maker.indices for outer in common)
    is_padded = len(axes) == 1 and not holds_vectors and any(outer.along for path in paths for outer in path)
    return Slice(axes, holds_vectors, is_padded)


def _slice_size(tensor: Tensor, part: Slice, blocks: RowBlocks | None) -> Expr:
    dims = [tensor.dims[axis] for axis in part.axes]
    if blocks and part.origin is not ZERO:
        dims[0] = Symbol(blocks.height, Kind.INDEX)
    count = product(dims)
    return count * LANES if part.holds_vectors else count + LANES if part.is_padded else count


def _outline(nest: Nest) -> str:
    loops = ", ".join(
        f"{index.name} in vectors" if index is nest.along else index.name for index in nest.loops
    )
    parts = [_outline(child) for child in nest.body] or [s.target.name for s in nest.statements]
    return f"for {loops} ({', '.join(parts)})" if loops else ", ".join(parts)
