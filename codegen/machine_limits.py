"""What this machine's cores can do at best: copy at each size, and multiply and add in float32."""

from functools import partial
from typing import Any

from .runtime import cpu
from .runtime.cpu import simd, target
from .runtime.cpu.allocation import aligned_empty
from .runtime.cpu.compiling.emit import primitive
from .runtime.cpu.launching.stage import Tiles
from .runtime.cpu.vectors.vector import FLOAT32
from .runtime.device import Buffer, Problem
from .timing import seconds_per_call

_LANES = target.REGISTER_BYTES // FLOAT32.itemsize
_CHAINS = 12  # enough independent sums to hide the latency of two multipliers
_TASKS_PER_THREAD, _STEPS = 8, 20_000
_LONGEST_VECTOR = 32  # lanes: the copy has no code for a part of one
_BUDGET = 0.03


def _copy(start: int, stop: int, x: Any, y: Any, LANES: int) -> None:
    for i in range(start, stop, LANES):
        simd.store(y, i, simd.load(x, i, LANES), LANES)


@primitive
def _load_chains(x: Any) -> tuple[Any, ...]:
    return tuple(simd.load(x, chain * _LANES, _LANES) for chain in range(_CHAINS))


@primitive
def _advance(chains: tuple[Any, ...], factor: Any) -> tuple[Any, ...]:
    return tuple(simd.fma(factor, factor, chain) for chain in chains)


@primitive
def _store_chains(y: Any, task: Any, chains: tuple[Any, ...]) -> None:
    simd.store(y, task * _LANES, sum(chains), _LANES)


def _multiply_add(start: int, stop: int, x: Any, y: Any, steps: int, LANES: int) -> None:
    for task in range(start, stop):
        chains, factor = _load_chains(x), simd.load(x, 1, LANES)
        for _ in range(steps):
            chains = _advance(chains, factor)
        _store_chains(y, task, chains)


def _seconds(schedule: Any, size: int) -> float:
    x, y = (aligned_empty((size,), FLOAT32) for _ in range(2))
    x[:] = y[:] = 1
    buffers = {"x": Buffer(0, FLOAT32, size), "y": Buffer(1, FLOAT32, size, True)}
    run = partial(cpu.build(schedule, Problem(buffers, FLOAT32)), x, y)
    return min(seconds_per_call(run, _BUDGET) for _ in range(2))


def copy_rate(footprint: int) -> float:
    """Bytes read and written per second, by a copy whose two arrays take about `footprint` bytes."""
    size = max(footprint // 2 // FLOAT32.itemsize // _LONGEST_VECTOR, 1) * _LONGEST_VECTOR

    def schedule(tasks: int, plan: Any, x: Buffer, y: Buffer) -> None:
        lanes = plan.lanes(FLOAT32)
        tiles = Tiles(size, -(-size // (lanes * tasks)) * lanes)
        plan.run(_copy, tiles, x, y, plan.fixed(lanes), work=size if tasks > 1 else 0)

    seconds = min(_seconds(partial(schedule, tasks), size) for tasks in {1, cpu.get_num_threads()})
    return 2 * size * FLOAT32.itemsize / seconds


def flop_rate() -> float:
    """Float32 multiplications and additions per second."""
    tasks = _TASKS_PER_THREAD * cpu.get_num_threads()

    def schedule(plan: Any, x: Buffer, y: Buffer) -> None:
        plan.run(_multiply_add, Tiles(tasks), x, y, _STEPS, plan.fixed(_LANES), work=tasks * _STEPS * _CHAINS)

    flops = 2 * tasks * _STEPS * _CHAINS * _LANES
    return flops / _seconds(schedule, (tasks + _CHAINS) * _LANES)
