"""Times the emulator's builds, and a tiled product with every check on. Exits 1 if either misses its target."""

import ctypes
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from kernel_ladder import emulator
from kernel_ladder.backends.cuda import EMULATED_CAPABILITY
from kernel_ladder.backends.cuda.emulated import compile_for_emulator, host_library
from kernel_ladder.backends.cuda.nvcc import Target
from kernel_ladder.config import load_config
from kernel_ladder.variant.finding import read_variant

PRODUCT_TARGET_S, FIRST_RUN_TARGET_S = 1, 8
SOURCE = """
__global__ void product(const float* a, const float* b, float* c, int n) {
    __shared__ float a_tile[16][16], b_tile[16][16];
    const int y = threadIdx.y, x = threadIdx.x, row = 16 * blockIdx.y + y, column = 16 * blockIdx.x + x;
    float sum = 0;
    for (int start = 0; start < n; start += 16) {
        a_tile[y][x] = a[row * n + start + x];
        b_tile[y][x] = b[(start + y) * n + column];
        __syncthreads();
        for (int i = 0; i < 16; ++i) sum += a_tile[y][i] * b_tile[i][x];
        __syncthreads();
    }
    c[row * n + column] = sum;
}
extern "C" void solve(const float* a, const float* b, float* c, int n) {
    product<<<dim3(n / 16, n / 16), dim3(16, 16)>>>(a, b, c, n);
}
"""


def cpu_seconds() -> float:
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


@contextmanager
def timed(name: str, times: list[float]) -> Iterator[None]:
    """Each step uses one core, so its CPU time is what it takes on an idle machine."""
    wall, cpu = time.perf_counter(), cpu_seconds()
    yield
    times.append(cpu_seconds() - cpu)
    print(f"{name:<32}{times[-1]:6.2f} s of CPU{time.perf_counter() - wall:8.2f} s on the clock")


def main(folder: Path) -> bool:
    times: list[float] = []
    config, source = load_config({"cache_dir": str(folder)}), folder / "product.cu"
    source.write_text(SOURCE)
    spec = read_variant(source, "gemm")
    with timed("build the runtime, once", times):
        gpu = emulator.Emulator(host_library(config))
    with timed("nvcc", times):
        built = compile_for_emulator(spec, Target(*EMULATED_CAPABILITY), config).path
    with timed("translate and compile", times):
        program = emulator.Program(gpu, built, lambda ptx: host_library(config, ptx))
    for size in (256, 64, 384):
        a, b = np.random.default_rng(0).integers(-8, 9, (2, size, size)).astype(np.float32)
        buffers = [gpu.allocate(name, a.nbytes) for name in "abc"]
        for buffer, array in zip(buffers, (a, b), strict=False):
            gpu.copy(buffer.address, array, array.nbytes, host_waits=True)
        with timed(f"product of {size}³", times):
            program.call(program.library.solve, *(ctypes.c_void_p(buffer.address) for buffer in buffers), size)
        if gpu.findings or not np.array_equal(buffers[2].bytes.view(np.float32), (a @ b).ravel()):
            sys.exit(f"the product is wrong, or accused: {gpu.findings}")
    return times[3] <= PRODUCT_TARGET_S and sum(times[:4]) <= FIRST_RUN_TARGET_S


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch)))
