"""From a kernel and an entry point to machine code in this process, by way of the disk cache."""

import functools
import itertools
import threading
from collections.abc import Callable, Hashable
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
from llvmlite import ir

from ... import cache
from ...undisturbed import holding_forks, undisturbed
from .. import target
from ..launching.native import immortalise
from .emit import emitting_into

# Emits the body of an entry point, given its arguments. Returns the modules of the kernels that it calls.
EmitEntry = Callable[..., list[llvm.ModuleRef]]

_ENTRY = "entry"
_RUNTIME = [cache.source_digest(Path(__file__).parents[2] / name) for name in ("common", "cpu")]
_addresses: dict[Hashable, int] = {}
_lock = threading.RLock()
_library_numbers = itertools.count()


def specialise(
    kernel: Callable[..., object], variant: Hashable, signature: ir.FunctionType, emit: EmitEntry
) -> int:
    """The address of a C function. The `repr` of `variant` must say all that `emit` depends on."""
    key = (cache.function_digest(kernel), repr(variant))
    if key in _addresses:
        return _addresses[key]
    with holding_forks(), _lock:
        if key not in _addresses:
            compilers = (cache.installed_version("numba"), llvmlite.__version__, _RUNTIME)
            processor = (target.TRIPLE, target.NAME, target.FEATURES)
            build = functools.partial(_object_code, signature, emit)
            _addresses[key] = _load(cache.cached(kernel.__name__, (key, compilers, processor), build))
        return _addresses[key]


def _object_code(signature: ir.FunctionType, emit: EmitEntry) -> bytes:
    with undisturbed():
        return bytes(target.machine().emit_object(optimised_module(signature, emit)))


def optimised_module(signature: ir.FunctionType, emit: EmitEntry) -> llvm.ModuleRef:
    machine = target.machine()
    source = ir.Module()
    source.triple, source.data_layout = target.TRIPLE, str(machine.target_data)
    entry = ir.Function(source, signature, _ENTRY)
    with emitting_into(ir.IRBuilder(entry.append_basic_block())):
        kernels = emit(*entry.args)
    module = llvm.parse_assembly(str(source))
    for kernel in kernels:
        module.link_in(kernel)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != _ENTRY:
            value.linkage = llvm.Linkage.internal
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return module


@functools.cache
def _linker() -> llvm.LLJIT:
    return llvm.create_lljit_compiler(target.machine(), use_jit_link=target.USES_JITLINK)


def _load(code: bytes) -> int:
    recipe = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(_ENTRY)
    library = recipe.link(_linker(), f"kernel{next(_library_numbers)}")
    immortalise((_linker(), library))  # worker threads outlive the interpreter's clean-up
    return int(library[_ENTRY])
