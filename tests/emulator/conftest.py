import os
from dataclasses import replace
from pathlib import Path

import pytest

from kernel_ladder import emulator
from kernel_ladder.backends.build import build
from kernel_ladder.backends.cuda import EMULATED_CAPABILITY
from kernel_ladder.backends.cuda.emulated import compile_for_emulator, host_library
from kernel_ladder.backends.cuda.nvcc import NVCC_FLAGS, Target, nvcc, nvcc_version
from kernel_ladder.config import load_config
from kernel_ladder.variant.finding import read_variant

HERE = Path(__file__).parent


class Builds:
    """Each is made once for the whole run, even with several workers."""

    def __init__(self, folder):
        self.config = load_config({"cache_dir": str(folder)})

    def runtime(self):
        return host_library(self.config)

    def module(self, ptx):
        return host_library(self.config, ptx)

    def kernels(self, name):
        """With no ptxas, which would reject the instructions of later cards before the emulator could."""
        flags = ["-ptx", *NVCC_FLAGS, "-arch=compute_80"]
        return self.module(build([HERE / name], self.nvcc(), flags, ".ptx", self.config).path.read_text())

    def nvcc(self):
        return nvcc() if nvcc_version() else pytest.skip("needs nvcc")

    def program(self, source, flags=()):
        self.nvcc()
        spec = replace(read_variant(source, "gemm"), flags=list(flags))
        return compile_for_emulator(spec, Target(*EMULATED_CAPABILITY), self.config).path


@pytest.fixture(scope="session")
def builds(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    return Builds((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "emulator")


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
