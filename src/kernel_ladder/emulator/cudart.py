"""The CUDA runtime's calls, as the emulator answers them. Each method has its call's name and parameters.

A method returns nothing for cudaSuccess, and raises `CudaError` for any other code.
"""

import ctypes
import inspect
import os
import re
from collections.abc import Callable
from ctypes import c_float, c_int32, c_uint32, c_uint64
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from kernel_ladder.emulator import errors
from kernel_ladder.emulator.device import MAX_SHARED, Allocation, Emulator, Kernel, Module
from kernel_ladder.emulator.errors import CudaError, Refusal
from kernel_ladder.emulator.streams import Event, Graph, Stream

Word = Annotated[int, "a pointer or a size, where a plain int has 32 bits"]
HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE = 1, 2, 3
NON_BLOCKING, PER_THREAD_STREAM, MAX_DYNAMIC_SHARED = 1, 2, 8
ALIGNMENT, PITCH_ALIGNMENT = 256, 512
# Hints, and calls whose work Python's garbage collector does.
NO_EFFECT = """
    __cudaRegisterFatBinaryEnd __cudaUnregisterFatBinary __cudaInitModule cudaSetDeviceFlags cudaDeviceSetLimit
    cudaDeviceSetCacheConfig cudaDeviceSetSharedMemConfig cudaFuncSetCacheConfig cudaFuncSetSharedMemConfig
    cudaMemPrefetchAsync cudaMemAdvise cudaStreamAttachMemAsync cudaProfilerStart cudaProfilerStop cudaGraphUpload
""".split()  # noqa: SIM905


def embedded_ptx(binary: bytes) -> list[str]:
    """The PTX of each source in a library or a fat binary that nvcc did not compress."""
    return [text.decode() for text in re.findall(rb"\.version \d+\.\d+\s+\.target[^\0]*", binary)]


def _put(address: int, value: float, kind: Any = c_uint64) -> None:
    if not address:
        raise CudaError("a CUDA call was given a null pointer for its result")
    kind.from_address(address).value = value


def _host_bytes(address: int, size: int) -> np.ndarray:
    return np.frombuffer(memoryview((ctypes.c_uint8 * size).from_address(address)), np.uint8)


class Cudart:
    def __init__(self, gpu: Emulator, module_for: Callable[[str], Path]) -> None:
        self.gpu, self._module_for = gpu, module_for
        self.last_error: CudaError | None = None
        self._objects: dict[int, Any] = {}  # by handle, or by address on the host
        self._handles, self._allocations = count(16), count(1)

    def _new(self, result: int, made: Any) -> int:
        self._objects[handle := next(self._handles)] = made
        if result:
            _put(result, handle)
        return handle

    def _get(self, handle: int, kind: type) -> Any:
        if not isinstance(found := self._objects.get(handle), kind):
            what, code = (
                ("symbol", errors.INVALID_SYMBOL) if kind is Allocation else (kind.__name__, errors.INVALID_HANDLE)
            )
            raise CudaError(f"a CUDA call was given a {what.lower()} that does not exist", code)
        return found

    def _stream(self, handle: int) -> Stream:
        if handle == PER_THREAD_STREAM and handle not in self._objects:
            self._objects[handle] = self.gpu.stream()
        return self.gpu.default_stream if handle < PER_THREAD_STREAM else self._get(handle, Stream)

    def _destroy(self, handle: Word) -> None:
        if self._objects.pop(handle, None) is None:
            raise CudaError("a stream, event or graph that does not exist was destroyed", errors.INVALID_HANDLE)

    cudaStreamDestroy = cudaEventDestroy = cudaGraphDestroy = cudaGraphExecDestroy = _destroy

    # What nvcc's own code calls. The leading underscores are added by `calls`.

    def cudaRegisterFatBinary(self, wrapper: Word) -> int:
        start = c_uint64.from_address(wrapper + 8).value
        (ptx,) = embedded_ptx(ctypes.string_at(start + 16, c_uint64.from_address(start + 8).value))
        return self._new(0, self.gpu.load(self._module_for(ptx)))

    def cudaRegisterFunction(self, module: Word, stub: Word, _: Word, name: Word) -> None:
        self._objects[stub] = self._get(module, Module).kernels.get(ctypes.string_at(name).decode())

    def cudaRegisterVar(self, module: Word, shadow: Word, _: Word, name: Word) -> None:
        self._objects[shadow] = self._get(module, Module).variables.get(ctypes.string_at(name).decode())

    def cudaRegisterManagedVar(self, module: Word, pointer: Word, _: Word, name: Word) -> None:
        variables, symbol = self._get(module, Module).variables, ctypes.string_at(name).decode()
        self.gpu.free(old := variables[symbol])
        variables[symbol] = self.gpu.map(old.name, old.bytes)
        self._objects[variables[symbol].address] = variables[symbol]
        _put(pointer, variables[symbol].address)

    def cudaGetKernel(self, result: Word, stub: Word) -> None:
        _put(result, stub)

    # What cudart.c calls

    def launch(self, stub: int, grid: int, block: int, values: int, shared: int, stream: int, cooperative: int) -> None:
        kernel = self._get(stub, Kernel)
        addresses = (c_uint64 * len(kernel.parameters)).from_address(values)
        arguments = [ctypes.string_at(at, size) for at, (_, size) in zip(addresses, kernel.parameters, strict=True)]
        blocks, threads = (list((c_uint32 * 3).from_address(address)) for address in (grid, block))
        self.gpu.launch(
            kernel, blocks, threads, kernel.pack(arguments), shared, self._stream(stream), bool(cooperative)
        )

    def describe_kernel(self, stub: int, shared: int, local: int, threads: int, dynamic_shared: int) -> None:
        kernel = self._get(stub, Kernel)
        _put(shared, kernel.static_shared)
        _put(local, kernel.local_bytes)
        _put(threads, kernel.max_threads, c_int32)
        _put(dynamic_shared, kernel.max_dynamic_shared, c_int32)

    def multiprocessors(self) -> int:
        return self.gpu.multiprocessors

    def refuse(self, feature: int) -> None:
        raise Refusal(ctypes.string_at(feature).decode())

    def refuse_attribute(self, attribute: int) -> None:
        raise Refusal(f"cudaDeviceGetAttribute for the attribute {attribute}")

    # The device, its kernels and errors

    def cudaGetDeviceCount(self, result: Word) -> None:
        _put(result, 1, c_int32)

    def cudaGetDevice(self, result: Word) -> None:
        _put(result, 0, c_int32)

    def cudaSetDevice(self, device: int) -> None:
        if device:
            raise Refusal("more than one device")

    def cudaDeviceSynchronize(self) -> None:
        self.gpu.synchronize()

    cudaDeviceReset = cudaDeviceSynchronize

    def cudaPeekAtLastError(self) -> int:
        return self.last_error.code if self.last_error else 0

    def cudaGetLastError(self) -> int:
        code, self.last_error = self.cudaPeekAtLastError(), None
        return code

    def cudaFuncSetAttribute(self, stub: Word, attribute: int, value: int) -> None:
        kernel = self._get(stub, Kernel)
        if attribute == MAX_DYNAMIC_SHARED:
            if (total := value + kernel.static_shared) > MAX_SHARED:
                raise Refusal(f"{total} bytes of shared memory in a block: capability 8.0 has {MAX_SHARED}")
            kernel.max_dynamic_shared = value

    def cudaOccupancyMaxActiveBlocksPerMultiprocessor(
        self, result: Word, stub: Word, threads: int, shared: Word
    ) -> None:
        _put(result, self._get(stub, Kernel).blocks_per_sm(threads, shared), c_int32)

    cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags = cudaOccupancyMaxActiveBlocksPerMultiprocessor

    # Memory

    def cudaMemGetInfo(self, free: Word, total: Word) -> None:
        for result in (free, total):
            _put(result, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))

    def _name(self, call: str) -> str:
        return f"{call} #{next(self._allocations)}"

    def cudaMalloc(self, result: Word, size: Word) -> None:
        _put(result, self.gpu.allocate(self._name("cudaMalloc"), size).address if size else 0)

    def cudaMallocPitch(self, result: Word, pitch: Word, width: Word, height: Word) -> None:
        _put(pitch, padded := width + -width % PITCH_ALIGNMENT)
        self.cudaMalloc(result, padded * height)

    def cudaMallocHost(self, result: Word, size: Word) -> None:
        memory = np.zeros(size + ALIGNMENT, np.uint8)
        aligned = memory[-memory.ctypes.data % ALIGNMENT :][:size]
        _put(result, self.gpu.map(self._name("pinned or managed memory"), aligned).address if size else 0)

    def cudaHostRegister(self, address: Word, size: Word) -> None:
        self.gpu.map(self._name("cudaHostRegister"), _host_bytes(address, size))

    def cudaHostGetDevicePointer(self, result: Word, address: Word) -> None:
        _put(result, address)

    def cudaFreeAsync(self, address: Word) -> None:
        allocation = self.gpu.allocation_at(address)
        if allocation and allocation.address == address:
            self.gpu.free(allocation)
        elif address:
            raise CudaError(f"cudaFree was given the address {address:#x}, at which no allocation starts")

    def cudaFree(self, address: Word) -> None:
        self.gpu.synchronize()
        self.cudaFreeAsync(address)

    cudaMallocAsync, cudaMallocManaged, cudaHostAlloc = cudaMalloc, cudaMallocHost, cudaMallocHost
    cudaFreeHost = cudaHostUnregister = cudaFree

    def _side(self, address: int, size: int, must_be_device: bool) -> int | np.ndarray:
        if must_be_device or not address or self.gpu.is_device_address(address):
            return address
        return _host_bytes(address, size)

    def _copy(self, target: int, source: int, size: int, kind: int, stream: int, is_async: bool) -> None:
        to = self._side(target, size, kind in (HOST_TO_DEVICE, DEVICE_TO_DEVICE))
        start = self._side(source, size, kind in (DEVICE_TO_HOST, DEVICE_TO_DEVICE))
        on = self._stream(stream)
        # The host waits for any copy into pageable memory, and for no copy within the device.
        host_waits = not on.capture and (not isinstance(to, int) or not (is_async or kind == DEVICE_TO_DEVICE))
        if size:
            self.gpu.copy(to, start, size, on, host_waits)

    def cudaMemcpy(self, target: Word, source: Word, size: Word, kind: int) -> None:
        self._copy(target, source, size, kind, 0, is_async=False)

    def cudaMemcpyAsync(self, target: Word, source: Word, size: Word, kind: int, stream: Word) -> None:
        self._copy(target, source, size, kind, stream, is_async=True)

    def cudaMemcpy2D(
        self, to: Word, to_pitch: Word, start: Word, pitch: Word, width: Word, rows: Word, kind: int
    ) -> None:
        for row in range(rows):
            self.cudaMemcpy(to + row * to_pitch, start + row * pitch, width, kind)

    def cudaMemcpy2DAsync(
        self, to: Word, to_pitch: Word, start: Word, pitch: Word, width: Word, rows: Word, kind: int, stream: Word
    ) -> None:
        for row in range(rows):
            self.cudaMemcpyAsync(to + row * to_pitch, start + row * pitch, width, kind, stream)

    def cudaMemsetAsync(self, address: Word, byte: int, size: Word, stream: Word) -> None:
        if size:
            self.gpu.fill(address, byte, size, self._stream(stream))

    def cudaMemset(self, address: Word, byte: int, size: Word) -> None:
        self.cudaMemsetAsync(address, byte, size, 0)

    def cudaGetSymbolAddress(self, result: Word, symbol: Word) -> None:
        _put(result, self._get(symbol, Allocation).address)

    def cudaGetSymbolSize(self, result: Word, symbol: Word) -> None:
        _put(result, self._get(symbol, Allocation).bytes.size)

    def cudaMemcpyToSymbol(self, symbol: Word, source: Word, size: Word, offset: Word, kind: int) -> None:
        self.cudaMemcpy(self._get(symbol, Allocation).address + offset, source, size, kind)

    def cudaMemcpyToSymbolAsync(
        self, symbol: Word, source: Word, size: Word, offset: Word, kind: int, stream: Word
    ) -> None:
        self.cudaMemcpyAsync(self._get(symbol, Allocation).address + offset, source, size, kind, stream)

    def cudaMemcpyFromSymbol(self, target: Word, symbol: Word, size: Word, offset: Word, kind: int) -> None:
        self.cudaMemcpy(target, self._get(symbol, Allocation).address + offset, size, kind)

    def cudaMemcpyFromSymbolAsync(
        self, to: Word, symbol: Word, size: Word, offset: Word, kind: int, stream: Word
    ) -> None:
        self.cudaMemcpyAsync(to, self._get(symbol, Allocation).address + offset, size, kind, stream)

    # Streams, events and graphs

    def cudaStreamCreateWithFlags(self, result: Word, flags: int) -> None:
        self._new(result, self.gpu.stream(blocking=not flags & NON_BLOCKING))

    cudaStreamCreateWithPriority = cudaStreamCreateWithFlags

    def cudaStreamCreate(self, result: Word) -> None:
        self.cudaStreamCreateWithFlags(result, 0)

    def cudaDeviceGetStreamPriorityRange(self, least: Word, greatest: Word) -> None:
        for result in filter(None, (least, greatest)):
            _put(result, 0, c_int32)

    def cudaStreamSynchronize(self, stream: Word) -> None:
        self.gpu.synchronize(self._stream(stream))

    def cudaStreamWaitEvent(self, stream: Word, event: Word) -> None:
        self.gpu.wait(self._stream(stream), self._get(event, Event))

    def cudaEventCreate(self, result: Word) -> None:
        self._new(result, Event())

    def cudaEventRecord(self, event: Word, stream: Word) -> None:
        self.gpu.record(self._stream(stream), self._get(event, Event))

    def cudaEventSynchronize(self, event: Word) -> None:
        self.gpu.synchronize(self._get(event, Event))

    def cudaEventElapsedTime(self, result: Word) -> None:
        """Always 1 ms: the emulator knows no times, and programs divide by this one."""
        _put(result, 1, c_float)

    cudaStreamQuery, cudaEventQuery = cudaStreamSynchronize, cudaEventSynchronize
    cudaEventCreateWithFlags, cudaEventRecordWithFlags = cudaEventCreate, cudaEventRecord
    cudaEventElapsedTime_v2 = cudaEventElapsedTime

    def cudaStreamBeginCapture(self, stream: Word) -> None:
        self.gpu.begin_capture(self._stream(stream))

    def cudaStreamEndCapture(self, stream: Word, result: Word) -> None:
        self._new(result, self.gpu.end_capture(self._stream(stream)))

    def cudaStreamIsCapturing(self, stream: Word, result: Word) -> None:
        _put(result, bool(self._stream(stream).capture), c_int32)

    def cudaGraphInstantiate(self, result: Word, graph: Word) -> None:
        self._new(result, self._get(graph, Graph))

    cudaGraphInstantiateWithFlags = cudaGraphInstantiate

    def cudaGraphLaunch(self, graph: Word, stream: Word) -> None:
        self.gpu.replay(self._get(graph, Graph), self._stream(stream))


def forwarders() -> str:
    """The C functions that pass each call on to its method. Parameters that a method leaves out are not read."""
    lines = [
        f'int ignore_{name}(void) __asm__("{name}");\nint ignore_{name}(void) {{ return 0; }}' for name in NO_EFFECT
    ]
    for name, method in inspect.getmembers(Cudart, inspect.isfunction):
        if name.startswith("cuda"):
            _, *parameters = inspect.signature(method).parameters.values()
            kinds = ["int" if one.annotation is int else "int64_t" for one in parameters]
            symbol = "__" * name.startswith(("cudaRegister", "cudaGetKernel")) + name
            head = f"int64_t forward_{name}({', '.join(f'{kind} a{index}' for index, kind in enumerate(kinds))})"
            arguments = ", ".join(f"a{index}" for index in range(len(kinds)))
            lines.append(f'{head} __asm__("{symbol}");\n{head} {{ return FORWARD("{name}", {arguments}); }}')
    return "\n".join(lines)
