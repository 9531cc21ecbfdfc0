"""A handler for XLA's foreign function interface. It runs a script on XLA's own buffers, without the GIL.

The offsets are those of `xla/ffi/api/c_api.h`, whose structs only ever grow at their ends.
"""

import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, no_type_check

import numpy as np
from llvmlite import ir

from ...cache import source_digest
from ...cpu.compiling import compiler
from ...cpu.compiling.emit import I32, I64, builder
from ...cpu.launching import launcher
from ...cpu.launching.words import address_of, get, put, stack_words
from ...cpu.vectors.vector import INT64, Operand, Vector

_VERSION = 0, 3  # of the interface
# Words of XLA_FFI_CallFrame, and of what it points to.
EXTENSION, API, OPERANDS, RESULTS, ATTRIBUTES = 1, 2, 9, 14, 20
EXTENSION_TYPE, METADATA, ARRAY_DATA, BUFFER_DATA, CREATE_ERROR = 1, 3, 2, 3, 6
_METADATA_EXTENSION, _RESOURCE_EXHAUSTED = 1, 8
_OUT_OF_MEMORY = b"no memory is left for an op's temporaries\0"


def attribute(
    script: int, operands: Sequence[int], results: Sequence[int], fixed: Mapping[int, int | float]
) -> np.ndarray[Any, Any]:
    """A call's one attribute: the slots of XLA's buffers, and the address or float in each other slot."""
    words = [script, len(operands), len(results), len(fixed), *operands, *results]
    for slot, value in fixed.items():
        words += [slot, struct.unpack("q", struct.pack("d", value))[0] if isinstance(value, float) else value]
    return np.array(words, np.int64)


@no_type_check  # Numba types a kernel
def gather(call, frame):
    """Fills the slots and gives the script. XLA's buffers are aligned, and results overlap nothing."""
    words = get(get(get(call, ATTRIBUTES), 0), ARRAY_DATA)
    record = words + 8 * 4
    for side in range(2):
        buffers = get(call, RESULTS) if side else get(call, OPERANDS)
        for index in range(get(words, 1 + side)):
            put(frame, get(record, 0), get(get(buffers, index), BUFFER_DATA))
            record += 8
    for _ in range(get(words, 3)):
        put(frame, get(record, 0), get(record, 1))
        record += 16
    return get(words, 0)


def _describe_handler(metadata: Vector) -> None:
    """XLA_FFI_Metadata: after its size come a version, no traits and no type of state."""
    major, minor = _VERSION
    for index, word in enumerate([24, 0, major | minor << 32, 0, 0], 1):
        put(metadata, index, word)


def _out_of_memory(call: Vector) -> ir.Value:
    build = builder()
    text = ir.Constant(ir.ArrayType(ir.IntType(8), len(_OUT_OF_MEMORY)), bytearray(_OUT_OF_MEMORY))
    message = ir.GlobalVariable(build.module, text.type, "message")
    message.initializer, message.global_constant = text, True
    arguments = stack_words(4)
    words: list[Operand] = [28, 0, Vector(INT64, 1, build.ptrtoint(message, I64)), _RESOURCE_EXHAUSTED]
    for index, word in enumerate(words):  # XLA_FFI_Error_Create_Args, which starts with its size
        put(arguments, index, word)
    create = build.inttoptr(get(get(call, API), CREATE_ERROR).ir, ir.FunctionType(I64, [I64]).as_pointer())
    return build.call(create, [arguments.ir])


def _emit(call_frame: ir.Value) -> None:
    build, call, frame = builder(), Vector(INT64, 1, call_frame), stack_words(launcher.MAX_SLOTS)
    extension = get(call, EXTENSION)
    with build.if_then((extension != 0).ir, likely=False):
        kind = build.load(address_of(extension, EXTENSION_TYPE), typ=I32)
        with build.if_then(build.icmp_signed("==", kind, I32(_METADATA_EXTENSION))):
            _describe_handler(get(extension, METADATA))
            build.ret(I64(0))
    script = compiler.inline(gather, call, frame)
    status = compiler.inline(launcher.execute, script, frame, Vector(INT64, 1, I64(0)))
    with build.if_then((status == launcher.OUT_OF_MEMORY).ir, likely=False):
        build.ret(_out_of_memory(call))
    build.ret(I64(0))


def address() -> int:
    version = source_digest(Path(__file__).parent, "handler")
    return int(compiler.specialise(_emit, version, ir.FunctionType(I64, [I64]), _emit))
