"""The Hopper rungs' plans, which need no GPU."""

import struct

import numpy as np
import pytest

from kernels.gemm.hopper.host import Host as Narrow
from kernels.gemm.hopper_fp32.host import Host as Splitting
from kernels.gemm.plan import TILE_K, divisor

# An H100's multiprocessors, in the groups that can hold a cluster.
GROUPS = (18, 18, 18, 18, 16, 16, 16, 12)


def resident(cluster):
    return sum(size // cluster for size in GROUPS)


def planner(kind, *sizes):
    host = kind.__new__(kind)
    host.sizes, host.resident = sizes, resident
    return host


@pytest.mark.parametrize("kind", [Narrow, Splitting])
def test_every_plan_is_one_that_the_kernel_can_run(kind):
    for sizes in np.exp(np.random.default_rng(3).uniform(0, 11, (25, 3))).astype(int).tolist():
        plans = list(planner(kind, *sizes).plans())
        assert plans
        for plan in plans:
            teams, parts = plan.down * plan.across, plan.splits * plan.slices
            assert plan.blocks // plan.cluster <= min(teams * plan.slices, resident(plan.cluster))
            assert (parts - 1) * TILE_K < plan.k, "a part of k is empty"
            assert parts == 1 or plan.blocks == teams * plan.slices * plan.cluster, "a block would take two parts"


@pytest.mark.parametrize("kind", [Narrow, Splitting])
def test_the_choice_follows_the_shape(kind):
    square, few_rows, long_k = (
        planner(kind, *sizes).choose() for sizes in ((5000,) * 3, (9, 7000, 3000), (90, 70, 10**5))
    )
    assert square.splits * square.slices == 1
    assert square.tile_m * square.tile_n >= 96 * 128
    assert (few_rows.tile_m, few_rows.transposed) == (16, False)
    assert long_k.blocks > 64


def test_the_larger_operand_is_the_one_split_in_the_kernel():
    assert planner(Splitting, 50000, 100, 700).choose().transposed
    assert not planner(Splitting, 100, 50000, 700).choose().transposed


@pytest.mark.parametrize("value", [1, 2, 3, 7, 132, 2**16 + 1, 2**30 - 1, 2**30 + 1])
def test_a_divisor_is_exact(value):
    _, factor, shift = struct.unpack("3I", divisor(value))
    last_multiple = (2**31 - 1) // value * value
    for dividend in (0, value - 1, value, last_multiple - 1, last_multiple, 2**31 - 1):
        assert dividend * factor >> shift == dividend // value
