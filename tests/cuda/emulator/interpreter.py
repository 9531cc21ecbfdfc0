"""Parses a kernel's PTX, and steps many threads through it at once."""

import re
from typing import NamedTuple

import numpy as np

from .instructions import COLLECTIVE, INSTRUCTIONS
from .threads import TYPES, Threads

_THREADS_AT_ONCE = 2**16


class Instruction(NamedTuple):
    guard: str | None  # a predicate, perhaps after "!"
    words: list[str]  # "ld.global.f32" has three
    operands: list[str]


class Kernel:
    def __init__(self, ptx):
        ptx = re.sub(r"//.*", "", ptx)
        self.capability = divmod(int(re.search(r"\.target sm_(\d+)", ptx)[1]), 10)
        self.name, parameters, options, body = re.search(
            r"\.entry (\w+)\((.*?)\)(.*?)\{(.*)", ptx, re.S
        ).groups()
        self.most_threads = int(re.search(r"\.maxntid (\d+)", options)[1])
        declared = re.findall(r"\.param \.(\w+) [^,]*?(\w+_param_\d+)", parameters)
        self.parameters = {name: TYPES[kind].itemsize for kind, name in declared}
        self._code, self._labels = [], {}
        for statement in body.split(";"):
            prefix, guard, name, operands = re.fullmatch(
                r"((?:[\s{}]|[$\w]+:)*)(?:@(\S+)\s+)?(\S*)\s*(.*)", statement, re.S
            ).groups()
            self._labels |= dict.fromkeys(re.findall(r"([$\w]+):", prefix), len(self._code))
            if name and not name.startswith("."):
                listed = re.findall(r"\{[^}]*\}|\[[^]]*\]|[^,\s]+", operands)
                self._code.append(Instruction(guard, name.split("."), listed))
        self._waits = np.array([*(each.words[0] in COLLECTIVE for each in self._code), True])
        self._joins = {*self._labels.values(), *np.flatnonzero(self._waits).tolist()}

    def run(self, values, allocations, grid, block_size, shared_bytes):
        parameters = {n: int.from_bytes(v, "little") for n, v in zip(self.parameters, values, strict=True)}
        blocks, batch = np.arange(grid[0] * grid[1]), _THREADS_AT_ONCE // block_size
        for first in reversed(range(0, len(blocks), batch)):
            places = np.divmod(blocks[first : first + batch], grid[0])
            with np.errstate(all="ignore"):
                self._run(Threads(*places, block_size, shared_bytes, parameters, allocations))

    def _run(self, threads):
        """Those that are furthest behind go first, so threads that have parted meet again."""
        positions, end = np.zeros(threads.count, int), len(self._code)
        while (position := positions.min()) < end:
            free = positions[~self._waits[positions]]
            position = free.min() if free.size else position
            together = np.flatnonzero(positions == position)
            while True:
                guard, words, operands = self._code[position]
                threads.active, position = together, position + 1
                if guard:
                    threads.active = together[threads.get(guard, "pred")]
                if words[0] in ("bra", "ret"):
                    positions[together] = position
                    positions[threads.active] = self._labels[operands[0]] if operands else end
                    break
                if threads.active.size:
                    INSTRUCTIONS[words[0]](threads, words, *operands)
                if position in self._joins:
                    positions[together] = position
                    break
