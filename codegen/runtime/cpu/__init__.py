"""The CPU device: explicit vectors, compiled by Numba and run by one native launcher."""

from .allocation import allocator
from .gathering import gatherer
from .launching.pool import get_num_threads, set_num_threads
from .plan import build

__all__ = ["allocator", "build", "gatherer", "get_num_threads", "set_num_threads"]
