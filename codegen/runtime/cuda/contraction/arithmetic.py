"""What a contraction computes from the elements that it reads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ... import cache as disk
from ..threads.accumulators import MERGES, identity
from ..threads.machine import DType, machine
from ..threads.tiles import Cast, Nature, Operand, Shape, Tile, apply, as_tile, literal, where

# A chain of this many additions of one sign loses under 3e-5 of its sum in float32.
_LONGEST_CHAIN = 1280


class Function:
    """A generated function of tiles. A kernel's form tells it from others by what it does."""

    def __init__(self, function: Callable[..., Operand]) -> None:
        self.call = function

    def __repr__(self) -> str:
        return disk.function_digest(self.call)


@dataclass(frozen=True, eq=False)
class Arithmetic:
    op: str
    real: DType
    term: Function | None = None  # if it is not the operands' product
    epilogue: Function | None = None
    is_swapped: bool = False  # whether `term` takes the operands in the other order

    @property
    def ignores_zeros(self) -> bool:
        """If so, a zero may stand for an element that is left out."""
        return self.op == "sum" and self.term is None

    def nothing(self, shape: Shape) -> Tile:
        return identity(MERGES[self.op], self.real).broadcast(shape)

    def merge(self, first: Tile, second: Tile) -> Tile:
        return apply(MERGES[self.op], first, second)

    def add(self, totals: Tile, elements: Sequence[Tile], live: Operand = True) -> Tile:
        """The totals with one more term each."""
        if self.term is not None:
            term = self.term.call(*elements[:: -1 if self.is_swapped else 1], Cast(self.real))
            changed = self.merge(totals, as_tile(term).astype(self.real))
        else:
            changed = apply("fma", *elements, totals) if len(elements) == 2 else self.merge(totals, *elements)
        return where(live, changed, totals)

    def finish(self, totals: Tile, extras: Sequence[Any]) -> Tile:
        return as_tile(self.epilogue.call(totals, *extras)) if self.epilogue else totals

    def chain(self, steps: int, terms: int) -> int | None:
        """How many steps of so many terms to add up before starting afresh. None if all may be."""
        if self.op != "sum" or steps * terms <= _LONGEST_CHAIN:
            return None
        return 1 << (_LONGEST_CHAIN // terms).bit_length() - 1

    def reduce(
        self, steps: Tile, shape: Shape, chain: int | None, step: Callable[[Tile, Tile], Tile]
    ) -> Tile:
        """`totals = step(number, totals)` for each number. Each `chain` of steps starts from nothing."""
        if chain is None:
            return repeat(steps, self.nothing(shape), step)

        def add_chain(number: Tile, totals: Tile) -> Tile:
            first = number * chain
            count = apply("minimum", steps - first, chain)
            return self.merge(
                totals, repeat(count, self.nothing(shape), lambda k, so_far: step(first + k, so_far))
            )

        return repeat((steps + (chain - 1)) // chain, self.nothing(shape), add_chain)


def repeat(count: Tile, carried: Tile, body: Callable[[Tile, Tile], Tile]) -> Tile:
    """`carried = body(turn, carried)`, in a loop."""
    if count.constant == 1:
        return body(count * 0, carried)

    def of_items(turn: Any, items: Sequence[Any]) -> Sequence[Any]:
        number = Tile(count.dtype, count.shape, (turn,), Nature.EXACT)
        return body(number, Tile(carried.dtype, carried.shape, tuple(items))).spread(carried.shape)

    return Tile(carried.dtype, carried.shape, tuple(machine().loop(count.items[0], carried.items, of_items)))


def for_each(count: Tile, body: Callable[[Tile], None]) -> None:
    def passing_on(turn: Tile, unused: Tile) -> Tile:
        body(turn)
        return unused

    repeat(count, literal(0), passing_on)
