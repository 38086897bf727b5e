import hashlib
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from filelock import FileLock

from kernel_ladder import emulator

HERE = Path(__file__).parent


class Builds:
    """Each is made once for the whole run, even with several workers."""

    def __init__(self, folder):
        self.folder, self.cc = folder, shlex.split(os.environ.get("CC", "cc"))

    def runtime(self):
        return self._once("runtime.so", lambda to: emulator.compile_command(emulator.RUNTIME_SOURCE, to, self.cc))

    def module(self, ptx):
        def command(to):
            to.with_suffix(".c").write_text(emulator.translate(ptx))
            return emulator.compile_command(to.with_suffix(".c"), to, self.cc)

        return self._once(f"{hashlib.sha256(ptx.encode()).hexdigest()[:16]}.so", command)

    def kernels(self, name):
        ptx = self._once(f"{name}.ptx", lambda to: emulator.ptx_command(HERE / name, to, nvcc=self.nvcc()))
        return self.module(ptx.read_text())

    def program(self, source, flags=()):
        def command(to):
            to.with_suffix(".c").write_text(emulator.cudart_source())
            return emulator.program_command(source, to.with_suffix(".c"), to, flags, self.nvcc())

        return self._once(f"{source.name}.so", command)

    def nvcc(self):
        return shutil.which("nvcc") or pytest.skip("needs nvcc")

    def _once(self, name, command):
        with FileLock(self.folder / f"{name}.lock"):
            if not (self.folder / name).exists():
                subprocess.run(command(self.folder / name), check=True)
        return self.folder / name


@pytest.fixture(scope="session")
def builds(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "emulator"
    folder.mkdir(exist_ok=True)
    return Builds(folder)


@pytest.fixture
def device(builds):
    return emulator.Emulator(builds.runtime(), time_limit=20)


@pytest.fixture
def kernels(builds, device):
    """From a file beside this one to its kernels, by name."""
    return lambda name: {kernel.name: kernel for kernel in device.load(builds.kernels(name)).kernels.values()}


@pytest.fixture
def upload(device):
    def allocate(name, array):
        allocation = device.allocate(name, array.nbytes)
        device.copy(allocation.address, array, array.nbytes, host_waits=True)
        return allocation

    return allocate
