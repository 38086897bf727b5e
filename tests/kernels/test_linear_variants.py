from dataclasses import replace

import numpy as np
import pytest
from kernel_ladder.shipped.linear.hopper.plan import MOST_ROWS, choose
from kernel_ladder.shipped.linear.workload import Linear
from ml_dtypes import bfloat16
from support import CACHE_DIR, QUICK, REPOSITORY, assert_correct, assert_sanitizer_clean, make_oracle, variants

import kernel_ladder as kl

OURS = [variant for variant in variants("linear") if not variant.values[0].peer]
H100_CLUSTERS = dict(enumerate((132, 66, 39, 30, 22, 17, 15, 15), 1))
# Between them, on an H100, these take `hopper` through every kind of block and every way to add up parts of k.
HOPPER_SHAPES = [
    (20, 100, 8320),
    (75, 501, 1152),
    (250, 3000, 1152),
    (135, 1001, 2944),
    (31, 4300, 2944),
    (250, 14000, 640),
    (45, 9000, 1664),
    (190, 19000, 640),
    (20, 9001, 2944),
    (90, 9000, 2944),
]


def oracle(m, n, k):
    return make_oracle("linear", "ragged", m=m, n=n, k=k)


@pytest.mark.parametrize("spec", variants("linear"))
def test_right_on_edges(spec):
    shapes = [(1, 8, 128), (8, 17, 1152), (17, 128, 256), (70, 200, 1408)]
    only_eights = spec.name == "torch_int4"
    assert_correct(
        spec, [oracle(*shape) for shape in shapes], declines=lambda oracle: only_eights and oracle.shape["n"] % 8
    )


@pytest.mark.gpu
@pytest.mark.parametrize("shape", HOPPER_SHAPES, ids=str)
def test_hopper_is_right_with_every_kind_of_plan(shape):
    (spec,) = (variant.values[0] for variant in OURS if variant.id == "linear-hopper")
    assert_correct(spec, [oracle(*shape)])


def test_those_shapes_have_every_kind_of_plan():
    plans = [choose(*shape, H100_CLUSTERS) for shape in HOPPER_SHAPES]
    assert {(plan.panels, plan.tile_m) for plan in plans} >= set(MOST_ROWS.items())
    for is_low in (True, False):
        kinds = {(plan.splits > 1, plan.slices > 1) for plan in plans if (plan.tile_m <= 32) == is_low}
        assert kinds >= {(True, True), (True, False), (False, True)}


def test_every_shape_has_a_plan_that_the_kernel_can_run():
    for m, n, groups in np.exp2(np.random.default_rng(5).uniform((3.2, 0, 0), (19, 19, 11), (60, 3))).astype(int):
        plan = choose(int(m), int(n), 128 * int(groups), H100_CLUSTERS)
        assert plan.slices * plan.splits <= groups, "a part of k is empty"
        assert max(plan.grid[1:]) < 2**16


class Extremes(Linear):
    """Rows of one sign, of zeros and with one value; weights at both ends of their range; scales of either sign."""

    def inputs(self, rng):
        inputs = super().inputs(rng)
        x, weights, zeros = inputs["x"], inputs["weights"], inputs["zeros"]
        x[0], x[1], x[2, 1:] = np.abs(x[0]) + bfloat16(100), 0, 0
        x[3] *= bfloat16(2.0**-110)
        x[4] *= bfloat16(2.0**110)
        weights[0], zeros[0], weights[1], zeros[1], weights[2], zeros[2] = 0xFF, 0, 0, 15, 0x33, 3
        inputs["scales"][3:5] *= np.array([[-1], [0]], bfloat16)
        return inputs

    def check_shapes(self):
        return [replace(self, m=5), replace(self, m=2100, n=512, k=128)] if self.m == 12 else []


@pytest.mark.parametrize("spec", OURS)
def test_right_on_extreme_values(spec):
    kl.check(Extremes(m=12, n=24, k=512), spec.path, config=QUICK)


@pytest.mark.sanitizer
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize("spec", variants("linear", "cuda"))
def test_sanitizer_clean(spec, tool):
    # `hopper` splits k across a cluster in the last two, and in the last its stages are refilled and then reused.
    assert_sanitizer_clean(spec, [oracle(3, 41, 1152), oracle(9, 100, 4224), oracle(135, 1001, 2944)], tool)


@pytest.mark.gpu
@pytest.mark.parametrize("rung", ["tensor_core", "hopper"])
def test_works_as_an_operator_on_any_number_of_rows(rung):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    if torch.cuda.get_device_capability() != (9, 0) and rung == "hopper":
        pytest.skip("needs compute capability 9.0")
    linear = kl.operator(REPOSITORY / "kernels" / "linear", rung, config={"cache_dir": CACHE_DIR})
    weights = torch.randint(256, (200, 320), dtype=torch.uint8, device="cuda")
    zeros = torch.randint(16, (200, 5), dtype=torch.uint8, device="cuda")
    scales = torch.full((200, 5), 2**-6, dtype=torch.bfloat16, device="cuda")
    nibbles = torch.stack([weights & 15, weights >> 4], dim=-1).view(200, 5, 128)
    matrix = ((nibbles.double() - zeros[..., None]) / 64).view(200, 640)
    for rows in (1, 40):
        x = torch.randint(-8, 9, (rows, 640), device="cuda").bfloat16()
        # Every sum is exact in float32, so only the output is rounded.
        assert torch.equal(linear(x, weights, scales, zeros), (x.double() @ matrix.T).bfloat16())
