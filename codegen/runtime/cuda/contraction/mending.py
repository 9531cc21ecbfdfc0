"""Sums a total again, one term at a time, if it came out as NaN.

Kernels read zeros where a window overhangs its axis, but a zero times an infinity or a NaN is NaN, and the
math leaves that term out. Looking for such totals costs a comparison each, and finite data never has any.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from operator import and_, or_

from ..threads.tiles import INT32, SCALAR, Tile, apply, where
from .arithmetic import Arithmetic, repeat
from .walks import Coordinates, Port

_RUN = 128  # terms, after each run of which a total that is NaN by rights is given up


def count_to_mend(totals: Tile, groups: Iterable[Sequence[int]]) -> Tile:
    """How many totals a thread has, or 0 if they are all sound.

    A factor that is not finite spoils every total that it is in. `groups` numbers those that share factors.
    """
    each = (replace(totals, shape=SCALAR, items=(item,)) for item in totals.items)
    is_finite = [apply("abs", total) < math.inf for total in each]
    is_sound = reduce(and_, (reduce(or_, (is_finite[number] for number in group)) for group in groups))
    return (~is_sound).astype(INT32) * len(totals.items)


def exact_total(
    arithmetic: Arithmetic,
    ports: Sequence[Port],
    count: Tile,
    find: Callable[[Tile], tuple[Sequence[Coordinates], Tile]],
) -> Tile:
    """Of `count` terms. `find` gives the coordinates of one's factors, and whether there is such a term."""

    def add_run(number: Tile, total: Tile) -> Tile:
        first = number * _RUN
        length = where(total == total, apply("minimum", count - first, _RUN), 0)

        def add_term(turn: Tile, so_far: Tile) -> Tile:
            places, live = find(first + turn)
            live &= turn < length
            for port, place in zip(ports, places, strict=True):
                live = port.is_inside(place, live)
            factors = [Port(p.tensor, p.sizes).load(at, live) for p, at in zip(ports, places, strict=True)]
            return arithmetic.add(so_far, factors, live)

        return total + repeat(length, arithmetic.nothing(SCALAR), add_term)

    return repeat((count + (_RUN - 1)) // _RUN, arithmetic.nothing(SCALAR), add_run)
