import numpy as np
import pytest
from support import make_problem

from kernel_ladder.errors import InputError, WrongResult

COUNT = 70_001  # more than one piece of the check


@pytest.fixture(scope="module", params=["uint8", "float32"])
def problem(request):
    return make_problem("normalize", request.param, count=COUNT)


def in_precision(problem, dtype=np.float32, draw=0):
    return (problem.inputs(draw)["pixels"].astype(dtype) * dtype(2 / 255) - 1).clip(-1, 1)


def test_default_is_every_training_pixel():
    problem = make_problem("normalize", "uint8")
    assert problem.shape == {"count": 47_040_000, "dtype": "uint8"}
    assert problem.least_bytes("fp32") == 5 * 47_040_000


def test_black_and_white_are_the_ends_of_the_range(problem):
    pixels, answer = problem.inputs(0)["pixels"], problem.reference(0)["output"]
    assert pixels.dtype == problem.shape["dtype"]
    assert [set(answer[pixels == grey].round(12)) for grey in (0, 51, 255)] == [{-1}, {-0.6}, {1}]


def test_accepts_each_way_to_write_it_in_fp32(problem):
    pixels = problem.inputs(0)["pixels"].astype(np.float32)
    for output in (in_precision(problem), (pixels / 255 - 0.5) * 2, pixels / 127.5 - 1, (pixels - 127.5) / 127.5):
        assert problem.check(0, {"output": output}, "fp32") < 2e-7


def test_rejects_zeros_and_one_wrong_last_element(problem):
    output = in_precision(problem)
    with pytest.raises(WrongResult, match="all zeros"):
        problem.check(0, {"output": np.zeros_like(output)}, "fp32")
    for error in (1e-6, np.nan):
        output[-1] += error
        with pytest.raises(WrongResult, match=rf"output\[{COUNT - 1}\].*last element only"):
            problem.check(0, {"output": output}, "fp32")


def test_fp16_arithmetic_passes_only_as_fp16(problem):
    outputs = {"output": in_precision(problem, np.float16)}
    assert problem.check(0, outputs, "fp16") > 1e-4
    with pytest.raises(WrongResult, match="lower precision"):
        problem.check(0, outputs, "fp32")


def test_rejects_a_tf32_scale(problem):
    scale = (np.float32(2 / 255).view(np.uint32) & 0xFFFFE000).view(np.float32)
    with pytest.raises(WrongResult, match="lower precision"):
        problem.check(0, {"output": problem.inputs(0)["pixels"] * scale - 1}, "fp32")


def test_draws_differ_even_on_blank_pixels():
    problem = make_problem("normalize", "uint8", count=1)
    assert len({problem.reference(draw)["output"].item() for draw in range(4)}) == 4


def test_a_probe_catches_a_missing_clamp():
    probe = make_problem("normalize", "float32", count=1).probes()[-1]
    assert probe.check(0, {"output": in_precision(probe)}, "fp32") > 0
    with pytest.raises(WrongResult):
        probe.check(0, {"output": probe.inputs(0)["pixels"] * (2 / 255) - 1}, "fp32")


@pytest.mark.parametrize(
    ("changes", "cause"), [({"count": 0}, "count"), ({"count": 47_040_001}, "47,040,000"), ({"dtype": "int8"}, "uint8")]
)
def test_refuses_bad_parameters(changes, cause):
    with pytest.raises(InputError, match=cause):
        make_problem("normalize", "uint8", **changes)
