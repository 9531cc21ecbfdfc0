"""LLVM's part: from the text of a module to object code, and from that to an address in this process."""

import ctypes
import functools
import itertools
import threading
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from .. import target
from ..launching.native import immortalise

ENTRY = "entry"
_library_numbers = itertools.count()
_linking = threading.Lock()


def _unlocked(name: str) -> Any:
    """llvmlite lets one thread at a time into LLVM, as modules share a context by default. Ours do not."""
    return getattr(ffi.lib, f"LLVMPY_{name}")._cfn


def _few_passes() -> llvm.ModulePassManager:
    """For code that is written as it should run. They take a seventh of the time of them all."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    return passes


def translate(text: str, is_plain: bool = False, as_object: bool = True) -> bytes:
    """Object code, or else assembly. Any number of threads may be in here, mostly without the GIL."""
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
    with (
        target.machine() as machine,
        llvm.create_context() as context,
        llvm.parse_assembly(text, context) as module,
        llvm.create_pass_builder(machine, options) as pipeline,
        _few_passes() if is_plain else pipeline.getModulePassManager() as passes,
        ffi.OutputString() as error,
    ):
        module.verify()
        _unlocked("RunNewModulePassManager")(passes, module, pipeline)
        if not (code := _unlocked("TargetMachineEmitToMemory")(machine, module, as_object, error)):
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(code), ffi.lib.LLVMPY_GetBufferSize(code))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(code)


@functools.cache
def _linker() -> llvm.LLJIT:
    return llvm.create_lljit_compiler(target.machine(), use_jit_link=target.USES_JITLINK)


def load(code: bytes) -> int:
    recipe = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(ENTRY)
    with _linking:
        library = recipe.link(_linker(), f"kernel{next(_library_numbers)}")
        immortalise((_linker(), library))  # worker threads outlive the interpreter's clean-up
    return int(library[ENTRY])
