"""Cases through every library: all compile and check a batch at once, then each is timed alone."""

import math
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from .case import WAYS, Case
from .draws import size_of
from .fingerprint import Fingerprint, agree
from .libraries import OURS, modules
from .results import Result
from .worker import Worker, WorkerError, load, time_loaded, unload

# A peer this many times slower than the fastest is not timed again.
_HOPELESS = 3
_MODEL_TURN = 50  # how many times longer a whole network is timed for
# Every library holds a whole batch's arrays.
_BATCH_CASES, _BATCH_BYTES = 24, 400 << 20


def batches(cases: Sequence[Case]) -> Iterator[list[Case]]:
    batch: list[Case] = []
    for case in cases:
        batch.append(case)
        if len(batch) == _BATCH_CASES or sum(case.bytes for case in batch) > _BATCH_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch


def _blank(case: Case) -> Result:
    factors = {
        "call": WAYS[case.called],
        "dtype": case.dtype,
        "layout": case.layout or "",
        "rank": str(len(next(iter(case.shapes.values())))),
        "size": size_of(case),
    }
    return Result(case.family, bytes=case.bytes, flops=case.flops, factors=factors)


class Bench:
    """A worker for each module of the libraries, started when a case first needs it."""

    def __init__(self, libraries: Collection[str]) -> None:
        self._libraries = libraries
        self._workers: dict[tuple[str, int], Worker] = defaultdict(Worker)

    def measure(
        self, cases: Sequence[Case], rounds: int, budget: float, saved: Mapping[str, Result]
    ) -> dict[str, Result]:
        """`saved` stands in for the peers that are not run."""
        results = {case.name: _blank(case) for case in cases}
        for name in results.keys() & saved.keys():
            results[name].expected = saved[name].expected
            results[name].seconds = {
                peer: time
                for peer, time in saved[name].seconds.items()
                if peer not in (*self._libraries, OURS)
            }
        loaded = self._load(cases, results)
        self._time(loaded * rounds, results, budget)
        for worker in self._workers.values():
            worker.ask(unload)
        return results

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()

    def _worker(self, case: Case, module: str) -> Worker:
        """Opsmith has the most to compile, so it gets two. Cases that share kernels go to the same one."""
        kernels = repr((case.op, case.attrs, case.layout, case.dtype)).encode()
        return self._workers[module, zlib.crc32(kernels) % 2 if module == "ours" else 0]

    def _load(self, cases: Sequence[Case], results: Mapping[str, Result]) -> list[tuple[str, str, Worker]]:
        """The name of each case and library whose result is right, and the worker that has it."""
        jobs = [
            (case, library, module, self._worker(case, module))
            for case in cases
            for library, module in modules(case).items()
            if library in self._libraries
        ]
        found: dict[tuple[str, str], Fingerprint | None] = {}

        def load_all(worker: Worker) -> None:
            for case, library, module, _ in (job for job in jobs if job[-1] is worker):
                try:
                    found[case.name, library] = worker.ask(load, module, case)
                except WorkerError as error:
                    results[case.name].failures[library] = str(error)

        with ThreadPoolExecutor(len(self._workers) + 1) as threads:
            list(threads.map(load_all, self._workers.values()))
        loaded = []
        for case, library, _, worker in jobs:
            result, got = results[case.name], found.get((case.name, library))
            if got and library != OURS:
                result.expected = result.expected or got
            if got and result.expected and not agree(got, result.expected, case.dtype):
                result.failures[library] = "its result differs from the first peer's"
            elif got:
                loaded.append((case.name, library, worker))
        return loaded

    def _time(
        self, turns: Sequence[tuple[str, str, Worker]], results: Mapping[str, Result], budget: float
    ) -> None:
        for name, library, worker in turns:
            result = results[name]
            best, peer = result.seconds.get(library, math.inf), result.fastest_peer
            is_hopeless = library != OURS and peer and _HOPELESS * result.seconds[peer] < best < math.inf
            if is_hopeless or library in result.failures:
                continue
            length = budget * (_MODEL_TURN if result.family.startswith("model") else 1)
            try:
                result.seconds[library] = min(best, worker.ask(time_loaded, name, length))
            except WorkerError as error:
                result.failures[library] = str(error)
                result.seconds.pop(library, None)
