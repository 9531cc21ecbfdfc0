"""The driver's functions that Opsmith and Numba call. Each refuses what its manual says that it refuses."""

import ctypes
import threading
import traceback
from ctypes import c_int, c_size_t, c_void_p
from inspect import signature
from itertools import count

import numpy as np

from .interpreter import Kernel
from .streams import Stream

INVALID_VALUE, INVALID_CONTEXT, NO_BINARY_FOR_GPU, INVALID_HANDLE, NOT_FOUND = 1, 201, 209, 400, 500
LAUNCH_FAILED, NOT_SUPPORTED = 719, 801
_PROCESSORS, _MAJOR, _MINOR = 16, 75, 76  # attributes of a device
_DEVICE_ORDINAL = 9  # attribute of a pointer
_MOST_SHARED_BYTES = 8  # attribute of a function
_SHARED_KIB = {(7, 5): 64, (8, 0): 163, (9, 0): 227}
_ALIGNMENT = 256


class Refusal(Exception):
    pass


def _require(condition, status=INVALID_VALUE):
    if not condition:
        raise Refusal(status)


def _put(address, value, kind=c_void_p):
    kind.from_address(address).value = value


class Gpu:
    def __init__(self, ordinal, capability):
        self.ordinal, self.capability = ordinal, capability
        self.allocations = {}  # by address
        self.streams = []
        self.streams.append(Stream(self, is_blocking=True))

    def finish(self):
        for stream in self.streams:
            stream.finish()

    def bytes_at(self, address, size):
        for start, memory in self.allocations.items():
            if start <= address and address + size <= start + memory.size:
                return memory[address - start :][:size]
        raise Refusal(INVALID_VALUE)


class _Contexts(threading.local):
    def __init__(self):
        self.stack = []


class Driver:
    """Parameters are 64-bit words, but for those annotated as narrower."""

    def __init__(self, capabilities):
        self.gpus = [Gpu(*each) for each in enumerate(capabilities)]
        self.calls = []  # the names of the functions that were called
        self.version = 13000
        self._handles, self._numbers = {}, count(1000)
        self._primary = [self._handle(gpu) for gpu in self.gpus]
        self._contexts, self._lock, self._callbacks = _Contexts(), threading.RLock(), []
        self._text = ctypes.create_string_buffer(b"refused by the emulator")

    def look_up(self, name):
        function = getattr(self, name.decode(), lambda: _require(False, NOT_SUPPORTED))

        def call(*arguments):
            try:
                with self._lock:
                    self.calls.append(function.__name__)
                    function(*arguments)
            except Refusal as refusal:
                return refusal.args[0]
            except Exception:
                traceback.print_exc()
                return LAUNCH_FAILED
            return 0

        parameters = signature(function).parameters.values()
        kinds = [ctypes.c_uint64 if p.annotation is p.empty else p.annotation for p in parameters]
        self._callbacks.append(ctypes.CFUNCTYPE(c_int, *kinds)(call))
        return ctypes.cast(self._callbacks[-1], c_void_p).value

    def _handle(self, value):
        self._handles[number := next(self._numbers)] = value
        return number

    def _find(self, handle):
        _require(handle in self._handles, INVALID_HANDLE)
        return self._handles[handle]

    @property
    def _gpu(self):
        _require(self._contexts.stack, INVALID_CONTEXT)
        return self._find(self._contexts.stack[-1])

    def _stream(self, handle):
        return self._gpu.streams[0] if handle <= 1 else self._find(handle)

    # Devices and contexts.

    def cuInit(self, flags: c_int):
        _require(flags == 0)

    def cuDriverGetVersion(self, result):
        _put(result, self.version, c_int)

    def cuGetErrorString(self, status: c_int, result):
        _put(result, ctypes.addressof(self._text))

    cuGetErrorName = cuGetErrorString

    def cuDeviceGetCount(self, result):
        _put(result, len(self.gpus), c_int)

    def cuDeviceGet(self, result, ordinal: c_int):
        _require(0 <= ordinal < len(self.gpus))
        _put(result, ordinal, c_int)

    def cuDeviceGetAttribute(self, result, which: c_int, ordinal: c_int):
        major, minor = self.gpus[ordinal].capability
        _put(result, {_PROCESSORS: 132, _MAJOR: major, _MINOR: minor}.get(which, 0), c_int)

    def cuDeviceGetName(self, result, room: c_int, ordinal: c_int):
        ctypes.memmove(result, b"Emulated\0", 9)

    def cuDeviceGetUuid(self, result, ordinal: c_int):
        ctypes.memset(result, ordinal, 16)

    def cuDevicePrimaryCtxRetain(self, result, ordinal: c_int):
        _put(result, self._primary[ordinal])

    def cuDevicePrimaryCtxRelease(self, ordinal: c_int):
        """Whoever else retained it keeps it alive."""

    def cuCtxGetCurrent(self, result):
        _put(result, self._contexts.stack[-1] if self._contexts.stack else 0)

    def cuCtxSetCurrent(self, context):
        self._contexts.stack[-1:] = [context] if context else []

    def cuCtxPushCurrent(self, context):
        _require(context in self._primary, INVALID_CONTEXT)
        self._contexts.stack.append(context)

    def cuCtxPopCurrent(self, result):
        _require(self._contexts.stack, INVALID_CONTEXT)
        _put(result, self._contexts.stack.pop())

    def cuCtxGetDevice(self, result):
        _put(result, self._gpu.ordinal, c_int)

    def cuCtxSynchronize(self):
        self._gpu.finish()

    # Memory.

    def cuMemGetInfo(self, free, total):
        for result in free, total:
            _put(result, 2**33, c_size_t)

    def cuMemAlloc(self, result, size):
        _require(size)
        padded = np.full(size + _ALIGNMENT, 0xFF, np.uint8)
        memory = padded[-padded.ctypes.data % _ALIGNMENT :][:size]
        self._gpu.allocations[memory.ctypes.data] = memory
        _put(result, memory.ctypes.data)

    def cuMemFree(self, address):
        (gpu,) = (gpu for gpu in self.gpus if address in gpu.allocations)
        gpu.finish()
        del gpu.allocations[address]

    def cuPointerGetAttribute(self, result, which: c_int, address):
        spans = ((gpu, start, memory.size) for gpu in self.gpus for start, memory in gpu.allocations.items())
        owners = [gpu.ordinal for gpu, start, size in spans if start <= address < start + size]
        _require(owners and which == _DEVICE_ORDINAL)
        _put(result, owners[0], c_int)

    def _fill(self, address, content, stream):
        self._stream(stream).add(
            lambda gpu=self._gpu: np.copyto(gpu.bytes_at(address, content.size), content)
        )

    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        self._fill(target, np.frombuffer(ctypes.string_at(source, size), np.uint8), stream)

    def cuMemcpyHtoD(self, target, source, size):
        self.cuMemcpyHtoDAsync(target, source, size, 0)
        self.cuStreamSynchronize(0)

    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        """Into pageable memory, so it waits."""
        self.cuStreamSynchronize(stream)
        ctypes.memmove(target, self._gpu.bytes_at(source, size).ctypes.data, size)

    def cuMemcpyDtoH(self, target, source, size):
        self.cuMemcpyDtoHAsync(target, source, size, 0)

    def cuMemsetD8Async(self, address, value: ctypes.c_uint8, length, stream):
        self._fill(address, np.full(length, value, np.uint8), stream)

    def cuMemsetD16Async(self, address, value: ctypes.c_uint16, length, stream):
        self._fill(address, np.full(length, value, np.uint16).view(np.uint8), stream)

    def cuMemsetD32Async(self, address, value: ctypes.c_uint32, length, stream):
        self._fill(address, np.full(length, value, np.uint32).view(np.uint8), stream)

    # Streams and events.

    def cuStreamCreate(self, result, is_non_blocking: c_int):
        self._gpu.streams.append(Stream(self._gpu, not is_non_blocking))
        _put(result, self._handle(self._gpu.streams[-1]))

    def cuStreamDestroy(self, stream):
        self._find(stream)
        del self._handles[stream]

    def cuStreamSynchronize(self, stream):
        self._stream(stream).finish()

    def cuEventCreate(self, result, flags: c_int):
        _put(result, self._handle([self._gpu, lambda: None]))

    def cuEventRecord(self, event, stream):
        _require(self._find(event)[0] is self._stream(stream).gpu, INVALID_HANDLE)
        self._stream(stream).add(lambda: None)
        self._find(event)[1] = self._stream(stream).mark()

    def cuStreamWaitEvent(self, stream, event, flags: c_int):
        self._stream(stream).add(self._find(event)[1])

    def cuEventDestroy(self, event):
        self._find(event)
        del self._handles[event]

    # Kernels.

    def cuModuleLoadData(self, result, image):
        kernel = Kernel(ctypes.string_at(image).decode())
        _require(kernel.capability <= self._gpu.capability, NO_BINARY_FOR_GPU)
        kernel.gpu, kernel.most_shared_bytes = self._gpu, 48 * 1024
        _put(result, self._handle(kernel))

    def cuModuleGetFunction(self, result, module, name: ctypes.c_char_p):
        _require(self._find(module).name == name.decode(), NOT_FOUND)
        _put(result, module)

    def cuFuncSetAttribute(self, function, which: c_int, value: c_int):
        kernel = self._find(function)
        _require(which == _MOST_SHARED_BYTES and value <= _SHARED_KIB.get(kernel.gpu.capability, 99) * 1024)
        kernel.most_shared_bytes = value

    def cuLaunchKernel(
        self,
        function,
        width: c_int,
        height: c_int,
        depth: c_int,
        threads: c_int,
        threads_y: c_int,
        threads_z: c_int,
        shared_bytes: c_int,
        stream,
        table,
        extra,
    ):
        kernel, gpu = self._find(function), self._gpu
        _require(kernel.gpu is gpu is self._stream(stream).gpu, INVALID_HANDLE)
        _require(width > 0 and 0 < height < 2**16 and depth == threads_y == threads_z == 1 and not extra)
        _require(0 < threads <= min(kernel.most_threads, 1024) and shared_bytes <= kernel.most_shared_bytes)
        pointers = (ctypes.c_uint64 * len(kernel.parameters)).from_address(table)
        values = [
            ctypes.string_at(p, size) for p, size in zip(pointers, kernel.parameters.values(), strict=True)
        ]
        self._stream(stream).add(
            lambda: kernel.run(values, gpu.allocations, (width, height), threads, shared_bytes)
        )
