"""Compiles cases beside other workers, and then times them with the GPU to itself."""

import gc
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from .case import Array, Case
from .fingerprint import agree, fingerprint
from .libraries import OURS, REFERENCE, Call, ours, torch_compiled, torch_eager
from .results import Limits, Result, Run

DEVICE = "cuda"
_CALLS, _ROUNDS = 10, 3
_HEAD_START = 4_000_000  # GPU clock cycles, in which the host queues a round of calls
_SIDE, _COPY_BYTES = 4096, (2**22, 2**25, 2**27, 2**29, 2**31)  # of the product and copies that set limits


@dataclass
class Measured:
    name: str
    result: Result
    host_seconds: float | None = None  # that Opsmith's call takes to return


class Team(NamedTuple):
    """What the workers share."""

    together: Any  # a barrier
    turn: Any  # a lock
    news: Any  # a queue of what they have measured


def seconds_per_call(run: Callable[[], Any]) -> tuple[float, float]:
    """On the GPU, between events, and on the host. The GPU is kept waiting so that it never waits itself."""
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    device, host = [], []
    run()
    for _ in range(_ROUNDS):
        torch.cuda._sleep(_HEAD_START)
        start.record()
        began = time.perf_counter()
        for _ in range(_CALLS):
            run()
        host.append(time.perf_counter() - began)
        stop.record()
        stop.synchronize()
        device.append(start.elapsed_time(stop) / 1000)
    return statistics.median(device) / _CALLS, statistics.median(host) / _CALLS


class _OnGpu(Case):
    """The case with tensors for arrays, still in Opsmith's layout."""

    def inputs(self) -> dict[str, Any]:
        return {key: self._tensor(array) for key, array in super().inputs().items()}

    def cotangent(self) -> Any:
        return self._tensor(super().cotangent())

    def _tensor(self, array: Array) -> torch.Tensor:
        return torch_eager.to_tensor(Case("", "", {}), "", array, DEVICE)


def load_ours(case: Case) -> Call:
    call = ours.load(_OnGpu(**vars(case)))
    return Call(call.run, lambda result: [np.asarray(y.float().cpu()) for y in call.results(result)])  # type: ignore[attr-defined]


def load_eager(case: Case) -> Call:
    with torch.enable_grad():
        function, arguments = torch_eager.work(case, DEVICE)
    return Call(partial(function, *arguments), partial(torch_eager.to_arrays, case))


def _prepare(case: Case, with_compiled: bool, turn: Any) -> tuple[Result, dict[str, Call]]:
    """The calls whose results agree with PyTorch's."""
    loaders: dict[str, Callable[[Case], Call | None]] = {REFERENCE: load_eager, OURS: load_ours}
    # It would hand a contraction to the same library as eager PyTorch does.
    if with_compiled and not case.flops:
        loaders["torch.compile"] = partial(torch_compiled.load, device=DEVICE)
    result, calls = Result(case.family, bytes=case.bytes, flops=case.flops), {}
    for library, load in loaders.items():
        try:
            # cuDNN times its algorithms in its first call, which must not meet another worker's.
            with turn if library == REFERENCE and case.flops else nullcontext():
                first = (call := load(case)) and call.run()
            if call:
                found = fingerprint(call.results(first))
                result.expected = result.expected or found
                if not agree(found, result.expected, case.dtype):
                    raise ValueError("its result differs from PyTorch's")
                calls[library] = call
        except Exception as error:
            result.failures[library] = f"{type(error).__name__}: {error}"
    return result, calls


def measure(cases: Sequence[Case | None], with_compiled: bool, team: Team) -> None:
    """All the workers prepare one case each, and then take turns to time it."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    if team.together.wait() == 0:
        team.news.put(_limits())
    team.together.wait()
    for case in cases:
        result, calls = _prepare(case, with_compiled, team.turn) if case else (None, {})
        torch.cuda.synchronize()
        team.together.wait()
        with team.turn:
            times = {library: seconds_per_call(call.run) for library, call in calls.items()}
        if case and result:
            result.seconds = {library: device for library, (device, _) in times.items()}
            team.news.put(Measured(case.name, result, times[OURS][1] if OURS in times else None))
        team.together.wait()
        calls.clear()
        gc.collect()
        torch.cuda.empty_cache()


def memory_bytes() -> int:
    """0 if PyTorch has no GPU."""
    return int(torch.cuda.get_device_properties().total_memory) if torch.cuda.is_available() else 0


def _limits() -> Run:
    """The GPU's name, the rate of float32 products without TF32, and that of copies."""
    square, copies = torch.randn(_SIDE, _SIDE, device=DEVICE), []
    for size in _COPY_BYTES:
        target, source = torch.randn(2, size // 8, device=DEVICE)
        copies.append((size, size / seconds_per_call(partial(target.copy_, source))[0]))
    rate = 2 * len(square) ** 3 / seconds_per_call(partial(torch.mm, square, square))[0]
    return Run(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}", Limits(rate, copies))
