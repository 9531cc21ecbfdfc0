"""Compiles specs and holds their kernels against the oracle, in a process that may crash."""

import faulthandler
import gc
import importlib
import random
import sys
import zlib
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from functools import partial
from multiprocessing import get_context

import numpy as np
from inspected_launches import Inspector

from opsmith import passes, project_files
from opsmith.project_files import Folder
from opsmith.render import package
from opsmith.spec import load_text
from opsmith.testing import forward, gradients
from opsmith.testing.refusals import check_refusals
from opsmith.testing.runner import Runner
from opsmith.testing.sampling import Sampler
from opsmith.testing.target import CPU
from opsmith.testing.variants import variants
from opsmith.testing.views import Fenced

_PACKAGE = "fuzzed_ops"
_CALLS, _POINTS = 12, 250_000
_SPECS_PER_PROCESS = 100  # a process keeps every kernel that it has loaded
_PATIENCE = 900  # seconds, after which a spec counts as hung


def chosen_variant(op, text, device="cpu"):
    """One variant, since each has kernels of its own. The text seeds it, and so its shapes and data."""
    seed = zlib.crc32(text.encode())
    return replace(random.Random(seed).choice(variants(op, device)), seed=seed)


class Sandbox:
    def __init__(self, folder):
        self.folder, self._pool = folder, None

    def check(self, text):
        """Returns how many calls were checked. Raises `AssertionError` if the process dies."""
        self._pool = self._pool or ProcessPoolExecutor(
            1, get_context("spawn"), _start, (self.folder,), max_tasks_per_child=_SPECS_PER_PROCESS
        )
        try:
            return self._pool.submit(_check, text).result()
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

    def load(self, op):
        """Generates the op over the last one. The runtime stays loaded, and Numba stays warm."""
        files = package.shared_files([op])
        for function in package.with_gradient(op):
            files |= package.op_files(function)
        project_files.apply(project_files.find_changes([Folder(self.folder / _PACKAGE, files, True)]))
        for name in [name for name in sys.modules if name.startswith(_PACKAGE) and "._runtime" not in name]:
            del sys.modules[name]
        importlib.invalidate_caches()
        ops = importlib.import_module(_PACKAGE)
        self.inspector = self.inspector or Inspector(_PACKAGE)
        return ops

    def check(self, text):
        self.note("generation")
        op = load_text(text)[-1]
        ops, variant = self.load(op), chosen_variant(op, text)
        runner, sampler = Runner(getattr(ops, op.name), op, CPU), Sampler(op, variant)
        samples = list(sampler.samples(_CALLS, _POINTS))
        for sample in samples:
            self.note(sample.call)
            self.check_fenced(runner, sample.call, forward.check_plain(runner, sample))
        for number, sample in enumerate(samples):
            self.note(sample.call)
            [forward.check_out, forward.check_in_place, forward.check_views][number % 3](runner, sample)
        if small := sampler.sample("small", "normal", _POINTS):
            check_refusals(runner, small.call)
        if op.grad:
            gradient = passes.gradient_op(op)
            self.check_gradient(runner, Runner(getattr(ops, gradient.name), gradient, CPU), sampler, samples)
        return len(samples)

    def check_gradient(self, runner, backward, sampler, samples):
        """With the saved outputs or without, since each way has kernels of its own."""
        saves = sampler.rng.random() < 0.6
        for sample in samples:
            if any(np.isinf(array).any() for array in sample.call.inputs.values()):
                continue
            call, first = sample.call, runner.op.outputs[0].name
            dy = sampler.values(sample.expected[first].value.shape, call.dtypes[first], "normal")
            outputs = runner.run(call, runner.upload(call.inputs))
            saved = {name: outputs[name] for name in backward.op.saved if saves}
            self.note(call := gradients.gradient_call(backward.op, call, dy, saved))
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
            keywords = {**call.attributes, "out": out if len(out) > 1 else out[0]}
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


def _check(text):
    faulthandler.dump_traceback_later(_PATIENCE, exit=True, file=_worker.journal)
    try:
        return _worker.check(text)
    finally:
        faulthandler.cancel_dump_traceback_later()
