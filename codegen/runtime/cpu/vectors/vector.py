"""`Vector`: lanes of one dtype, with NumPy's operators. One lane is a scalar, and broadcasts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, TypeAlias, cast

import numpy as np
from llvmlite import ir

from .. import target
from ..compiling.emit import BIT, I32, builder, call, primitive, suffix
from ..compiling.records import branch

DType: TypeAlias = np.dtype[Any]
BOOL, INT32, INT64 = np.dtype("bool"), np.dtype("int32"), np.dtype("int64")
FLOAT32, FLOAT64 = np.dtype("float32"), np.dtype("float64")

# Lets LLVM fuse a multiplication with an addition, and nothing else: no reordering, no ignoring of NaN.
_FUSABLE = ("contract",)
_EXACT = 1 << 30


@cache
def llvm_type(dtype: DType, lanes: int = 1) -> ir.Type:
    if dtype.kind == "f":
        element = {2: ir.HalfType(), 4: ir.FloatType(), 8: ir.DoubleType()}[dtype.itemsize]
    else:
        element = BIT if dtype == BOOL else ir.IntType(8 * dtype.itemsize)
    return element if lanes == 1 else ir.VectorType(element, lanes)


def _operator(emit: Callable[[Vector, Vector], Vector], reflected: bool = False) -> Callable[..., Vector]:
    def method(self: Vector, other: Operand) -> Vector:
        if not isinstance(other, Vector | int | float):
            return NotImplemented
        return emit(*(unify(other, self) if reflected else unify(self, other)))

    return method


def _arithmetic(name: str) -> Callable[[Vector, Vector], Vector]:
    def emit(a: Vector, b: Vector) -> Vector:
        if a.is_float:
            return a.like(getattr(builder(), f"f{name}")(a.ir, b.ir, flags=_FUSABLE))
        return a.like(getattr(builder(), name)(a.ir, b.ir))

    return emit


def _instruction(name: str) -> Callable[[Vector, Vector], Vector]:
    return lambda a, b: a.like(getattr(builder(), name)(a.ir, b.ir))


def _comparison(operator: str) -> Callable[[Vector, Vector], Vector]:
    def emit(a: Vector, b: Vector) -> Vector:
        build = builder()
        if a.is_float:
            compare = build.fcmp_unordered if operator == "!=" else build.fcmp_ordered
        else:
            compare = build.icmp_signed if a.dtype.kind == "i" else build.icmp_unsigned
        return Vector(BOOL, a.lanes, compare(operator, a.ir, b.ir))

    return emit


def _shift_right(a: Vector, b: Vector) -> Vector:
    return _instruction("ashr" if a.dtype.kind == "i" else "lshr")(a, b)


def _divmod(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    if a.lanes == 1 or a.dtype != INT64 or isinstance(b.ir, ir.Constant):
        return _divided(a, b)
    # No processor divides vectors of integers. These are mostly indices, which float64 divides exactly.
    is_large = ((a + _EXACT) >> _EXACT.bit_length() != 0) | (b <= 0) | (b > _EXACT)

    def in_floats() -> tuple[Vector, Vector]:
        top, bottom = a.astype(INT32), b.astype(INT32)
        quotient = (top.astype(FLOAT64) / bottom.astype(FLOAT64)).astype(INT32)
        quotient -= (quotient * bottom > top).astype(INT32)
        return quotient.astype(INT64), (top - quotient * bottom).astype(INT64)

    return branch((~any_lane(is_large)).ir, in_floats, lambda: _divided(a, b))


def _divided(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """Floored division as NumPy does it. The processor would trap on a divisor of 0 or -1."""
    signed = a.dtype.kind == "i"
    if a.is_float:
        remainder = _instruction("frem")(a, b)
        quotient = (a - remainder) / b
    else:
        awkward = (b == 0) | (b == -1) if signed else b == 0
        divisor = where(awkward, 1, b)
        quotient = where(awkward, a * b, _instruction("sdiv" if signed else "udiv")(a, divisor))
        remainder = where(awkward, 0, a - quotient * divisor)
        if not signed:
            return quotient, remainder
    crossed = (remainder != 0) & ((remainder < 0) != (b < 0))
    quotient, remainder = where(crossed, quotient - 1, quotient), where(crossed, remainder + b, remainder)
    if a.is_float:
        quotient = where(b == 0, a / b, intrinsic("rint", quotient))
    return quotient, remainder


@dataclass(frozen=True, eq=False)
class Vector:
    dtype: DType
    lanes: int
    ir: Any
    # A number written in a kernel takes the dtype of the operand beside it, as it would in NumPy.
    weak: bool = False

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    def like(self, value: ir.Value) -> Vector:
        return Vector(self.dtype, self.lanes, value)

    def view(self, dtype: DType) -> Vector:
        """The same bits as another dtype of the same size."""
        return Vector(dtype, self.lanes, builder().bitcast(self.ir, llvm_type(dtype, self.lanes)))

    def astype(self, dtype: DType) -> Vector:
        """Converts by value. A float that an integer dtype cannot hold gives an arbitrary value."""
        if dtype == self.dtype:
            return self.like(self.ir)
        if dtype == BOOL:
            return self != 0
        build, signed = builder(), self.dtype.kind == "i"
        narrows = dtype.itemsize < self.dtype.itemsize
        if self.is_float and dtype.kind != "f":
            convert = build.fptosi if dtype.kind == "i" else build.fptoui
            return frozen(Vector(dtype, self.lanes, convert(self.ir, llvm_type(dtype, self.lanes))))
        if self.is_float:
            convert = build.fptrunc if narrows else build.fpext
        elif dtype.kind == "f":
            convert = build.sitofp if signed else build.uitofp
        elif dtype.itemsize == self.dtype.itemsize and self.dtype != BOOL:
            convert = build.bitcast
        else:
            convert = build.trunc if narrows else build.sext if signed else build.zext
        return Vector(dtype, self.lanes, convert(self.ir, llvm_type(dtype, self.lanes)))

    def broadcast(self, lanes: int) -> Vector:
        return self if lanes == self.lanes else self.shuffle([0] * lanes)

    def shuffle(self, picks: Sequence[int], other: Vector | None = None) -> Vector:
        """The given lanes of this vector followed by `other`."""
        build = builder()
        first, second = (_as_llvm_vector(vector) for vector in (self, self if other is None else other))
        picked = build.shuffle_vector(first, second, _shuffle_mask(tuple(picks)))
        return Vector(
            self.dtype, len(picks), build.extract_element(picked, I32(0)) if len(picks) == 1 else picked
        )

    def halves(self) -> tuple[Vector, Vector]:
        middle = self.lanes // 2
        return self.shuffle(range(middle)), self.shuffle(range(middle, self.lanes))

    __add__, __radd__ = _operator(_arithmetic("add")), _operator(_arithmetic("add"), True)
    __sub__, __rsub__ = _operator(_arithmetic("sub")), _operator(_arithmetic("sub"), True)
    __mul__, __rmul__ = _operator(_arithmetic("mul")), _operator(_arithmetic("mul"), True)
    __truediv__, __rtruediv__ = _operator(_instruction("fdiv")), _operator(_instruction("fdiv"), True)
    __floordiv__ = _operator(lambda a, b: _divmod(a, b)[0])
    __rfloordiv__ = _operator(lambda a, b: _divmod(a, b)[0], True)
    __mod__, __rmod__ = (
        _operator(lambda a, b: _divmod(a, b)[1]),
        _operator(lambda a, b: _divmod(a, b)[1], True),
    )
    __and__ = __rand__ = _operator(_instruction("and_"))
    __or__ = __ror__ = _operator(_instruction("or_"))
    __xor__ = __rxor__ = _operator(_instruction("xor"))
    __lshift__, __rshift__ = _operator(_instruction("shl")), _operator(_shift_right)
    __lt__, __le__ = _operator(_comparison("<")), _operator(_comparison("<="))
    __gt__, __ge__ = _operator(_comparison(">")), _operator(_comparison(">="))
    __eq__, __ne__ = _operator(_comparison("==")), _operator(_comparison("!="))  # type: ignore[assignment]

    def __neg__(self) -> Vector:
        return self.like(builder().fneg(self.ir)) if self.is_float else 0 - self

    def __invert__(self) -> Vector:
        return self ^ constant(True if self.dtype == BOOL else -1, self.dtype)

    def __bool__(self) -> bool:
        raise TypeError("a Vector has no value until the kernel runs")


Operand: TypeAlias = Vector | bool | int | float


@lru_cache(4096)
def _shuffle_mask(picks: tuple[int, ...]) -> ir.Constant:
    return ir.VectorType(I32, len(picks))(list(picks))


def _as_llvm_vector(vector: Vector) -> ir.Value:
    if vector.lanes > 1:
        return vector.ir
    return builder().insert_element(ir.VectorType(vector.ir.type, 1)(ir.Undefined), vector.ir, I32(0))


def frozen(vector: Vector) -> Vector:
    """Pins what LLVM would treat as poison to some one value."""
    instruction = ir.Instruction(builder().block, vector.ir.type, "freeze", [vector.ir])
    builder()._insert(instruction)
    return vector.like(instruction)


def constant(value: float | Sequence[float], dtype: DType, lanes: int = 1) -> Vector:
    """One number in every lane, or a number for each lane."""
    with np.errstate(over="ignore"):
        numbers = np.array(value if isinstance(value, Sequence) else [value] * lanes).astype(dtype)
    return _constant(dtype, numbers.tobytes())


@lru_cache(4096)
def _constant(dtype: DType, bits: bytes) -> Vector:
    """Making one and printing it take a third of a kernel's time in Python, and few are distinct."""
    numbers = np.frombuffer(bits, dtype).tolist()
    lanes = len(numbers)
    return Vector(dtype, lanes, llvm_type(dtype, lanes)(numbers[0] if lanes == 1 else numbers))


def as_vector(operand: Operand, dtype: DType | None = None, lanes: int = 1) -> Vector:
    if not isinstance(operand, Vector):
        return constant(operand, np.result_type(operand) if dtype is None else dtype, lanes)
    converted = operand.astype(operand.dtype if dtype is None else dtype)
    return converted.broadcast(max(lanes, operand.lanes))


def unify(*operands: Operand) -> list[Vector]:
    """The operands at one dtype and one number of lanes."""
    forms = {(v.dtype, v.lanes) if isinstance(v, Vector) and not v.weak else None for v in operands}
    if len(forms) == 1 and None not in forms:
        return cast(list[Vector], list(operands))
    strong = [operand.dtype for operand in operands if isinstance(operand, Vector) and not operand.weak]
    weak = [
        (0.0 if operand.is_float else 0) if isinstance(operand, Vector) else operand
        for operand in operands
        if not isinstance(operand, Vector) or operand.weak
    ]
    floats = [dtype for dtype in strong if dtype.kind == "f"]
    dtype = np.result_type(*(floats or strong), *weak)
    if dtype.kind == "f" and not floats and not any(isinstance(number, float) for number in weak):
        dtype = INT64  # NumPy would meet uint64 and a signed integer in float64
    if dtype.kind in "iu" and not all(
        np.iinfo(dtype).min <= number <= np.iinfo(dtype).max for number in weak
    ):
        dtype = INT64
    lanes = max((operand.lanes for operand in operands if isinstance(operand, Vector)), default=1)
    return [as_vector(operand, dtype, lanes) for operand in operands]


def intrinsic(name: str, *operands: Operand) -> Vector:
    """An LLVM intrinsic whose operands and result have one type: `sqrt`, `fabs`, `rint`, `copysign`..."""
    first, *_ = vectors = unify(*operands)
    full_name = f"llvm.{name}.{suffix(first.ir.type)}"
    return first.like(call(full_name, first.ir.type, [vector.ir for vector in vectors]))


@primitive
def fma(a: Operand, b: Operand, c: Operand) -> Vector:
    """`a * b + c`, rounded once if the processor can (`target.HAS_FMA`)."""
    return intrinsic("fma" if target.HAS_FMA else "fmuladd", a, b, c)


@primitive
def unfused_sum(a: Operand, b: Operand) -> Vector:
    """`a + b` of floats, each of which is rounded first even if it is a product."""
    return _instruction("fadd")(*unify(a, b))


def where(condition: Operand, a: Operand, b: Operand) -> Vector:
    mask = as_vector(condition, BOOL)
    first, second = (vector.broadcast(max(vector.lanes, mask.lanes)) for vector in unify(a, b))
    return first.like(builder().select(mask.ir, first.ir, second.ir))


def _extremum(a: Operand, b: Operand, name: str) -> Vector:
    if isinstance(b, Vector) and not b.weak and (not isinstance(a, Vector) or a.weak):
        a, b = b, a  # with a constant second, the test for NaN below folds away
    a, b = unify(a, b)
    if not a.is_float:
        return intrinsic(("s" if a.dtype.kind == "i" else "u") + name, a, b)
    if not target.IS_X86:
        return intrinsic(f"{name}imum", a, b)
    return sticky_extremum(a, b, name)[0]


def sticky_extremum(best: Vector, rival: Vector, name: str) -> tuple[Vector, Vector]:
    """The "max" or "min", and whether it is new. Once it has returned NaN, no rival is."""
    beaten = rival > best if name == "max" else rival < best
    picked = where(beaten, rival, best)
    if not best.is_float:
        return picked, beaten
    # One x86 instruction keeps a NaN in `best`. Setting every bit makes one where `rival` has it.
    bits = np.dtype(f"int{8 * best.dtype.itemsize}")
    result = picked.view(bits) | -(rival != rival).astype(bits)
    return result.view(best.dtype), result != best.view(bits)


@primitive
def maximum(a: Operand, b: Operand) -> Vector:
    """The greater operand, or NaN if either is."""
    return _extremum(a, b, "max")


@primitive
def minimum(a: Operand, b: Operand) -> Vector:
    """The lesser operand, or NaN if either is."""
    return _extremum(a, b, "min")


def any_lane(mask: Vector) -> Vector:
    if mask.lanes == 1:
        return mask
    bits = ir.IntType(mask.lanes)
    return Vector(BOOL, 1, builder().icmp_unsigned("!=", builder().bitcast(mask.ir, bits), bits(0)))
