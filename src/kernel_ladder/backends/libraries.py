"""NumPy, PyTorch, CuPy and JAX. Each is an adapter that shows a device's buffers as its own arrays, with no copy."""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np

from kernel_ladder.arrays import as_bytes, host_digest, plain_type, strided_view
from kernel_ladder.backends import BACKENDS, EMULATOR, is_on_gpu
from kernel_ladder.backends.cpu import CpuDevice, cpu_fingerprint
from kernel_ladder.backends.cuda import require_library
from kernel_ladder.backends.cuda.cards import inventory
from kernel_ladder.backends.device import Buffer, Device, Role
from kernel_ladder.backends.extras import install_command, package_versions, require_extra
from kernel_ladder.config import DeviceConfig
from kernel_ladder.errors import Unsupported, VariantError
from kernel_ladder.reads import unwatched
from kernel_ladder.variant.spec import VariantSpec
from kernel_ladder.workload.precision import satisfies

# The harness reads device memory in vectors of this many bytes.
DEVICE_ALIGNMENT = 16
MOST_SHAPES = 256  # that one worker is set up for


class Library:
    """NumPy, and the base of the others."""

    title = "NumPy"
    packages: tuple[str, ...] = ("numpy", "scipy")
    mutable = True  # whether its arrays can be filled, and so can be views of the harness's buffers

    def __init__(self, device: Device) -> None:
        self.device, self.on_gpu = device, device.kind == "gpu"

    @classmethod
    def load(cls, config: DeviceConfig, on_gpu: bool) -> None:
        """Import it, which is slow and starts no device."""

    def start(self) -> None:
        """Set it up for the variant, once the device is open."""

    def view(self, buffer: Any) -> Any:
        return buffer.host.view()

    def argument(self, buffer: Any) -> Any:
        """What a `solve` is given."""
        return self._with_strides(self.view(buffer), *buffer.strided) if buffer.strided else self.view(buffer)

    def accept(self, result: Any) -> Any:
        """`result` as an array of this library, or None."""
        return np.asarray(result) if isinstance(result, np.ndarray | np.generic | int | float) else None

    def dtype(self, array: Any) -> np.dtype:
        return np.dtype(array.dtype)

    def own_copy(self, buffer: Any, array: Any) -> Any:
        """`array` in a form that `adopt` can take. The harness will poison it, so a view of anything else is copied."""
        is_usable = array.flags.c_contiguous and array.flags.writeable and self._is_free(array.ctypes.data, buffer)
        return array if is_usable else array.copy()

    def adopt(self, buffer: Any, array: Any) -> None:
        """Make `array` the buffer's memory."""
        buffer.host, buffer.address = array, array.ctypes.data

    def wait(self) -> None:
        """For work of its own that the device does not know of."""

    def release(self) -> None:
        """Give its pooled memory back."""

    def facts(self) -> dict[str, Any]:
        from threadpoolctl import threadpool_info

        blas = {pool["internal_api"]: pool["version"] for pool in threadpool_info()}
        return {"libraries": {**package_versions(*self.packages), **blas}}

    def _with_strides(self, flat: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        return strided_view(flat, shape, strides)

    def _is_free(self, address: int, output: Any) -> bool:
        others = (one for one in self.device.buffers if (one.name, one.role) != (output.name, "output"))
        is_taken = any(buffer.address <= address < buffer.address + buffer.nbytes for buffer in others)
        return not is_taken and not (self.on_gpu and address % DEVICE_ALIGNMENT)


class Torch(Library):
    title, packages = "PyTorch", ("torch", "triton")

    @classmethod
    def load(cls, config: DeviceConfig, on_gpu: bool) -> None:
        import_module("torch")
        if on_gpu:  # Much of PyTorch imports its compiler when first used.
            import_module("torch._inductor.compile_fx")

    def start(self) -> None:
        self.torch = torch = import_module("torch")
        self.place = "cuda" if self.on_gpu else "cpu"
        if not self.on_gpu:
            return
        if not torch.cuda.is_available():
            raise Unsupported(
                f"PyTorch {torch.__version__} cannot use the GPU; {install_command('torch')}", "not_installed"
            )
        # cuDNN uses tf32 unless told not to, which a variant that declares fp32 may not.
        allow_tf32 = satisfies("tf32", self.device.spec.precision)
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allow_tf32
        torch.backends.cudnn.benchmark = True
        if self.device.spec.jit:
            from torch._inductor import config

            # Compiled code is kept, but not a choice made by timing it, perhaps while other builds used the GPU.
            config.autotune_local_cache = False
            config.compile_threads = 1  # A pool's processes would still be starting while the kernels are timed.

    def view(self, buffer: Any) -> Any:
        if "tensor" not in vars(buffer):
            plain, dtype = plain_type(buffer.dtype), getattr(self.torch, buffer.dtype.name)
            if self.on_gpu:
                interface = {"shape": buffer.shape, "typestr": plain.str, "data": (buffer.address, False), "version": 2}
                tensor = self.torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")
            else:
                tensor = self.torch.from_numpy(buffer.host.view(plain))
            buffer.tensor = tensor if tensor.dtype == dtype else tensor.view(dtype)
        return buffer.tensor

    def accept(self, result: Any) -> Any:
        if isinstance(result, int | float):
            return self.torch.tensor(result, device=self.place)
        return result.detach().to(self.place) if isinstance(result, self.torch.Tensor) else None

    def dtype(self, array: Any) -> np.dtype:
        return np.dtype(str(array.dtype).removeprefix("torch."))

    def own_copy(self, buffer: Any, array: Any) -> Any:
        array = array.resolve_conj().resolve_neg().contiguous()
        return array if self._is_free(array.data_ptr(), buffer) else array.clone()

    def adopt(self, buffer: Any, array: Any) -> None:
        own = self.view(buffer)
        if array.shape != own.shape or array.dtype != own.dtype or not array.is_contiguous():
            raise VariantError(f"{buffer.name} must be a contiguous {own.dtype} tensor of shape {buffer.shape}")
        buffer.tensor, buffer.address = array, array.data_ptr()
        if not self.on_gpu:
            buffer.host = array.view(getattr(self.torch, plain_type(buffer.dtype).name)).numpy().view(buffer.dtype)

    def graph(self, work: Callable[[], None]) -> Callable[[], None]:
        """Record `work` through PyTorch, whose allocator must know of it. `work` also runs, to warm up."""
        cuda = self.torch.cuda
        side = cuda.Stream()
        side.wait_stream(cuda.current_stream())
        with cuda.stream(side):
            work()
        self.device.synchronize()
        graph = cuda.CUDAGraph()
        with cuda.graph(graph, stream=side):
            work()
        return graph.replay  # type: ignore[no-any-return,unused-ignore]

    def release(self) -> None:
        if self.on_gpu:
            self.torch.cuda.empty_cache()
        if dynamo := sys.modules.get("torch._dynamo"):  # Past 8 shapes, compiled code would run eagerly, unannounced.
            dynamo.config.cache_size_limit = max(dynamo.config.cache_size_limit, MOST_SHAPES)

    def _with_strides(self, flat: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        return flat.as_strided(shape, strides)

    def facts(self) -> dict[str, Any]:
        torch = self.torch
        for_gpu = {"cuda": torch.version.cuda, "cudnn": torch.backends.cudnn.version()} if self.on_gpu else {}
        return {"libraries": {"torch": str(torch.__version__), **for_gpu}}


class Cupy(Library):
    """Its default stream is the one that the clock is on."""

    title, packages = "CuPy", ("cupy", "cupy-cuda12x", "cupy-cuda13x")

    @classmethod
    def load(cls, config: DeviceConfig, on_gpu: bool) -> None:
        import_module("cupy")

    def start(self) -> None:
        self.cupy = import_module("cupy")

    def view(self, buffer: Any) -> Any:
        if "array" not in vars(buffer):
            memory = self.cupy.cuda.UnownedMemory(buffer.address, buffer.nbytes, buffer, device_id=0)
            buffer.array = self.cupy.ndarray(buffer.shape, buffer.dtype, self.cupy.cuda.MemoryPointer(memory, 0))
        return buffer.array

    def accept(self, result: Any) -> Any:
        return self.cupy.asarray(result) if isinstance(result, self.cupy.ndarray | int | float) else None

    def own_copy(self, buffer: Any, array: Any) -> Any:
        return array if array.flags.c_contiguous and self._is_free(array.data.ptr, buffer) else array.copy()

    def adopt(self, buffer: Any, array: Any) -> None:
        if array.shape != buffer.shape or array.dtype != buffer.dtype or not array.flags.c_contiguous:
            raise VariantError(f"{buffer.name} must be a contiguous {buffer.dtype} array of shape {buffer.shape}")
        buffer.array, buffer.address = array, array.data.ptr

    def release(self) -> None:
        self.cupy.get_default_memory_pool().free_all_blocks()

    def _with_strides(self, flat: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        return self.cupy.ndarray(shape, flat.dtype, flat.data, tuple(step * flat.itemsize for step in strides))

    def facts(self) -> dict[str, Any]:
        return {"libraries": {"cupy": self.cupy.__version__}}


class Jax(Library):
    """Its buffers are its own arrays, which an upload replaces."""

    title, packages, mutable = "JAX", ("jax", "jaxlib"), False

    @classmethod
    def load(cls, config: DeviceConfig, on_gpu: bool) -> None:
        if on_gpu:
            # JAX would otherwise take three quarters of the GPU's memory as it starts.
            os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
            os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(config.cache("libraries") / "jax"))
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        else:
            os.environ["JAX_PLATFORMS"] = "cpu"
        import_module("jax")

    def start(self) -> None:
        self.jax = import_module("jax")
        if self.on_gpu and self.jax.default_backend() != "gpu":
            raise Unsupported(
                f"JAX {self.jax.__version__} cannot use the GPU; {install_command('jax')}", "not_installed"
            )

    def own_stream(self) -> tuple[int, Callable[[], Any]]:
        """XLA queues every computation on one stream before the call returns, and shows that stream to a callback.

        Also returns a call that launches nothing, though XLA ends it with an event as it does each call.
        """
        from jax.experimental.buffer_callback import buffer_callback

        streams: list[int] = []
        shape = self.jax.ShapeDtypeStruct((1,), np.int32)
        note_stream = self.jax.jit(buffer_callback(lambda xla, _: streams.append(xla.stream), shape))
        note_stream().block_until_ready()
        return streams[0], note_stream

    def view(self, buffer: Any) -> Any:
        return buffer.array

    def accept(self, result: Any) -> Any:
        return self.jax.numpy.asarray(result) if isinstance(result, self.jax.Array | int | float) else None

    def own_copy(self, buffer: Any, array: Any) -> Any:
        return array

    def adopt(self, buffer: Any, array: Any) -> None:
        buffer.array = array

    def wait(self) -> None:
        for buffer in self.device.buffers:
            if isinstance(buffer.array, self.jax.Array) and not buffer.array.is_deleted():
                buffer.array.block_until_ready()

    def facts(self) -> dict[str, Any]:
        threads = {} if self.on_gpu else {"threads": os.cpu_count()}  # XLA sizes its own pool.
        return {"libraries": package_versions(*self.packages), **threads}


class JaxBuffer(Buffer):
    """`array` is immutable, so a variant assigns its result to it, and nothing can write past its end."""

    def __init__(self, device: Any, name: str, role: Role, shape: tuple[int, ...], dtype: np.dtype) -> None:
        super().__init__(device, name, role, shape, dtype)
        self._jax = device.library.jax
        if self._jax.dtypes.canonicalize_dtype(dtype) != dtype:
            self._jax.config.update("jax_enable_x64", True)  # Otherwise JAX narrows 64-bit arrays without a word.
        self.host = np.empty(shape, dtype)
        self._filled: dict[int, Any] = {}

    def upload(self, start: int = 0, stop: int | None = None) -> None:
        # On the CPU, JAX would share the host's array, and the harness changes that.
        self.array = self._jax.device_put(self.host.copy() if self._jax.default_backend() == "cpu" else self.host)

    def download(self, start: int = 0, stop: int | None = None) -> None:
        self.host[...] = self.array

    def copy_from(self, source: Any, start: int = 0, stop: int | None = None) -> None:
        self.array = source.array.copy()

    def fill(self, byte: int) -> None:
        """An array that cannot change serves every fill, unless the variant has donated it."""
        if byte not in self._filled or self._filled[byte].is_deleted():
            values = np.empty(self.shape, self.dtype)
            as_bytes(values).fill(byte)
            self._filled[byte] = self._jax.device_put(values)
        self.array = self._filled[byte]

    def digest(self) -> str:
        if self.device.kind != "gpu":
            return host_digest(np.asarray(self.array, order="C"))
        array = self._jax.device_put(self.array, self._jax.devices()[0]).block_until_ready()
        return str(self.device.digest(array.unsafe_buffer_pointer(), array.nbytes))

    def guards_intact(self) -> bool:
        return True


ADAPTERS: dict[str, type[Library]] = {"numpy": Library, "torch": Torch, "cupy": Cupy, "jax": Jax}


def fingerprint(backend: str, config: DeviceConfig) -> dict[str, Any]:
    gpus = inventory() if BACKENDS[backend].gpu != "never" else {}
    cpu = {} if gpus.get("gpus") else cpu_fingerprint(config)
    return {**cpu, **gpus, **package_versions(*ADAPTERS[BACKENDS[backend].library].packages)}


def device_variables(spec: VariantSpec) -> dict[str, str]:
    if spec.device == EMULATOR:
        return {"TRITON_INTERPRET": "1"}
    return {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"} if spec.device == "memcheck" else {}  # so that tensors have ends


def prefetch(spec: VariantSpec, config: DeviceConfig) -> None:
    name, on_gpu = BACKENDS[spec.backend].library, is_on_gpu(spec)
    if on_gpu:
        require_library(name, ADAPTERS[name].title)
    else:
        require_extra(name, ADAPTERS[name].title, "jax-cpu" if name == "jax" else name)
    with unwatched():  # Its version stands for its thousands of files.
        ADAPTERS[name].load(config, on_gpu)


def open_device(spec: VariantSpec, config: DeviceConfig) -> Device:
    prefetch(spec, config)
    if spec.device == EMULATOR:
        require_extra("triton", "Triton", "triton")
        with unwatched():
            from kernel_ladder.backends.triton_interpreter import InterpretedDevice
        return InterpretedDevice(spec, config)
    if not is_on_gpu(spec):
        return CpuDevice(spec, config)
    from kernel_ladder.backends.cuda.gpu import GpuDevice

    return GpuDevice(spec, config)
