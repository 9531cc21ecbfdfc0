"""The CPU device: explicit vectors, compiled by Numba and run by one native launcher."""

from .allocation import allocator
from .plan import build
from .pool import get_num_threads, set_num_threads

__all__ = ["allocator", "build", "get_num_threads", "set_num_threads"]
