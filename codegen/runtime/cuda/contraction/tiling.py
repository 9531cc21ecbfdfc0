"""Plans the tiled kernel, once its tile and the parts of its depth are chosen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...common.numbers import ceil_divide
from ...contraction.notation import Index
from ..parameters import integer
from ..plan import Plan
from ..threads.machine import VECTOR_BYTES, WARP, DType
from .arranging import Product
from .boxes import run_direct
from .cores import Core, TensorCore
from .lowering import Lowering
from .tasks import merged, volume
from .tiled import Route, Stream, Tiled, board_pitch, tiled_contraction


def run_tiled(plan: Plan, product: Product, core: Core, parts: int) -> None:
    for pack in product.packs:
        run_direct(plan, pack)
    (rows, columns), part, merging = product.sides, Index(parts), None
    task = replace(product.task, operands=tuple(product.operands))
    if parts > 1:
        task, merging = task.split(part, [*product.batch, *rows, *columns])
    lowering, chosen = Lowering(plan, task), routes(product, core)
    streams = (
        Stream(route, lowering.port(operand), lowering.walk(side, [operand]), lowering.depth_walk(operand))
        for route, operand, side in zip(chosen, task.operands, product.sides, strict=True)
    )
    down, across = (
        Index(ceil_divide(volume(rows), core.rows)),
        Index(ceil_divide(volume(columns), core.columns)),
    )
    steps = ceil_divide(ceil_divide(volume(task.depth), core.depth), parts)
    last = merged(columns, [position for access in task.at_outputs for position in access.coordinates])[-1]
    job = Tiled(
        task.arithmetic,
        core,
        lowering.grid([part, *_block_order(product, down, across)], [down, across, part]),
        tuple(streams),
        integer(steps, lowering.index),
        None if isinstance(core, TensorCore) else task.arithmetic.chain(steps, core.depth),
        task.multiplies_padding,
        tuple(task.uneven_taps.values()),
        integer(volume(index for index in task.depth if index not in task.uneven_taps), lowering.index),
        lowering.walk(rows, task.at_outputs),
        lowering.walk(columns, task.at_outputs),
        lowering.results(last, task.result.vector_width(last, plan.aligned)),
    )
    blocks = parts * product.count * down.extent * across.extent
    lowering.launch(
        tiled_contraction, job, blocks, core.threads, shared_bytes(core, chosen, task.arithmetic.real)
    )
    if merging:
        run_direct(plan, merging)


def _block_order(product: Product, down: Index, across: Index) -> list[Index]:
    """Blocks that run together should share what they read, and the sectors that they write."""
    outer, inner = sorted((down, across), key=lambda index: -index.extent)
    batch, remainders = product.batch, product.task.remainders
    if batch and product.task.result.by_step([*batch, *product.sides[0]])[-1] in batch:
        return [outer, *batch, *remainders, inner]
    return [*batch, outer, *remainders, inner]


def routes(product: Product, core: Core) -> list[Route]:
    return [_route(product, side, core) for side in range(2)]


def shared_bytes(core: Core, chosen: Sequence[Route], real: DType) -> int:
    return max(
        core.stages * sum(route.bytes for route in chosen), core.rows * board_pitch(core) * real.itemsize
    )


def _route(product: Product, side: int, core: Core) -> Route:
    operand, reading, arithmetic = product.operands[side], product.readings[side], product.task.arithmetic
    dtype = operand.dtype if isinstance(core, TensorCore) else arithmetic.real
    length, is_along_depth = (core.rows, core.columns)[side], reading.is_along_depth
    has_whole_steps = reading.steady_depth % core.depth == 0
    run = min(reading.run, VECTOR_BYTES // dtype.itemsize, length * core.depth // core.threads)
    lies_along_depth = is_along_depth and isinstance(core, TensorCore)
    if is_along_depth != lies_along_depth:
        # Turned as it is copied. Vectors along the depth would put a product's factors in one register bank.
        run = 1
    if is_along_depth:
        near, far, wanted = core.depth, length, 8 if run == 1 else WARP
    else:
        # Each further depth that a thread copies costs it a division, unless steps are whole.
        near, far, wanted = length, core.depth, core.threads if has_whole_steps else WARP
    across = max(min(near // run, wanted), core.threads // far)
    has_tail = side == 0 and (volume(product.task.depth) % core.depth != 0 or bool(product.task.phases))
    is_masked = not arithmetic.ignores_zeros and (bool(operand.windows) or has_tail)
    return Route(
        dtype, length, core.depth, is_along_depth, run, across, lies_along_depth, has_whole_steps, is_masked
    )
