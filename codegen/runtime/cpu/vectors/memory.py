"""Loads and stores. A load never touches memory outside its tensor, whatever lanes are in use."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from .. import target
from ..compiling.emit import (
    BIT,
    BYTE,
    I32,
    I64,
    POINTER,
    VOID,
    builder,
    call,
    counted_loop,
    primitive,
    stack_slot,
    suffix,
)
from ..compiling.records import branch
from . import halves
from .complex import Complex, Number
from .lanes import Lanes, inside, lane_numbers, ramp, whole_lanes
from .vector import BOOL, INT64, DType, Operand, Vector, as_vector, constant, llvm_type, where

UINT8 = np.dtype("uint8")
# Up to this stride it is cheaper to load everything between the lanes and shuffle than to gather.
_MAX_SHUFFLED_STRIDE = 4
_SHORTEST_SKEWED = 32  # vectors in a row; the two at its ends still go through the cache


@dataclass(frozen=True, eq=False)
class Pointer:
    """A tensor in a kernel. Even an empty one has an address that may be read."""

    dtype: DType
    real: DType  # what its floats are computed in
    address: Any
    size: Vector
    # Of an output: whether it is too large to stay in cache, so that writing around the cache saves a read.
    is_streamed: Vector | None = None
    slack: int = 0  # how many elements past its end may be read
    lead: int = 0  # and before its start

    @property
    def stored(self) -> DType:
        """The dtype of the bits in memory."""
        return halves.UINT16 if halves.is_half(self.dtype) else UINT8 if self.dtype == BOOL else self.dtype

    def at(self, offset: Operand) -> ir.Value:
        element = llvm_type(self.stored)
        return builder().gep(self.address, [as_vector(offset, INT64).ir], source_etype=element)

    def decode(self, bits: Vector) -> Vector:
        if halves.is_half(self.dtype):
            return halves.widen(bits, self.dtype).astype(self.real)
        return bits.astype(self.real if bits.is_float else self.dtype)

    def encode(self, value: Operand, width: int) -> Vector:
        if halves.is_half(self.dtype):
            return halves.narrow(as_vector(value, None, width), self.dtype)
        return as_vector(value, self.dtype, width).astype(self.stored)

    def parts(self) -> "Pointer":
        """A complex tensor as its real and imaginary parts in turn."""
        part = np.finfo(self.dtype).dtype
        return replace(self, dtype=part, real=np.promote_types(part, self.real), size=self.size * 2)


@primitive
def load(tensor: Pointer, offset: Operand, lanes: Lanes | int = 1, stride: Operand = 1) -> Any:
    """The elements from `offset` on, `stride` apart. Those of the lanes in use must be in the tensor."""
    of = whole_lanes(lanes) if isinstance(lanes, int) else lanes
    if tensor.dtype.kind == "c":
        return _complex(load, tensor, offset, of, stride)

    def in_part() -> Vector:
        if isinstance(stride, int) and stride == 1 and target.has_masked_access(tensor.stored):
            return _masked_load(tensor, offset, of)
        if not _is_shuffled(stride):
            return one_by_one(tensor, of.width, lambda lane: lane * stride + offset, of.count)
        return _checked_load(tensor, offset, of.width, stride)

    return tensor.decode(branch(of.whole.ir, lambda: _plain_load(tensor, offset, of.width, stride), in_part))


@primitive
def peek(tensor: Pointer, offset: Operand, lanes: Lanes | int = 1, stride: Operand = 1) -> Any:
    """As `load`, but an element may be outside the tensor, and then reads as junk, unless `lanes` are whole.

    `offset` may also be a vector, with an offset for each lane.
    """
    of = whole_lanes(lanes) if isinstance(lanes, int) else lanes
    if tensor.dtype.kind == "c":
        return _complex(peek, tensor, offset, lanes, stride)
    if of.width == 1:
        return tensor.decode(_gather(tensor, _clamped(tensor, offset)))
    promise = (constant(False, BOOL) if isinstance(lanes, int) else lanes.whole).ir
    loads = (partial(load, tensor, offset, of.width, stride) for load in (_plain_load, _checked_load))
    return tensor.decode(branch(promise, *loads))


@primitive
def spread(tensor: Pointer, base: Operand, numerator: Operand, divisor: Operand, of: Lanes) -> Any:
    """Peeks at `base + (numerator + lane) / divisor` in each lane where that division is exact."""
    if not isinstance(divisor, int) or divisor < 1 or tensor.dtype.kind == "c":
        return peek(tensor, ramp(numerator, of) // divisor + base)
    first = (as_vector(numerator, INT64) + (divisor - 1)) // divisor + base
    needed = 1 << ((of.width - 1) // divisor).bit_length()
    return peek(tensor, first, needed).shuffle([lane // divisor for lane in range(of.width)])


@primitive
def repeat(tensor: Pointer, base: Operand, numerator: Operand, divisor: Operand, of: Lanes) -> Any:
    """Peeks at `base + (numerator + lane) // divisor` in each lane."""
    if tensor.dtype.kind == "c":
        return peek(tensor, ramp(numerator, of) // divisor + base)
    first = as_vector(numerator, INT64) // divisor
    phase = numerator - first * divisor

    def uneven() -> Vector:
        return tensor.decode(one_by_one(tensor, of.width, lambda lane: (lane + numerator) // divisor + base))

    def several() -> Vector:
        if not isinstance(divisor, int) or divisor < 1:
            return uneven()
        return from_phase(0, divisor)

    def from_phase(lowest: int, count: int) -> Vector:
        picks = [(lowest + lane) // count for lane in range(of.width)]

        def shuffled() -> Vector:
            elements: Vector = peek(tensor, first + base, 1 << picks[-1].bit_length())
            return elements.shuffle(picks)

        if lowest == count - 1:
            return shuffled()
        return branch((phase == lowest).ir, shuffled, lambda: from_phase(lowest + 1, count))

    is_one_element = (phase >= 0) & (phase + of.count <= divisor)
    return branch((~is_one_element).ir, several, lambda: peek(tensor, first + base).broadcast(of.width))


@primitive
def store(
    tensor: Pointer, offset: Operand, value: Number, lanes: Lanes | int = 1, stride: Operand = 1
) -> None:
    """Rounds the lanes in use to the tensor's dtype and writes them, `stride` apart."""
    of = whole_lanes(lanes) if isinstance(lanes, int) else lanes
    if tensor.dtype.kind == "c":
        _store_complex(tensor, as_vector(offset, INT64), value, of, stride)
        return
    assert not isinstance(value, Complex)
    bits = tensor.encode(value, of.width)
    if of.width > 1 and not (isinstance(stride, int) and stride == 1):
        _scatter(tensor, offset, bits, of, stride)
        return
    address = tensor.at(offset)
    full = of.whole if isinstance(lanes, int) else of.count == of.width
    branch(full.ir, lambda: _whole_store(tensor, address, bits), lambda: _partial_store(address, bits, of))


def as_bits(y: Pointer, x: Pointer) -> tuple[Pointer, Pointer]:
    """Unless the elements have to be converted, or are complex."""
    if x.dtype != y.dtype or x.dtype.kind == "c":
        return y, x
    bits = np.dtype(f"uint{8 * x.dtype.itemsize}")
    return replace(y, dtype=bits), replace(x, dtype=bits)


@primitive
def move(y: Pointer, at: Operand, x: Pointer, source: Operand, of: Lanes | int) -> None:
    """`store` of a `load`, which spares 16-bit floats their widening and rounding."""
    y, x = as_bits(y, x)
    store(y, at, load(x, source, of), of)


@primitive
def skew(tensor: Pointer, offset: Operand, length: Operand, width: int) -> Vector:
    """How far a row starts past a whole vector's boundary, if its stores could then go around the cache."""
    if tensor.is_streamed is None or tensor.dtype.kind == "c":
        return constant(0, INT64)
    element = Vector(INT64, 1, builder().ptrtoint(tensor.at(offset), I64)) // tensor.dtype.itemsize
    return where(tensor.is_streamed & (length >= _SHORTEST_SKEWED * width), element & (width - 1), 0)


@primitive
def add_to(tensor: Pointer, offset: Operand, term: Any, lanes: Lanes | int = 1, stride: Operand = 1) -> None:
    """Adds to elements, in the tensor's own precision if that is the greater."""
    if tensor.dtype.kind == "f":
        tensor = replace(tensor, real=np.promote_types(tensor.dtype, tensor.real))
    store(tensor, offset, load(tensor, offset, lanes, stride) + term, lanes, stride)


@primitive
def add_each(tensor: Pointer, offsets: Vector, terms: Operand, keep: Vector) -> None:
    """Adds each kept lane's term at its own offset, in order, since two may name the same element."""
    nowhere = stack_slot(llvm_type(tensor.stored))  # takes the other terms, which spares a branch
    write(nowhere, constant(0, tensor.stored))
    values = as_vector(terms, None, offsets.lanes)
    lanes = where(keep, offsets, -1), values.astype(UINT8) if values.dtype == BOOL else values
    staged = [(stack_slot(vector.ir.type), vector.dtype) for vector in lanes]
    for (slot, _), vector in zip(staged, lanes, strict=True):
        write(slot, vector)
    with counted_loop(I64(offsets.lanes)) as lane:
        offset, term = (
            read(builder().gep(slot, [lane], source_etype=llvm_type(dtype)), dtype) for slot, dtype in staged
        )
        address = builder().select((offset >= 0).ir, tensor.at(offset), nowhere)
        add_to(replace(tensor, address=address, is_streamed=None), 0, term)


@primitive
def clear(tensor: Pointer, offset: Operand, count: Operand) -> None:
    """Sets `count` elements to zero."""
    if tensor.dtype.kind == "c":
        tensor, offset, count = tensor.parts(), offset * 2, count * 2
    size = as_vector(count, INT64) * tensor.dtype.itemsize
    call("llvm.memset.p0.i64", VOID, [tensor.at(offset), BYTE(0), size.ir, BIT(0)])


@primitive
def prefetch(tensor: Pointer, offset: Operand, for_writing: bool = False) -> None:
    """Starts to fetch a cache line. The offset may be outside the tensor."""
    call("llvm.prefetch.p0", VOID, [tensor.at(offset), I32(int(for_writing)), I32(3), I32(1)])


@primitive
def fetch_ahead(tensor: Pointer, offset: Operand, width: int) -> None:
    """Prefetches a whole vector."""
    if tensor.dtype.kind == "c":
        tensor, offset, width = tensor.parts(), offset * 2, width * 2
    for lane in range(0, width, target.CACHE_LINE_BYTES // tensor.dtype.itemsize):
        prefetch(tensor, offset + lane)


def read(address: ir.Value, dtype: DType, width: int = 1) -> Vector:
    return Vector(dtype, width, builder().load(address, typ=llvm_type(dtype, width), align=dtype.itemsize))


def write(address: ir.Value, bits: Vector) -> None:
    builder().store(bits.ir, address, align=bits.dtype.itemsize)


def _is_shuffled(stride: Operand) -> bool:
    return isinstance(stride, int) and -1 <= stride <= _MAX_SHUFFLED_STRIDE


def _plain_load(tensor: Pointer, offset: Operand, width: int, stride: Operand) -> Vector:
    first = as_vector(offset, INT64)
    if width == 1:
        return read(tensor.at(first), tensor.stored)
    if not isinstance(stride, int) or not _is_shuffled(stride):
        return _gather(tensor, first + lane_numbers(width).astype(INT64) * stride)
    if stride == 1:
        return read(tensor.at(first), tensor.stored, width)
    if stride == 0:
        return read(tensor.at(first), tensor.stored).broadcast(width)
    if stride == -1:
        return read(tensor.at(first - (width - 1)), tensor.stored, width).shuffle(range(width)[::-1])
    # Two loads, the second moved back so as to end at the last element wanted.
    half, gap = width // 2 * stride, stride - 1
    low, high = (read(tensor.at(first + start), tensor.stored, half) for start in (0, half - gap))
    return low.shuffle([lane * stride + (gap if lane >= width // 2 else 0) for lane in range(width)], high)


def _checked_load(tensor: Pointer, offset: Operand, width: int, stride: Operand) -> Vector:
    """Reads neighbouring elements into the unused lanes, except at the two ends of the tensor."""
    first = as_vector(offset, INT64)
    if isinstance(stride, int) and stride >= 0:
        room = tensor.size + (tensor.lead + tensor.slack - stride * (width - 1))
        safe = inside(first + tensor.lead, where(room > 0, room, 0))
    else:
        safe = inside(first, tensor.size) & inside(first + stride * (width - 1), tensor.size)

    at_an_end = partial(one_by_one, tensor, width, lambda lane: first + lane * stride)
    return branch(safe.ir, lambda: _plain_load(tensor, first, width, stride), at_an_end)


def one_by_one(
    tensor: Pointer, width: int, offset_of: Callable[[Vector], Vector], count: Vector | None = None
) -> Vector:
    """A slow load in little code."""
    staging = replace(tensor, address=stack_slot(llvm_type(tensor.stored, width)))
    write(staging.address, constant(0, tensor.stored, width))
    with counted_loop(I64(width) if count is None else count.ir) as index:
        lane = Vector(INT64, 1, index)
        write(staging.at(lane), _gather(tensor, _clamped(tensor, offset_of(lane))))
    return read(staging.address, tensor.stored, width)


def _clamped(tensor: Pointer, offsets: Operand) -> Vector:
    return where(inside(offsets, tensor.size), offsets, 0)


def _gather(tensor: Pointer, offsets: Vector) -> Vector:
    if offsets.lanes == 1:
        return read(tensor.at(offsets), tensor.stored)
    build = builder()
    result = constant(0, tensor.stored, offsets.lanes)
    for lane in range(offsets.lanes):
        element = _gather(tensor, Vector(INT64, 1, build.extract_element(offsets.ir, I32(lane))))
        result = result.like(build.insert_element(result.ir, element.ir, I32(lane)))
    return result


def _masked_load(tensor: Pointer, offset: Operand, of: Lanes) -> Vector:
    zeros = constant(0, tensor.stored, of.width)
    args = [tensor.at(offset), I32(tensor.stored.itemsize), of.mask.ir, zeros.ir]
    return zeros.like(call(f"llvm.masked.load.{suffix(zeros.ir.type)}.p0", zeros.ir.type, args))


def _whole_store(tensor: Pointer, address: ir.Value, bits: Vector) -> None:
    size = bits.lanes * bits.dtype.itemsize
    if tensor.is_streamed is None or not target.HAS_STREAMING_STORES or size < target.REGISTER_BYTES:
        write(address, bits)
        return
    misalignment = Vector(INT64, 1, builder().ptrtoint(address, I64)) & where(
        tensor.is_streamed, size - 1, -1
    )
    branch((misalignment != 0).ir, lambda: write(address, bits), lambda: _stream(address, bits))


def _stream(address: ir.Value, bits: Vector) -> None:
    """In assembly, since LLVM would merge a store marked as non-temporal with its plain twin."""
    lanes = target.REGISTER_BYTES // bits.dtype.itemsize
    for first in range(0, bits.lanes, lanes):
        piece = bits.shuffle(range(first, first + lanes)).ir
        signature = ir.FunctionType(VOID, [POINTER, piece.type])
        text = f"vmovntps $1, {first * bits.dtype.itemsize}($0)"
        builder().asm(signature, text, "r,v,~{memory}", [address, piece], side_effect=True)


def _partial_store(address: ir.Value, bits: Vector, of: Lanes) -> None:
    if target.has("avx512bw") and bits.lanes > 1:
        args = [bits.ir, address, I32(bits.dtype.itemsize), of.mask.ir]
        call(f"llvm.masked.store.{suffix(bits.ir.type)}.p0", VOID, args)
        return
    # One piece for each binary digit of the count. AVX2's masked store takes dozens of cycles on AMD.
    while bits.lanes > 1:
        address, bits = _store_half(address, bits, of.count)


def _store_half(address: ir.Value, bits: Vector, count: Vector) -> tuple[ir.Value, Vector]:
    low, high = bits.halves()

    def store_low() -> tuple[ir.Value, Vector]:
        write(address, low)
        return builder().gep(address, [I64(low.lanes * low.dtype.itemsize)], source_etype=BYTE), high

    return branch(((count & low.lanes) != 0).ir, store_low, lambda: (address, low))


def _scatter(tensor: Pointer, offset: Operand, bits: Vector, of: Lanes, stride: Operand) -> None:
    staging = replace(tensor, address=stack_slot(bits.ir.type))
    write(staging.address, bits)
    with counted_loop(of.count.ir) as index:
        lane = Vector(INT64, 1, index)
        write(tensor.at(lane * stride + offset), read(staging.at(lane), tensor.stored))


def _complex(
    access: Callable[..., Vector], tensor: Pointer, offset: Operand, of: Lanes | int, stride: Operand
) -> Complex:
    if access is load and isinstance(of, Lanes) and of.width > 1 and isinstance(stride, int) and stride == 1:
        # In this form LLVM sees that the shuffles around a sum cancel.
        both = load(tensor.parts(), offset * 2, Lanes(2 * of.width, of.count * 2, of.whole))
        return Complex(*(both.shuffle(range(part, both.lanes, 2)) for part in (0, 1)))
    real, imaginary = (access(tensor.parts(), offset * 2 + part, of, stride * 2) for part in (0, 1))
    return Complex(real, imaginary)


def _store_complex(tensor: Pointer, offset: Vector, value: Number, of: Lanes, stride: Operand) -> None:
    parts = tensor.parts()
    pair = (value.real, value.imaginary) if isinstance(value, Complex) else (value, 0.0)
    real, imaginary = (as_vector(part, parts.dtype, of.width) for part in pair)
    if isinstance(stride, int) and stride == 1:
        turns = [lane + part for lane in range(of.width) for part in (0, of.width)]
        store(parts, offset * 2, real.shuffle(turns, imaginary), Lanes(2 * of.width, of.count * 2, of.whole))
    else:
        store(parts, offset * 2, real, of, stride * 2)
        store(parts, offset * 2 + 1, imaginary, of, stride * 2)
