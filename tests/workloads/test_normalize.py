import numpy as np
import pytest
from support import make_oracle

from kernel_ladder.errors import InputError, WrongResult

COUNT = 70_001  # more than one piece of the check


@pytest.fixture(scope="module", params=["uint8", "float32"])
def oracle(request):
    return make_oracle("normalize", request.param, count=COUNT)


def in_precision(oracle, dtype=np.float32, number=0):
    return (oracle.inputs(number)["pixels"].astype(dtype) * dtype(2 / 255) - 1).clip(-1, 1)


def test_default_is_every_training_pixel():
    oracle = make_oracle("normalize", "uint8")
    assert oracle.shape == {"count": 47_040_000, "dtype": "uint8"}
    assert oracle.least_bytes("fp32") == 5 * 47_040_000


def test_black_and_white_are_the_ends_of_the_range(oracle):
    pixels, answer = oracle.inputs(0)["pixels"], oracle.expected(0)["output"]
    assert pixels.dtype == oracle.shape["dtype"]
    assert [set(answer[pixels == grey].round(12)) for grey in (0, 51, 255)] == [{-1}, {-0.6}, {1}]


def test_accepts_each_way_to_write_it_in_fp32(oracle):
    pixels = oracle.inputs(0)["pixels"].astype(np.float32)
    for output in (in_precision(oracle), (pixels / 255 - 0.5) * 2, pixels / 127.5 - 1, (pixels - 127.5) / 127.5):
        assert oracle.check(0, {"output": output}, "fp32") < 2e-7


def test_rejects_zeros_and_one_wrong_last_element(oracle):
    output = in_precision(oracle)
    with pytest.raises(WrongResult, match="all zeros"):
        oracle.check(0, {"output": np.zeros_like(output)}, "fp32")
    for error in (1e-6, np.nan):
        output[-1] += error
        with pytest.raises(WrongResult, match=rf"output\[{COUNT - 1}\].*last element only"):
            oracle.check(0, {"output": output}, "fp32")


def test_fp16_arithmetic_passes_only_as_fp16(oracle):
    outputs = {"output": in_precision(oracle, np.float16)}
    assert oracle.check(0, outputs, "fp16") > 1e-4
    with pytest.raises(WrongResult, match="lower precision"):
        oracle.check(0, outputs, "fp32")


def test_rejects_a_tf32_scale(oracle):
    scale = (np.float32(2 / 255).view(np.uint32) & 0xFFFFE000).view(np.float32)
    with pytest.raises(WrongResult, match="lower precision"):
        oracle.check(0, {"output": oracle.inputs(0)["pixels"] * scale - 1}, "fp32")


def test_input_sets_differ_even_on_blank_pixels():
    oracle = make_oracle("normalize", "uint8", count=1)
    assert len({oracle.expected(number)["output"].item() for number in range(4)}) == 4


def test_a_check_shape_catches_a_missing_clamp():
    part = make_oracle("normalize", "float32", count=1).check_shapes()[-1]
    assert part.check(0, {"output": in_precision(part)}, "fp32") > 0
    with pytest.raises(WrongResult):
        part.check(0, {"output": part.inputs(0)["pixels"] * (2 / 255) - 1}, "fp32")


@pytest.mark.parametrize(
    ("changes", "cause"), [({"count": 0}, "count"), ({"count": 47_040_001}, "47,040,000"), ({"dtype": "int8"}, "uint8")]
)
def test_refuses_bad_parameters(changes, cause):
    with pytest.raises(InputError, match=cause):
        make_oracle("normalize", "uint8", **changes)
