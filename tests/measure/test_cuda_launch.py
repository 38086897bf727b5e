import pytest
from support import assert_correct, make_oracle

from kernel_ladder.variant.finding import read_variant

KERNEL = """
struct alignas(64) Range { float scale, offset; };
extern "C" __global__ void normalize(short unused, const __grid_constant__ Range range, const unsigned char* pixels,
                                     float* out, double top, int count) {
    if (threadIdx.x < count) out[threadIdx.x] = fmin(top, double(pixels[threadIdx.x]) * range.scale + range.offset);
}
"""
HOST = """
import struct
from kernel_ladder.variant import Variant

class Host(Variant):
    def setup(self):
        range_ = struct.pack("ff56x", 2 / 255, -1)
        self.launch = self.device.kernel("normalize").bind(1, 256, 7, range_, self.input("pixels"), self.output())

    def compute(self):
        self.launch(1.0, self.shape.count)
"""


@pytest.mark.gpu
def test_aligned_structs_and_late_scalars_reach_the_kernel(tmp_path):
    (tmp_path / "kernel.cu").write_text(KERNEL)
    (tmp_path / "host.py").write_text(HOST)
    (tmp_path / "variant.toml").write_text('backend = "cuda"\nprecision = "fp32"')
    assert_correct(read_variant(tmp_path, "normalize"), [make_oracle("normalize", count=250)])
