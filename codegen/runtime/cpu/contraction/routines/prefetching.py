"""Fetches what the next block will need, a few lines at a time, while tiles compute on this one.

A processor's own prefetchers work only while a loop walks memory, and a copy that waits on memory computes
nothing. Fetching a whole block at once would wait just as long.
"""

from ...compiling.emit import I32, I64, VOID, builder, call, counted_loop, stack_slot
from ...launching.words import address_of, get
from ...vectors.memory import Pointer, load, read, store, write
from ...vectors.vector import INT64, Vector, where

# The words of a queue. Addresses and distances in them have `FRACTION_BITS` below the byte.
BURST, PACE, ADDRESS, END, NEXT_RUN, BASES = range(6)
FRACTION_BITS = 12
MOST_REGIONS = 3
QUEUE_WORDS = BASES + MOST_REGIONS
RUN_WORDS = 3  # a region's number, then the run's offset and length in bytes; an empty one ends the queue
# A tile turns to the queue once in this many terms.
TERMS_PER_BURST = 32
_SECOND_LEVEL = 2


def fetch_some(queue: Pointer, work: Vector) -> None:
    """Issues one burst, which moves on through the runs in proportion to the vector operations done."""
    burst = load(queue, BURST)
    with builder().if_then((burst > 0).ir):
        step, slot = load(queue, PACE) * work, stack_slot(I64)
        write(slot, load(queue, ADDRESS))
        with counted_loop(burst.ir):
            with builder().if_then((read(slot, INT64) >= load(queue, END)).ir, likely=False):
                write(slot, _take_run(queue))
            address = read(slot, INT64)
            line = address_of(address >> FRACTION_BITS)
            call("llvm.prefetch.p0", VOID, [line, I32(0), I32(_SECOND_LEVEL), I32(1)])
            write(slot, address + step)
        store(queue, ADDRESS, read(slot, INT64))


def _take_run(queue: Pointer) -> Vector:
    run = load(queue, NEXT_RUN)
    start: Vector = load(queue, get(run, 0) + BASES) + get(run, 1) << FRACTION_BITS
    store(queue, END, start + (get(run, 2) << FRACTION_BITS))
    is_last = get(run, 2) == 0
    store(queue, NEXT_RUN, where(is_last, run, run + RUN_WORDS * 8))
    store(queue, BURST, where(is_last, 0, load(queue, BURST)))
    return start
