"""Chooses a product's arrangement, its tile, and how many blocks share each tile's depth."""

import os
from collections.abc import Iterator, Sequence

from ...common.numbers import ceil_divide
from ..sharing import Chip
from ..threads.machine import is_half
from .arranging import Product
from .cores import Core, TensorCore
from .costs import Choice, cycles, shared_room, tile_count
from .tasks import volume
from .tiling import routes, shared_bytes

CORES = (
    Core(128, 128, 8, 8, 16, 3),
    Core(128, 64, 8, 8, 16, 3),
    Core(64, 128, 8, 8, 16, 3),
    Core(64, 64, 8, 4, 16, 3),
    Core(128, 32, 8, 4, 16, 3),
    Core(32, 128, 4, 8, 16, 3),
    Core(64, 32, 4, 4, 16, 4),
    Core(32, 64, 4, 4, 16, 4),
    Core(128, 16, 4, 4, 16, 3),
    Core(16, 128, 4, 4, 16, 3),
)
DOUBLE_CORES = (Core(64, 64, 4, 4, 8, 3), Core(64, 32, 4, 4, 8, 3), Core(32, 64, 4, 4, 8, 3))
TENSOR_CORES = (
    TensorCore(128, 128, 64, 64, 32, 4),
    TensorCore(128, 64, 64, 32, 32, 4),
    TensorCore(64, 128, 32, 64, 32, 4),
    TensorCore(64, 64, 32, 32, 64, 3),
    TensorCore(128, 32, 32, 32, 32, 4),
    TensorCore(32, 128, 32, 32, 32, 4),
)
_LONGEST_TENSOR_CHAIN = 2**15  # terms; tensor cores cut their sums rather than round them
_MOST_PARTS = 256


def choose(product: Product, chip: Chip) -> Choice:
    """The tile and the arrangement are settled in turn, which takes far fewer estimates than every pair."""
    variants, cores = candidates(product, chip)

    def best(among: Sequence[Product], tiles: Sequence[Core]) -> Choice:
        listed = (choice for variant in among for choice in choices(variant, tiles, chip))
        return min(listed, key=lambda choice: cycles(choice, chip))

    first = best(variants[:1], cores)
    arranged = best(variants, [first.core]).product
    return first if arranged is first.product else best([arranged], cores)


def candidates(product: Product, chip: Chip) -> tuple[list[Product], Sequence[Core]]:
    """The product's arrangements, and the tiles that can take any of them."""
    if _suits_tensor_cores(product, chip):
        # An asynchronous copy is of two 16-bit floats or more.
        variants = [v for v in product.variants(pads=True) if all(reading.run > 1 for reading in v.readings)]
        if variants:
            return variants, TENSOR_CORES
    return list(
        product.variants(pads=False)
    ), DOUBLE_CORES if product.task.arithmetic.real.itemsize > 4 else CORES


def choices(product: Product, cores: Sequence[Core], chip: Chip) -> Iterator[Choice]:
    depth, arithmetic = volume(product.task.depth), product.task.arithmetic
    for core in cores:
        # Other terms need registers of their own.
        is_too_large = not arithmetic.ignores_zeros and core.own_rows * core.own_columns > 32
        chosen = routes(product, core)
        if is_too_large or shared_bytes(core, chosen, arithmetic.real) > shared_room(chip):
            continue
        steps, blocks = ceil_divide(depth, core.depth), tile_count(product, core)
        fewest = ceil_divide(depth, _LONGEST_TENSOR_CHAIN) if isinstance(core, TensorCore) else 1
        wanted = (chip.processors * each // blocks for each in (1, 2, 3, 4, 6))
        for parts in sorted({max(fewest, min(parts, steps // 2, _MOST_PARTS)) for parts in (1, *wanted)}):
            yield Choice(product, core, chosen, ceil_divide(steps, ceil_divide(steps, parts)))


def _suits_tensor_cores(product: Product, chip: Chip) -> bool:
    (left, right), arithmetic = product.operands, product.task.arithmetic
    # Their kernels have yet to run on hardware, so they must be asked for.
    is_able = chip.capability >= (8, 0) and os.environ.get("OPSMITH_TENSOR_CORES") == "1"
    are_halves = left.dtype == right.dtype and is_half(left.dtype) and arithmetic.real.itemsize == 4
    return is_able and are_halves and arithmetic.ignores_zeros
