"""A pytest plugin that stands in for NVIDIA's driver, so that the `device` tests run with no GPU.

    pytest -p tests.cuda.emulator -m device

Everything above the driver is the real thing: cuda-bindings, Numba's arrays and streams, and the PTX that
kernels compile to. It is interpreted, so this checks the primitives themselves, not their twins.
`EMULATED_GPUS` lists the GPUs' compute capabilities.
"""

import atexit
import ctypes
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from .driver import Driver

# cuda-bindings finds all other functions through this one.
_LIBRARY = """
void *(*look_up)(const char *);
int cuGetProcAddress_v2(const char *name, void **function) { *function = look_up(name); return 0; }
"""


def _load_library(folder, driver):
    path = str(Path(folder, "libcuda.so.1"))
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", path]
    subprocess.run(command, input=_LIBRARY, text=True, check=True)
    os.environ["NUMBA_CUDA_DRIVER"] = path
    driver.callback = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(driver.look_up)
    pointer = ctypes.c_void_p.in_dll(ctypes.CDLL(path), "look_up")
    pointer.value = ctypes.cast(driver.callback, ctypes.c_void_p).value


def _leave_ptx_unassembled():
    """A driver takes PTX in place of machine code, and only PTX can be interpreted."""
    from cuda.bindings import nvjitlink

    sources, add_data = {}, nvjitlink.add_data

    def add(linker, kind, source, size, name):
        if b".local" in source:
            pytest.skip("the emulator has no local memory, which `sin` and `cos` use")
        sources[linker] = source
        add_data(linker, kind, source, size, name)

    nvjitlink.add_data = add
    nvjitlink.get_linked_cubin_size = lambda linker: len(sources[linker])
    nvjitlink.get_linked_cubin = lambda linker, into: into.__setitem__(slice(None), sources[linker])


def _install():
    folder = tempfile.mkdtemp(prefix="emulator-")
    atexit.register(shutil.rmtree, folder)
    os.environ["OPSMITH_CACHE_DIR"] = folder  # or a real GPU would later find PTX in the cache
    capabilities = os.environ.get("EMULATED_GPUS", "9.0,7.5").split(",")
    driver = Driver([tuple(map(int, capability.split("."))) for capability in capabilities])
    _load_library(folder, driver)
    _leave_ptx_unassembled()
    return driver


DRIVER = _install()
