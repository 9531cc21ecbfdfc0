"""Addresses that stay as they are written."""

from collections.abc import Iterator
from dataclasses import replace

from llvmlite import ir

from ...compiling.emit import POINTER, builder
from ...vectors.memory import UINT8, Pointer
from ...vectors.vector import Operand


def shifted(tensor: Pointer, offset: Operand) -> Pointer:
    """The tensor from `offset` on. To a partial load, anything before that is outside."""
    return replace(tensor, address=tensor.at(offset), size=tensor.size - offset)


def moved(tensor: Pointer, offset: Operand) -> Pointer:
    """As `shifted`, with the address in a register.

    LLVM cannot see through the empty assembly. If it could, it would keep a running copy of every address of
    an unrolled body in each enclosing loop, and spend more on spilling those than on the work.
    """
    tensor = shifted(tensor, offset)
    hidden = builder().asm(ir.FunctionType(POINTER, [POINTER]), "", "=r,0", [tensor.address], False)
    hidden.attributes.add("readnone")
    hidden.attributes.add("nounwind")
    return replace(tensor, address=hidden)


def walk(tensor: Pointer, stride: Operand, count: int) -> Iterator[Pointer]:
    yield tensor
    # In bytes, since some processors take twice as long over an addition that is scaled.
    place, step = replace(tensor, dtype=UINT8), stride * tensor.dtype.itemsize
    for done in range(1, count):
        place = moved(place, step)
        yield replace(tensor, address=place.address, size=tensor.size - stride * done)
