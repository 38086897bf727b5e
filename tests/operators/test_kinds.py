"""Variants that work in place, take strides or complex numbers, or decline a shape."""

from dataclasses import dataclass

import pytest
from support import CACHE_DIR

import kernel_ladder as kl

torch = pytest.importorskip("torch", reason="PyTorch is not installed")


@dataclass(frozen=True)
class Accumulate(kl.Workload):
    rows: int = 20
    columns: int = 30

    strided = ("total", "x")

    def inputs(self, rng):
        real, imaginary = rng.random((2, 2, self.rows, self.columns), "float32")
        return dict(zip(("total", "x"), real + 1j * imaginary, strict=True))

    def reference(self, total, x):
        return {"total": total + x}


SOURCE = """
#include <stdint.h>
%s void add(float* total, const float* x, int rows, int columns, int64_t down, int64_t across) {
    for (int i = 0; i < 2 * rows * columns; ++i)
        total[i] += x[2 * (i / 2 / columns * down + i / 2 %% columns * across) + i %% 2];
}
int solve(float* total, const float* x, const int64_t* x_strides, int rows, int columns) {
    if (rows == 13) return 7;
    add%s(total, x, rows, columns, x_strides[0], x_strides[1]);
    return 0;
}"""


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="module")
def accumulate(device, tmp_path_factory):
    name, words = ("add.c", ("static", "")) if device == "cpu" else ("add.cu", ("__global__", "<<<1, 1>>>"))
    (source := tmp_path_factory.mktemp("kinds") / name).write_text(SOURCE % words)
    return kl.operator(Accumulate, source, config={"cache_dir": CACHE_DIR})


def random(device, *shape):
    return torch.randn(shape, dtype=torch.complex64).to(device)


def test_strides_and_conjugates_are_followed_and_no_input_changes(accumulate, device):
    total, wide = random(device, 6, 6), random(device, 6, 12)
    before, x = total.clone(), wide[:, :6].contiguous()
    for view in (x, x.T, wide[:, :6], wide[:, ::2], x[:1].expand(6, 6), x.conj(), total):
        assert torch.equal(accumulate(total, view), before + view) and torch.equal(total, before)


@pytest.mark.filterwarnings("ignore:Torchinductor does not support")
def test_a_compiled_model_keeps_an_input_that_the_variant_updates(accumulate, device):
    total, x = random(device, 4, 6), random(device, 6, 4)
    backend = "inductor" if device == "cpu" else "aot_eager"  # Inductor cannot copy complex numbers on a GPU.
    model = torch.compile(lambda total, x: (accumulate(total, x.T), accumulate(total, total)), backend=backend)
    first, second = model(total, x)
    assert torch.equal(first, total + x.T) and torch.equal(second, total + total)


def test_a_strided_input_cannot_be_updated(accumulate, device):
    with pytest.raises(ValueError, match="total is updated in place, so it must be contiguous"):
        accumulate(random(device, 5, 6).T, random(device, 6, 5))


def test_a_declined_shape_raises_on_every_call(accumulate, device):
    for _ in range(2):
        with pytest.raises(kl.Unsupported, match="solve returned 7"):
            accumulate(random(device, 13, 2), random(device, 13, 2))
