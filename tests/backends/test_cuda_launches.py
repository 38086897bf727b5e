"""Launches by any name, with further defines, and with the attributes that PyCUDA lacks."""

import pytest
from one_file import write_workload
from support import quick_config, run_variant

from kernel_ladder.variant.finding import find_variant
from kernel_ladder.workload.cases import find_case

# Each launch adds a part of 2x, and is right only if it was made as asked.
KERNELS = """
#include <cooperative_groups.h>
namespace my {
struct alignas(64) Share { float of_x; };
template <class T, int PARTS>
__global__ void start(const T* x, T* out, long count) {
    for (int i = threadIdx.x; i < count; i += blockDim.x) out[i] = x[i] * FIRST / PARTS;
}
__global__ void add(char unused, const __grid_constant__ Share share, const float* x, float* out, int blocks,
                    int count) {
    extern __shared__ float room[];
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    if (blocks && cooperative_groups::this_cluster().num_blocks() != blocks) return;
#endif
    if (!blocks) cooperative_groups::this_grid().sync();
    room[15000] = share.of_x;
    for (int i = threadIdx.x; i < count && !blockIdx.x; i += blockDim.x) out[i] += x[i] * room[15000];
}
}
"""
HOST = """
import struct
from kernel_ladder.variant import Variant

class Host(Variant):
    def setup(self):
        x, out, add = self.input("x"), self.output(), self.device.kernel("add")
        self.start = self.device.kernel("my::start<float, 4>", defines={"FIRST": 2}).bind(1, 64, x, out)
        arguments = 1, struct.pack("f60x", 0.5), x, out
        hopper = {"cluster": 4, "dependent": True} if self.device.capability >= (9, 0) else {}
        assert not hopper or add.resident_clusters(64, 4, shared=62000) > 1
        self.adds = [
            add.bind(4, 64, *arguments, 1, shared=62000),
            add.bind(4, 64, *arguments, 4, shared=62000, **hopper),
            add.bind(4, 64, *arguments, 0, shared=62000, cooperative=True),
        ]

    def compute(self):
        self.start(self.shape.count)
        for add in self.adds:
            add(self.shape.count)
"""


@pytest.mark.gpu
@pytest.mark.parametrize("build_capability", [None, "7.5"], ids=["cubin", "ptx"])
def test_every_kind_of_launch_reaches_its_kernel(tmp_path, build_capability):
    config, workload, folder = quick_config(build_capability=build_capability), write_workload(tmp_path), tmp_path / "a"
    folder.mkdir()
    (folder / "kernel.cu").write_text(KERNELS)
    (folder / "host.py").write_text(HOST.replace(">= (9, 0)", "< (0, 0)") if build_capability else HOST)
    (folder / "variant.toml").write_text('backend = "cuda"\ndefines.FIRST = 100')
    spec = find_variant(config, workload, folder)
    record = run_variant(spec, [find_case(config, workload)], config, timed=False)
    assert record.status == "ok", record.worst.reason
