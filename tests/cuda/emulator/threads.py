"""The registers and memory of the threads of some blocks."""

import re

import ml_dtypes
import numpy as np

TYPES = {
    "pred": np.dtype(np.uint8),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    **{f"s{8 * size}": np.dtype(f"i{size}") for size in (1, 2, 4, 8)},
    **{f"{kind}{8 * size}": np.dtype(f"u{size}") for kind in "ub" for size in (1, 2, 4, 8)},
}
_JUNK = 0xDEADBEEF


def bits(values, kind):
    """As a 64-bit register holds them."""
    values = np.asarray(values).astype(TYPES[kind])
    return (values if kind[0] == "s" else values.view(f"u{values.itemsize}")).astype(np.uint64)


def members(vector):
    return [name.strip() for name in vector.strip("{}").split(",")]


class Threads:
    def __init__(self, rows, columns, block_size, shared_bytes, parameters, allocations):
        self.count, self.block_size = len(rows) * block_size, block_size
        self.active = np.arange(self.count)  # those that the current instruction is for
        self._block, thread = np.divmod(self.active, block_size)
        places = {"%tid.x": thread, "%ctaid.x": columns[self._block], "%ctaid.y": rows[self._block]}
        self._registers = {name: values.astype(np.uint64) for name, values in places.items()}
        self._constants, self._allocations = {"_shared_memory": 0, **parameters}, allocations
        self._shared_bytes = shared_bytes
        self._shared = np.full(len(rows) * shared_bytes, 0xFF, np.uint8)

    def raw(self, operand):
        if operand in self._registers:
            return self._registers[operand][self.active]
        if operand in self._constants:
            value = self._constants[operand]
        elif operand[:2].lower() in ("0f", "0d"):
            value = int(operand[2:], 16)
        else:
            value = _JUNK if operand[0] == "%" else int(operand.rstrip("U"), 0)
        return np.full(len(self.active), value % 2**64, np.uint64)

    def get(self, operand, kind):
        if kind == "pred":
            return (self.raw(operand.lstrip("!")) & np.uint64(1)) != (operand[0] == "!")
        return self.raw(operand).astype(f"u{TYPES[kind].itemsize}").view(TYPES[kind])

    def put(self, register, values, kind):
        if register not in self._registers:
            self._registers[register] = np.full(self.count, _JUNK, np.uint64)
        self._registers[register][self.active] = bits(values, kind)

    def locate(self, operand, space, size):
        """The memory that `[register+offset]` lies in, and the bytes of it that each thread touches."""
        register, offset = re.fullmatch(r"\[([^+]+)\+?(.*)\]", operand).groups()
        addresses = self.raw(register).view(np.int64) + int(offset or 0)
        assert not (addresses % size).any(), "a misaligned access"
        if space == "shared":
            addresses &= 0xFFFFFFFF
            assert addresses.max() + size <= self._shared_bytes, "a stray access to shared memory"
            starts = addresses + self._block[self.active] * self._shared_bytes
            return self._shared, starts[:, None] + np.arange(size)
        assert space == "global", f"an access to {space} memory"
        lowest, highest = addresses.min(), addresses.max() + size
        for start, memory in self._allocations.items():
            if start <= lowest and highest <= start + memory.size:
                return memory, (addresses - start)[:, None] + np.arange(size)
        raise AssertionError("a stray access to global memory")

    def are_whole(self, size):
        """Whether each group of so many threads takes part entirely, or not at all."""
        return set(np.bincount(self.active // size)) <= {0, size}
