"""What planning assumes of the machine. It never asks how many threads run, so no result depends on that."""

from ...contraction.problem import Problem

# How much of each cache a task may count on, from the first level to the last.
NEAREST_BYTES, CACHED_BYTES, LAST_CACHE_BYTES = 32 << 10, 256 << 10, 20 << 20
BAND_BYTES = CACHED_BYTES * 3 // 4  # of the operand that every row of tiles crosses
FAR_BYTES = 1 << 20  # a smaller tensor is likely to be near at hand already
# Lines that lie a multiple of this apart crowd into a few sets of each cache.
CROWDED_BYTES = 512
# The most scratch for any one of a task's blocks, and for all its transformed tiles.
MOST_BYTES, MOST_TRANSFORMED_BYTES = 2 << 20, 4 << 20


def comes_from_memory(problem: Problem) -> bool:
    """Whether its tensors are too large for the last cache."""
    return problem.bytes > LAST_CACHE_BYTES
