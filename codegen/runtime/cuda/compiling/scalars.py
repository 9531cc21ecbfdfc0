"""Arithmetic on single numbers, as LLVM instructions. `twins.OPERATIONS` says what each operation means."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from ..threads.machine import DType, Item, is_constant, is_float, is_half

_FLOAT32, _INT64 = np.dtype(np.float32), np.dtype(np.int64)
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_CONSTRAINTS = {"i16": "h", "i32": "r", "i64": "l", "float": "f", "double": "d"}


def llvm_type(dtype: DType) -> ir.Type:
    """The 16-bit floats are only ever loaded, converted and stored, so they stay bits."""
    if dtype.kind == "c":
        return ir.LiteralStructType([llvm_type(part_dtype(dtype))] * 2)
    if dtype.kind == "f" and not is_half(dtype):
        return ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    return ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)


def part_dtype(complex_dtype: DType) -> DType:
    return np.dtype(f"f{complex_dtype.itemsize // 2}")


def as_value(item: Item) -> ir.Value:
    if not is_constant(item):
        return item
    if item.dtype.kind == "c":
        return ir.Constant.literal_struct([as_value(item.real), as_value(item.imag)])
    number = item.view(np.int16) if is_half(item.dtype) else item
    return ir.Constant(llvm_type(item.dtype), number.item())


class Scalars:
    def __init__(self, builder: ir.IRBuilder, capability: tuple[int, int]) -> None:
        self.builder = builder
        self._ampere = capability >= (8, 0)

    def call(self, name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
        module = self.builder.module
        function = module.globals.get(name)
        if function is None:
            function = ir.Function(module, ir.FunctionType(result, [o.type for o in operands]), name)
        return self.builder.call(function, operands)

    def ptx(self, text: str, results: Sequence[ir.Type], *operands: ir.Value, pure: bool = True) -> list[Any]:
        """Inline assembly, in which `$0`, `$1`, ... are the results and then the operands."""
        constraints = ["=" + _CONSTRAINTS[str(result)] for result in results]
        constraints += [_CONSTRAINTS[str(operand.type)] for operand in operands]
        constraints += [] if pure else ["~{memory}"]
        several = len(results) > 1
        result = ir.LiteralStructType(results) if several else results[0] if results else ir.VoidType()
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        assembly = ir.InlineAsm(signature, text, ",".join(constraints), side_effect=not pure)
        outcome = self.builder.call(
            assembly, operands, attrs=("readnone", "nounwind") if pure else ("convergent",)
        )
        return self.parts(outcome) if several else [outcome]

    def parts(self, aggregate: ir.Value) -> list[ir.Value]:
        return [self.builder.extract_value(aggregate, k) for k in range(len(aggregate.type.elements))]

    def aggregate(self, parts: Sequence[ir.Value]) -> ir.Value:
        whole = ir.Constant(ir.LiteralStructType([part.type for part in parts]), ir.Undefined)
        for k, part in enumerate(parts):
            whole = self.builder.insert_value(whole, part, k)
        return whole

    def apply(self, operation: str, dtype: DType, *operands: Item, exact: bool = False) -> Item:
        values = [as_value(operand) for operand in operands]
        if operation == "select":
            return self.builder.select(*values)
        if dtype.kind == "c":
            return self._complex(operation, part_dtype(dtype), values)
        if dtype.kind == "f":
            return self._float(operation, dtype, values)
        return self._integer(operation, dtype.kind == "i", values, exact)

    def _integer(self, operation: str, signed: bool, values: list[ir.Value], exact: bool) -> ir.Value:
        builder = self.builder
        compare = builder.icmp_signed if signed else builder.icmp_unsigned
        match operation:
            case "neg":
                return self._integer("sub", signed, [values[0].type(0), *values], exact)
            case "add" | "sub" | "mul":
                return getattr(builder, operation)(*values, flags=["nsw"] if exact and signed else [])
            case "lt" | "le" | "eq" | "ne":
                return compare(_COMPARISONS[operation], *values)
            case "maximum" | "minimum":
                return builder.select(compare(">" if operation == "maximum" else "<", *values), *values)
            case "abs":
                (value,) = values
                return builder.select(compare("<", value, value.type(0)), builder.neg(value), value)
            case "quotient":
                return (builder.sdiv if signed else builder.udiv)(*values)
            case "shift_right":
                return (builder.ashr if signed else builder.lshr)(*values)
            case "high_product":
                return self.call("__nv_umulhi", values[0].type, *values)
        return {"and": builder.and_, "or": builder.or_, "xor": builder.xor}[operation](*values)

    def _float(self, operation: str, dtype: DType, values: list[ir.Value]) -> ir.Value:
        builder, result, single = self.builder, llvm_type(dtype), dtype == _FLOAT32
        match operation:
            case "add" | "mul" | "div":
                return getattr(builder, "f" + operation)(*values)
            case "fma":
                return self.call(f"llvm.fma.f{8 * dtype.itemsize}", result, *values)
            case "sub":
                # Never fused with a product: `a * b - max(a * b)` must be exactly zero at the maximum.
                return self.ptx(f"sub.rn.f{8 * dtype.itemsize} $0, $1, $2;", [result], *values)[0]
            case "neg":
                return builder.fsub(result(-0.0), *values)
            case "lt" | "le" | "eq":
                return builder.fcmp_ordered(_COMPARISONS[operation], *values)
            case "ne":
                return builder.fcmp_unordered("!=", *values)
            case "maximum" | "minimum" if single and self._ampere:
                return self.ptx(f"{operation[:3]}.NaN.f32 $0, $1, $2;", [result], *values)[0]
            case "maximum" | "minimum":
                first, second = values
                wins = builder.fcmp_ordered(">" if operation == "maximum" else "<", first, second)
                return builder.select(builder.or_(wins, builder.fcmp_unordered("uno", first, first)), *values)
            case "reciprocal" if single:
                return self.ptx("rcp.approx.ftz.f32 $0, $1;", [result], *values)[0]
            case "reciprocal":
                return builder.fdiv(result(1.0), *values)
        name = "fabs" if operation == "abs" else operation
        return self.call(f"__nv_{name}{'f' if single else ''}", result, *values)

    def _complex(self, operation: str, part: DType, values: list[ir.Value]) -> ir.Value:
        builder, operands = self.builder, [self.parts(value) for value in values]
        if operation in ("mul", "div"):
            (a, b), (c, d) = operands
            if operation == "div":
                # Scaling first keeps the squares from overflowing.
                size = self.apply("maximum", part, self.apply("abs", part, c), self.apply("abs", part, d))
                c, d = builder.fdiv(c, size), builder.fdiv(self.apply("neg", part, d), size)
                norm = builder.fmul(builder.fadd(builder.fmul(c, c), builder.fmul(d, d)), size)
                c, d = builder.fdiv(c, norm), builder.fdiv(d, norm)
            real = builder.fsub(builder.fmul(a, c), builder.fmul(b, d))
            return self.aggregate([real, builder.fadd(builder.fmul(a, d), builder.fmul(b, c))])
        results = [self.apply(operation, part, *pair) for pair in zip(*operands, strict=True)]
        if operation in ("eq", "ne"):
            return (builder.and_ if operation == "eq" else builder.or_)(*results)
        return self.aggregate(results)

    def convert(self, item: Item, source: DType, target: DType) -> Item:
        builder, value, result = self.builder, as_value(item), llvm_type(target)
        if source == target:
            return value
        if target.kind == "b":
            return self.apply("ne", source, value, source.type(0))
        if target.kind == "c":
            parts = self.parts(value) if source.kind == "c" else [value, source.type(0)]
            part = part_dtype(source) if source.kind == "c" else source
            return self.aggregate([self.convert(p, part, part_dtype(target)) for p in parts])
        if is_half(source):
            return self.convert(self._widen(value, source), _FLOAT32, target)
        if is_half(target):
            return self._narrow(value, source, target)
        if is_float(source) and is_float(target):
            return (builder.fpext if target.itemsize > source.itemsize else builder.fptrunc)(value, result)
        if is_float(source):
            (cut,) = self.ptx(f"cvt.rzi.s64.f{8 * source.itemsize} $0, $1;", [ir.IntType(64)], value)
            cut = builder.select(builder.fcmp_unordered("uno", value, value), cut.type(-(2**63)), cut)
            return self.convert(cut, _INT64, target)
        signed = source.kind == "i"
        if is_float(target):
            return (builder.sitofp if signed else builder.uitofp)(value, result)
        widen = builder.sext if signed else builder.zext
        return (widen if result.width > value.type.width else builder.trunc)(value, result)

    def _widen(self, bits: ir.Value, source: DType) -> ir.Value:
        if source == np.float16:
            return self.ptx("cvt.f32.f16 $0, $1;", [ir.FloatType()], bits)[0]
        word = self.builder.zext(bits, ir.IntType(32))
        return self.builder.bitcast(self.builder.shl(word, word.type(16)), ir.FloatType())

    def _narrow(self, value: ir.Value, source: DType, target: DType) -> ir.Value:
        builder, bits = self.builder, ir.IntType(16)
        if source == np.float64 and target == np.float16:
            return self.ptx("cvt.rn.f16.f64 $0, $1;", [bits], value)[0]
        value = self.convert(value, source, _FLOAT32)
        if target == np.float16 or self._ampere:
            return self.ptx(f"cvt.rn.{'f16' if target == np.float16 else 'bf16'}.f32 $0, $1;", [bits], value)[
                0
            ]
        word = builder.bitcast(value, ir.IntType(32))
        odd = builder.and_(builder.lshr(word, word.type(16)), word.type(1))
        rounded = builder.lshr(builder.add(builder.add(word, word.type(0x7FFF)), odd), word.type(16))
        return builder.select(
            builder.fcmp_unordered("uno", value, value), bits(0x7FFF), builder.trunc(rounded, bits)
        )
