"""A library of host code that launches its own kernels, loaded on the emulator."""

import ctypes
import io
import re
import tempfile
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from elftools.elf.elffile import ELFFile

from kernel_ladder.emulator import errors
from kernel_ladder.emulator.cudart import Cudart
from kernel_ladder.emulator.device import Emulator
from kernel_ladder.emulator.errors import CudaError, Refusal

HANDLER = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.POINTER(ctypes.c_int64))
NVIDIA_CALL = re.compile(r"_*(cu(da|blas|dnn|fft|rand|sparse|solver|tensor|[A-Z])|nccl|npp|nv(ml|rtc|jpeg))")
STB_GLOBAL, STB_GNU_UNIQUE = 1, 10
Result = TypeVar("Result")


class Program:
    """`built` is linked with `cudart_source`. `module_for` gives the built module for each of its `embedded_ptx`.

    Take functions from `library`, and run them through `call`.
    """

    def __init__(self, gpu: Emulator, built: Path, module_for: Callable[[str], Path]) -> None:
        image = _private_image(built)
        self._cudart, self._handler = Cudart(gpu, module_for), HANDLER(self._handle)
        self._lock = threading.Lock()
        self._outcome: Future[Any] | None = None
        self._failure: BaseException | None = None
        ctypes.CDLL(str(gpu.runtime), ctypes.RTLD_GLOBAL)
        offered = ctypes.c_void_p.in_dll(ctypes.CDLL(None), "kernel_ladder_offered_handler")
        offered.value = ctypes.cast(self._handler, ctypes.c_void_p).value
        # A library is loaded only once for each file, and this one's static variables belong to one emulator.
        with tempfile.TemporaryDirectory() as folder:
            (copy := Path(folder, built.name)).write_bytes(image)
            self.library = ctypes.CDLL(str(copy))
        # Its static objects are destroyed after Python has ended, and must not call back then.
        weakref.finalize(self, setattr, ctypes.c_void_p.in_dll(self.library, "kernel_ladder_handler"), "value", None)
        if self._failure:
            raise self._failure

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Raises what a launch raises, and `CudaError` if the function leaves an error behind.

        No exception can pass through host code, so that runs in a thread of its own, which is abandoned if a kernel
        stops or is refused. The program cannot be called again after that.
        """
        if self._failure:
            raise self._failure
        outcome = self._outcome = Future()

        def run() -> None:
            try:
                outcome.set_result(function(*arguments))
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        result: Result = outcome.result()
        self._outcome, error, self._cudart.last_error = None, self._cudart.last_error, None
        if error:
            raise error
        return result

    def _handle(self, name: bytes, arguments: Any) -> int:
        method = getattr(self._cudart, name.decode())
        try:
            with self._lock:
                return method(*arguments[: method.__code__.co_argcount - 1]) or 0
        except CudaError as error:
            self._cudart.last_error = error
            return error.code
        except BaseException as error:
            self._failure = self._failure or error
            if self._outcome:
                if not self._outcome.done():
                    self._outcome.set_exception(error)
                threading.Event().wait()
            return errors.INVALID_VALUE


def _private_image(built: Path) -> bytearray:
    """The library, with no symbols that the loader would share with others. Refuses calls that nothing answers.

    g++ marks the static variables of templates and inline functions as unique in the whole process.
    """
    image, missing = bytearray(built.read_bytes()), []
    table: Any = ELFFile(io.BytesIO(image)).get_section_by_name(".dynsym")
    for number, symbol in enumerate(table.iter_symbols()):
        if symbol["st_shndx"] == "SHN_UNDEF" and NVIDIA_CALL.match(symbol.name):
            missing.append(symbol.name.removesuffix("_v2"))
        info = table["sh_offset"] + number * table["sh_entsize"] + 4  # st_info, whose upper half is the binding
        if image[info] >> 4 == STB_GNU_UNIQUE:
            image[info] = STB_GLOBAL << 4 | image[info] & 15
    if missing:
        raise Refusal(", ".join(sorted(missing)))
    return image
