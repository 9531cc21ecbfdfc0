"""Compiles specs and holds their kernels against the oracle, in a process that may crash."""

import faulthandler
import gc
import importlib
import itertools
import random
import sys
import zlib
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from functools import partial
from multiprocessing import get_context

import numpy as np
from inspected_launches import Fenced, Inspector

from opsmith import project_files
from opsmith.project_files import Folder
from opsmith.render import package
from opsmith.spec import load_text
from opsmith.testing import cuda, forward, gradients
from opsmith.testing.reference import instances
from opsmith.testing.refusals import check_refusals
from opsmith.testing.runner import Runner
from opsmith.testing.sampling import Sampler
from opsmith.testing.target import CPU
from opsmith.testing.variants import variants

_PACKAGE = "fuzzed_ops"
_CALLS, _ANY_CALLS = 11, 4  # at the sizes that generated tests take, and at any
_POINTS, _SIMULATED_POINTS, _LARGE_POINTS = 250_000, 20_000, 20_000_000  # the most terms of a statement
_SPECS_PER_PROCESS = 100  # a process keeps every kernel that it has loaded
_PATIENCE = 900  # seconds, after which a spec counts as hung


def chosen_variant(op, text, device="cpu"):
    """One variant, since each has kernels of its own. The text seeds it, and so its shapes and data."""
    seed = zlib.crc32(text.encode())
    return replace(random.Random(seed).choice(variants(op, device)), seed=seed)


class Sandbox:
    def __init__(self, folder):
        self.folder, self._pool = folder, None

    def check(self, text, method="many_calls"):
        """Runs a method of `_Worker`, which counts the shapes it checks. A crash is an `AssertionError`."""
        self._pool = self._pool or ProcessPoolExecutor(
            1, get_context("spawn"), _start, (self.folder,), max_tasks_per_child=_SPECS_PER_PROCESS
        )
        try:
            return self._pool.submit(_check, method, text).result()
        except BrokenProcessPool:
            self.close()
            journal = (self.folder / "journal").read_text("utf-8")
            raise AssertionError(f"the process died in {journal}") from None

    def close(self):
        if self._pool:
            self._pool.shutdown()
        self._pool = None


class _Worker:
    def __init__(self, folder):
        self.folder, self.inspector = folder, None
        self.journal = (folder / "journal").open("w", encoding="utf-8")
        faulthandler.enable(self.journal)
        sys.path.insert(0, str(folder))
        sys.dont_write_bytecode = True  # modules are rewritten within the second

    def note(self, doing):
        self.journal.seek(0)
        self.journal.truncate()
        print(doing, file=self.journal, flush=True)

    def load(self, text):
        """Generates the last op over the one before. The runtime stays loaded, and Numba stays warm."""
        self.note("generation")
        op = load_text(text)[-1]
        functions = package.with_gradient(op)
        files = package.shared_files([op]) | package.op_modules(functions)
        project_files.apply(project_files.find_changes([Folder(self.folder / _PACKAGE, files, True)]))
        for name in [name for name in sys.modules if name.startswith(_PACKAGE) and "._runtime" not in name]:
            del sys.modules[name]
        importlib.invalidate_caches()
        ops = importlib.import_module(_PACKAGE)
        self.inspector = self.inspector or Inspector(_PACKAGE, self.journal)
        # So that small batches are cut into slabs too.
        importlib.import_module(f"{_PACKAGE}._runtime.cpu.launching.slabs")._SLAB_BYTES = 256
        runners = [Runner(getattr(ops, function.name), function, CPU) for function in functions]
        variant = chosen_variant(op, text, next(iter(op.devices)))
        # Integers have no gradient.
        return ops, Sampler(op, variant), *(r for r in runners if instances(r.op, variant.dtypes, None))

    def many_calls(self, text):
        _, sampler, runner, *backward = self.load(text)
        samples = list(sampler.samples(_CALLS, _POINTS))
        samples += filter(None, (sampler.sample("any", "normal", _POINTS) for _ in range(_ANY_CALLS)))
        for sample in samples:
            self.note(sample.call)
            self.check_fenced(runner, sample.call, forward.check_plain(runner, sample))
        for number, sample in enumerate(samples):
            self.note(sample.call)
            [forward.check_out, forward.check_in_place, forward.check_views][number % 3](runner, sample)
        if small := sampler.sample("small", "normal", _POINTS):
            check_refusals(runner, small.call)
        if backward:
            self.check_gradient(runner, *backward, sampler, samples)
        self.check_large(runner, sampler)
        return len(samples)

    def check_large(self, runner, sampler):
        """Past what the oracle can afford, the two launchers must still agree."""
        if geometry := sampler.geometries.sample("large", _LARGE_POINTS):
            self.note(call := sampler.call(geometry, "normal", {}, narrowing=2))
            try:
                results = runner.run(call, runner.upload(call.inputs))
            except (IndexError, ValueError):  # a subscript is outside
                return
            self.check_fenced(runner, call, results)

    def every_way(self, text, calls=1):
        """Plain, prepared and differentiated, on each of the spec's devices. The GPU is simulated."""
        ops, sampler, *runners = self.load(text)
        samples = list(sampler.samples(calls, _SIMULATED_POINTS, infinities=False))
        for device, sample in itertools.product(sampler.op.devices, samples):
            self.note(f"{sample.call} on {device}")
            target = (
                CPU if device == "cpu" else cuda.simulator_target(ops, sampler.rng.choice(["toy", "large"]))
            )
            runner, *backward = (replace(runner, target=target) for runner in runners)
            forward.check_plain(runner, sample)
            forward.check_prepared(runner, sample)
            if backward:
                gradients.check_vjp(runner, *backward, sample, sampler.output_gradient(sample))
        return len(samples)

    def simulated(self, text):
        return self.every_way(text, calls=8)

    def check_gradient(self, runner, backward, sampler, samples):
        """With the saved outputs or without, and for one input or all: each way has kernels of its own."""
        saves = sampler.rng.random() < 0.6
        only = sampler.rng.choice([*backward.op.wrt, None, None])
        for sample in samples:
            if any(np.isinf(array).any() for array in sample.call.inputs.values()):
                continue
            call, dy = sample.call, sampler.output_gradient(sample)
            outputs = runner.run(call, runner.upload(call.inputs))
            saved = {name: outputs[name] for name in backward.op.saved if saves}
            self.note(call := gradients.gradient_call(backward.op, call, dy, saved))
            if len(backward.op.wrt) > 1 and only in call.inputs:
                gradients.check_one(backward, call, only)
            else:
                self.check_fenced(backward, call, gradients.check_all(backward, call))

    def check_fenced(self, runner, call, results):
        """With every array against a protected page, first at its end and then at its start."""
        op = runner.op
        for at_end in (True, False):
            fence = partial(Fenced, at_end=at_end)
            inputs = {name: fence(array) for name, array in call.inputs.items()}
            outputs = {
                o.name: fence(np.full_like(results[o.name], 99, order="C"))
                for o in op.outputs
                if o.name in results
            }
            out = tuple(outputs[o.name].array if o.name in outputs else None for o in op.outputs)
            keywords = {**call.attributes, **({"out": out if len(out) > 1 else out[0]} if out else {})}
            with self.inspector.inspecting(at_end):
                runner.invoke({name: fenced.array for name, fenced in inputs.items()}, keywords)
            fenced = inputs | outputs
            assert all(each.intact for each in fenced.values()), f"{call} wrote outside an array"
            for name, array in results.items():
                assert fenced[name].array.tobytes() == array.tobytes(), (
                    f"`{name}` of {call} depends on the order of tasks, or on memory that it has not written"
                )


def _start(folder):
    global _worker
    _worker = _Worker(folder)
    gc.set_threshold(50_000, 20, 100)  # collections would take a fifth of Numba's time


def _check(method, text):
    faulthandler.dump_traceback_later(_PATIENCE, exit=True, file=_worker.journal)
    try:
        return getattr(_worker, method)(text)
    finally:
        faulthandler.cancel_dump_traceback_later()
