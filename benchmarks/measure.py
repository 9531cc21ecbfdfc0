"""Cases through every library: all compile and check a batch at once, then each is timed alone."""

import math
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from multiprocessing.pool import ThreadPool

from .case import WAYS, Case, Widened
from .cases import HALVES
from .draws import size_of
from .fingerprint import Fingerprint, agree
from .libraries import LIBRARIES, OURS, PEERS, REFERENCE, modules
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


def _check(case: Case, result: Result, found: Mapping[str, Fingerprint | None]) -> None:
    """Fails a library that agrees with no other. In 16 bits the reference itself may be the odd one out."""
    known = {library: got for library in LIBRARIES if (got := found.get(library))}
    saved = [result.expected] if result.expected else []
    for library, got in known.items():
        others = [*saved, *(theirs for other, theirs in known.items() if other != library)]
        is_confirmed = not others or any(agree(got, theirs, case.dtype) for theirs in others)
        if not is_confirmed and library != REFERENCE:
            result.failures[library] = "its result differs from every other library's"
        elif is_confirmed and library != OURS:
            result.expected = result.expected or got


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
        found: dict[str, dict[str, Fingerprint | None]] = {case.name: {} for case in cases}

        def load_all(worker: Worker) -> None:
            for case, library, module, _ in (job for job in jobs if job[-1] is worker):
                try:
                    found[case.name][library] = worker.ask(load, module, case)
                except WorkerError as error:
                    results[case.name].failures[library] = str(error)

        # Its threads are not waited for on Ctrl+C, as an executor's would be.
        with ThreadPool(len(self._workers) + 1) as threads:
            threads.map(load_all, self._workers.values(), chunksize=1)
        for case in cases:
            result, ours = results[case.name], found[case.name].get(OURS)
            _check(case, result, found[case.name])
            if ours and OURS in result.failures and self._is_right_in_float32(case, ours):
                del result.failures[OURS]
        return [
            (case.name, library, worker)
            for case, library, _, worker in jobs
            if found[case.name].get(library) and library not in results[case.name].failures
        ]

    def _is_right_in_float32(self, case: Case, got: Fingerprint) -> bool:
        """The peers may round a 16-bit intermediate, and so flip a relu's mask, where Opsmith does not."""
        if case.dtype not in HALVES:
            return False
        module = PEERS[REFERENCE]
        wanted = self._worker(case, module).ask(load, module, Widened(**vars(case)))
        return agree(got, wanted, case.dtype)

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
