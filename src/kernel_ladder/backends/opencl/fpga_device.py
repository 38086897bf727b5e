"""An FPGA board or Intel's emulator of one, as an OpenCL device."""

from hashlib import sha256
from pathlib import Path
from typing import Any

import pyopencl as cl

from kernel_ladder.backends.opencl.choice import all_devices, is_fpga, kind_of
from kernel_ladder.backends.opencl.device import OpenclDevice
from kernel_ladder.backends.opencl.signatures import program_signatures
from kernel_ladder.errors import InputError, Unsupported
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec


class FpgaDevice(OpenclDevice):
    def __init__(self, spec: VariantSpec, config: Config, binary: Path | None) -> None:
        self._path = binary
        try:
            self._binary = binary.read_bytes() if binary else None
        except OSError as error:
            raise InputError(f"fpga_binary: {binary}: {error.strerror}") from None
        hardware = _choose(config["fpga_board"], has_binary=binary is not None)
        super().__init__(spec, config, hardware.name.strip(), hardware)

    def build(self) -> None:
        if self._binary is None:
            super().build()
            return
        try:
            program = cl.Program(self.context, self.context.devices, [self._binary]).build()
        except cl.Error as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"fpga_binary: {self._path} is not a program for {self.name} ({cause})") from None
        self._programs = {str(self.spec.defines): (program, program_signatures(program, None))}

    def facts(self) -> dict[str, Any]:
        if self._binary is None:
            return super().facts()
        return {**super().facts(), "compiler": None, "flags": "", "binary_sha256": sha256(self._binary).hexdigest()}


def _choose(board: str | None, has_binary: bool) -> Any:
    """A board can only run a binary. The emulator runs source, and binaries that were made for it."""
    devices = [device for device in all_devices() if is_fpga(device)]
    boards = [device for device in devices if kind_of(device) == "fpga" and (board or "") in device.name]
    emulators = [device for device in devices if kind_of(device) == "emulator"]
    usable = boards + emulators if has_binary else emulators
    if usable:
        return usable[0]
    if boards:
        raise Unsupported("a board runs only a bitstream; build the target fpga_bitstream, and set fpga_binary to it")
    raise Unsupported(
        "no FPGA or Intel FPGA emulator was found; in the project's folder, run: pip install '.[fpga]' (284 MB)"
    )
