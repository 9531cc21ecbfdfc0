"""The primitives that exist only on a GPU. `machine.Machine` says what each does; `twins` has their twins."""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir

from ..threads.machine import DType, Item, LoopBody, Space, is_constant
from .scalars import Scalars, as_value, llvm_type, part_dtype

_I8, _I16, _I32, _I64 = map(ir.IntType, (8, 16, 32, 64))
_ADDRESS_SPACES = {"global": 1, "shared": 3}
_SHARED_NAME = "_shared_memory"  # no kernel has such a name


class Emitter(Scalars):
    def load(
        self, space: Space, address: Item, offset: Item, dtype: DType, count: int, guard: Item
    ) -> Sequence[Item]:
        builder, size = self.builder, count * dtype.itemsize
        if space == "shared" and not is_constant(guard):
            offset = as_value(offset)
            offset, guard = builder.select(guard, offset, offset.type(0)), np.True_
        pointer, word = self._pointer(space, address, offset, dtype), _word_type(size, dtype)
        words = max(1, 8 * size // word.width)
        if is_constant(guard) and guard:
            stored = ir.VectorType(word, words) if words > 1 else _I8 if size == 1 else word
            pointer = builder.bitcast(pointer, stored.as_pointer(_ADDRESS_SPACES[space]))
            loaded = builder.load(pointer, align=size)
            parts = (
                [builder.extract_element(loaded, _I32(k)) for k in range(words)] if words > 1 else [loaded]
            )
            return self._unpack(parts, dtype, count)
        # Pure, so that the compiler shares equal loads and drops unused ones, as it could not under a branch.
        clear = "".join(f"mov.b{word.width} ${k}, 0; " for k in range(words))
        access = f"ld.global.nc{_access(size, words)} {_registers(0, words)}, [${words}];"
        parts = self._guarded(guard, access, [word] * words, pointer, before=clear, pure=True)
        return self._unpack(parts, dtype, count)

    load_or_zeros = load

    def store(
        self, space: Space, address: Item, offset: Item, dtype: DType, items: Sequence[Item], guard: Item
    ) -> None:
        size, parts = len(items) * dtype.itemsize, self._pack(items, dtype)
        access = f"st.{space}{_access(size, len(parts))} [$0], {_registers(1, len(parts))};"
        self._guarded(guard, access, [], self._pointer(space, address, offset, dtype), *parts)

    def atomic_add(self, address: Item, offset: Item, dtype: DType, item: Item, guard: Item) -> None:
        if dtype.kind == "c":
            real = self.builder.shl(self.builder.sext(as_value(offset), _I64), _I64(1))
            for k, part in enumerate(self.parts(as_value(item))):
                self.atomic_add(address, self.builder.add(real, _I64(k)), part_dtype(dtype), part, guard)
            return
        addition = f"red.global.add.{'f' if dtype.kind == 'f' else 'u'}{8 * dtype.itemsize} [$0], $1;"
        self._guarded(guard, addition, [], self._pointer("global", address, offset, dtype), as_value(item))

    def register(self, name: str) -> Item:
        return self.call(f"llvm.nvvm.read.ptx.sreg.{name}", _I32)

    def shuffle(self, item: Item, dtype: DType, distance: int) -> Item:
        text, moved = f"shfl.sync.bfly.b32 $0, $1, {distance}, 31, -1;", []
        for register in self._pack([item], dtype):
            words = self._split(register, _I32)
            moved.append(self._join([self.ptx(text, [_I32], w, pure=False)[0] for w in words], register.type))
        return self._unpack(moved, dtype, 1)[0]

    def shared_memory(self, skip: int) -> Item:
        module = self.builder.module
        memory = module.globals.get(_SHARED_NAME)
        if memory is None:
            memory = ir.GlobalVariable(module, ir.ArrayType(_I8, 0), _SHARED_NAME, addrspace=3)
            memory.align, memory.linkage = 128, "external"
        return self.builder.ptrtoint(self.builder.gep(memory, [_I32(0), _I32(skip)]), _I64)

    def barrier(self) -> None:
        self.call("llvm.nvvm.barrier0", ir.VoidType())

    def loop(self, count: Item, items: Sequence[Item], body: LoopBody) -> Sequence[Item]:
        builder, count = self.builder, as_value(count)
        before, (test, inside, after) = builder.block, (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        initial = [count.type(0), *map(as_value, items)]
        turn, *carried = variables = [builder.phi(value.type) for value in initial]
        builder.cbranch(builder.icmp_signed("<", turn, count), inside, after)
        builder.position_at_end(inside)
        changed = [builder.add(turn, count.type(1), flags=["nsw"]), *map(as_value, body(turn, carried))]
        for variable, first, later in zip(variables, initial, changed, strict=True):
            variable.add_incoming(first, before)
            variable.add_incoming(later, builder.block)
        builder.branch(test)
        builder.position_at_end(after)
        return carried

    def start_copy(
        self, target: Item, place: Item, source: Item, offset: Item, dtype: DType, count: int, guard: Item
    ) -> None:
        if not self._ampere:
            loaded = self.load_or_zeros("global", source, offset, dtype, count, guard)
            self.store("shared", target, place, dtype, loaded, np.True_)
            return
        builder, size = self.builder, count * dtype.itemsize
        to = builder.ptrtoint(self._pointer("shared", target, place, dtype), _I32)
        of = builder.ptrtoint(self._pointer("global", source, offset, dtype), _I64)
        copy = f"cp.async.{'cg' if size == 16 else 'ca'}.shared.global [$0], [$1], {size}, p;"
        flag = builder.zext(as_value(guard), _I32)
        self.ptx(f"{{ .reg .pred p; setp.eq.u32 p, $2, 0; {copy} }}", [], to, of, flag, pure=False)

    def end_copy_group(self) -> None:
        if self._ampere:
            self.ptx("cp.async.commit_group;", [], pure=False)

    def await_copies(self, spared: int) -> None:
        if self._ampere:
            self.ptx(f"cp.async.wait_group {spared};", [], pure=False)

    def load_matrices(self, address: Item, offset: Item, dtype: DType, transposed: bool) -> Sequence[Item]:
        row = self.builder.ptrtoint(self._pointer("shared", address, offset, dtype), _I32)
        text = f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * transposed}.shared.b16 {_registers(0, 4)}, [$4];"
        return self.ptx(text, [_I32] * 4, row, pure=False)

    def multiply_matrices(
        self, dtype: DType, left: Sequence[Item], right: Sequence[Item], sums: Sequence[Item]
    ) -> Sequence[Item]:
        kind = "f16" if dtype == np.float16 else "bf16"
        operands = ", ".join(_registers(first, count) for first, count in ((0, 4), (4, 4), (8, 2), (10, 4)))
        text = f"mma.sync.aligned.m16n8k16.row.col.f32.{kind}.{kind}.f32 {operands};"
        return self.ptx(text, [ir.FloatType()] * 4, *left, *right, *map(as_value, sums), pure=False)

    def _guarded(
        self,
        guard: Item,
        instruction: str,
        results: Sequence[ir.Type],
        pointer: ir.Value,
        *operands: ir.Value,
        before: str = "",
        pure: bool = False,
    ) -> list[ir.Value]:
        """One instruction under a predicate. Its first operand is an address."""
        address, flag = self.builder.ptrtoint(pointer, _I64), self.builder.zext(as_value(guard), _I32)
        test = f"setp.ne.u32 p, ${len(results) + 1 + len(operands)}, 0;"
        text = f"{{ .reg .pred p; {test} {before}@p {instruction} }}"
        return self.ptx(text, results, address, *operands, flag, pure=pure)

    def _pointer(self, space: Space, address: Item, offset: Item, dtype: DType) -> ir.Value:
        element = ir.ArrayType(_I8, dtype.itemsize)
        base = self.builder.inttoptr(address, element.as_pointer(_ADDRESS_SPACES[space]))
        return self.builder.gep(base, [self.builder.sext(as_value(offset), _I64)])

    def _resize(self, value: ir.Value, target: ir.IntType) -> ir.Value:
        return (self.builder.zext if target.width > value.type.width else self.builder.trunc)(value, target)

    def _split(self, word: ir.Value, piece: ir.IntType) -> list[ir.Value]:
        shifts = range(0, word.type.width, piece.width)
        return [self._resize(self.builder.lshr(word, word.type(s)) if s else word, piece) for s in shifts]

    def _join(self, pieces: Sequence[ir.Value], word: ir.IntType) -> ir.Value:
        joined = self._resize(pieces[0], word)
        for k, piece in enumerate(pieces[1:], 1):
            shifted = self.builder.shl(self._resize(piece, word), word(k * piece.type.width))
            joined = self.builder.or_(joined, shifted)
        return joined

    def _pack(self, items: Sequence[Item], dtype: DType) -> list[ir.Value]:
        """The items' bits, in as few registers as hold them."""
        values = [as_value(item) for item in items]
        if dtype.kind == "c":
            values = [part for value in values for part in self.parts(value)]
        bits, word = ir.IntType(8 * _piece(dtype).itemsize), _word_type(len(items) * dtype.itemsize, dtype)
        pieces = [(self.builder.zext if dtype.kind == "b" else self.builder.bitcast)(v, bits) for v in values]
        each = word.width // bits.width
        return [self._join(pieces[k : k + each], word) for k in range(0, len(pieces), each)]

    def _unpack(self, registers: Sequence[ir.Value], dtype: DType, count: int) -> list[ir.Value]:
        bits = ir.IntType(8 * _piece(dtype).itemsize)
        pieces = [piece for register in registers for piece in self._split(register, bits)]
        if dtype.kind == "b":
            return [self.builder.icmp_unsigned("!=", piece, bits(0)) for piece in pieces[:count]]
        values = [self.builder.bitcast(piece, llvm_type(_piece(dtype))) for piece in pieces]
        if dtype.kind == "c":
            return [self.aggregate(values[2 * k : 2 * k + 2]) for k in range(count)]
        return values[:count]


def _piece(dtype: DType) -> DType:
    return part_dtype(dtype) if dtype.kind == "c" else dtype


def _word_type(size: int, dtype: DType) -> ir.IntType:
    return _I16 if size < 4 else _I64 if _piece(dtype).itemsize == 8 else _I32


def _access(size: int, words: int) -> str:
    return f"{f'.v{words}' if words > 1 else ''}.u{8 * size // words}"


def _registers(first: int, count: int) -> str:
    names = ", ".join(f"${k}" for k in range(first, first + count))
    return f"{{{names}}}" if count > 1 else names
