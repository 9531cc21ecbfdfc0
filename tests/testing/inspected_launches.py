"""A second launcher, which trades all speed for showing what the real one would hide.

Every temporary and every scratch array is fenced on its own and starts out as NaN, and a stage's tasks run
backwards. A kernel that strays, reads what it has not written, or counts on the order of tasks then
crashes or gives other bits.
"""

import ctypes
import itertools
import mmap
import struct
import sys
from contextlib import contextmanager
from importlib import import_module

import numpy as np

from opsmith.testing.views import MARGIN, Guarded

_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
_FENCE = 64 * mmap.PAGESIZE  # a stray access may be whole rows away


class Fenced(Guarded):
    """A copy that starts, or ends, next to pages that may not be touched: even a read kills the process.

    Its other side has a poisoned margin, and then such pages too. Windows gets the margins alone.
    """

    def __init__(self, values, at_end, lead=0, slack=0):
        """`lead` bytes before the array may be read, and `slack` bytes after it."""
        size = -(-(lead + values.nbytes + slack + MARGIN) // mmap.PAGESIZE) * mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, size + 2 * _FENCE), np.uint8)
        if sys.platform != "win32":
            protect = ctypes.CDLL(None, use_errno=True).mprotect
            for fence in (memory[:_FENCE], memory[-_FENCE:]):
                if protect(ctypes.c_void_p(fence.ctypes.data), ctypes.c_size_t(_FENCE), 0):
                    raise OSError(ctypes.get_errno(), "cannot protect a page")
        self._place(values, memory[_FENCE:-_FENCE], size - values.nbytes - slack if at_end else lead)


class Inspector:
    """Hooks into a generated package before its first call. Calls run as usual, except in `inspecting`."""

    def __init__(self, package, journal):
        script, self._stages = (
            import_module(f"{package}._runtime.cpu.launching.{m}") for m in ("script", "stage")
        )
        self._at_end, self._journal = None, journal
        usual = script.executable

        def executable(launches, frame):
            run = usual(launches, frame)
            return lambda *args: run(*args) if self._at_end is None else self._run(launches, frame, args)

        script.executable = executable

    @contextmanager
    def inspecting(self, at_end):
        """The arrays of calls made within must be dense, aligned and apart."""
        self._at_end = at_end
        try:
            yield
        finally:
            self._at_end = None

    def _fenced(self, tensor):
        size = self._stages.lay_out([tensor])[1]
        slack = self._stages.SLACK_BYTES
        lead = slack * isinstance(tensor, self._stages.Scratch)
        return Fenced(np.full(size, 0xFF, np.uint8), self._at_end, lead, slack)

    def _run(self, launches, frame, args):
        count = frame.buffer_count
        slots = {slot: array.ctypes.data for slot, array in enumerate(args[:count]) if array is not None}
        for slot in range(count, count + frame.real_count):
            (slots[slot],) = struct.unpack("q", struct.pack("d", args[slot]))
        slots |= {slot: array.ctypes.data for slot, array in frame.constants.items()}
        buffers = {buffer for launch in launches for buffer in launch.stage.buffers if buffer.size}
        own = [
            frame.buffers[slot] for slot in {b.slot for b in buffers if b.slot < count} - {*frame.constants}
        ]
        for written, other in itertools.permutations(own, 2):
            is_shared = written.written and slots[written.slot] == slots[other.slot]
            if is_shared and (written.slot, other.slot) not in frame.in_place:
                return False  # an update that needs its old value kept: the caller then makes a copy
        temporaries = {buffer.slot: self._fenced(buffer) for buffer in buffers if buffer.slot not in slots}
        slots |= {slot: fenced.array.ctypes.data for slot, fenced in temporaries.items()}
        words = np.zeros(1024, np.int64)
        words[list(slots)] = list(slots.values())
        for launch in launches:
            self._run_stage(launch.stage, words)
        assert all(fenced.intact for fenced in temporaries.values()), "a kernel wrote outside a temporary"
        return True

    def _run_stage(self, stage, slots):
        scratch = {tensor: self._fenced(tensor) for tensor in stage.scratch_layout()[0]}
        base = next((fenced.array.ctypes.data for fenced in scratch.values()), 0)

        class Placed(type(stage)):
            def scratch_layout(self):
                return {tensor: fenced.array.ctypes.data - base for tensor, fenced in scratch.items()}, 0

        placed = object.__new__(Placed)
        vars(placed).update(vars(stage))
        table = np.array(placed.encode()[1] + [0] * self._stages.SLACK_BYTES, np.int64)
        entry, name = _ENTRY(int(stage.compile())), stage.kernel.__name__
        print(f"`{name}`, fenced at the {'end' if self._at_end else 'start'}", file=self._journal, flush=True)
        for task in reversed(range(stage.task_count)):
            for fenced in scratch.values():
                fenced.array[:] = 0xFF
            entry(slots.ctypes.data, table.ctypes.data, task, base)
        assert all(fenced.intact for fenced in scratch.values()), f"`{name}` wrote outside its scratch"
