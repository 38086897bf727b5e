"""The Hopper rungs' plans, which need no GPU."""

import struct

import numpy as np
import pytest
from kernel_ladder.shipped.gemm.hopper.host import Host as Narrow
from kernel_ladder.shipped.gemm.hopper_fp32.host import Host as Splitting
from kernel_ladder.shipped.gemm.placement import first_tiles, gpc_sizes
from kernel_ladder.shipped.gemm.plan import TILE_K, divisor

# An H100's SMs, in the groups that can hold a cluster.
GROUPS = (18, 18, 16, 16, 16, 16, 16, 8, 2, 2, 2, 2)


def resident(cluster, groups=GROUPS):
    return sum(size // cluster for size in groups)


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
            tiles, splits = plan.down * plan.across, plan.cluster_splits * plan.grid_splits
            assert plan.blocks // plan.cluster <= min(tiles * plan.grid_splits, resident(plan.cluster))
            assert (splits - 1) * TILE_K < plan.k, "a split of k is empty"
            assert splits == 1 or plan.blocks == tiles * plan.grid_splits * plan.cluster, (
                "a block would take two splits"
            )
            row, column = plan.last_corner
            assert plan.m <= row + plan.tile_m < plan.m + 16 and row <= (plan.down * plan.cluster_m - 1) * plan.tile_m
            assert plan.n <= column + plan.tile_n < plan.n + 64 and column % 16 == 0


@pytest.mark.parametrize("kind", [Narrow, Splitting])
def test_the_choice_follows_the_shape(kind):
    square, few_rows, long_k = (
        planner(kind, *sizes).choose() for sizes in ((5000,) * 3, (9, 7000, 3000), (90, 70, 10**5))
    )
    assert square.cluster_splits * square.grid_splits == 1
    assert square.tile_m * square.tile_n >= 96 * 128
    assert (few_rows.tile_m, few_rows.transposed) == (16, False)
    assert long_k.blocks > 64


def test_a_long_k_is_not_left_to_a_few_large_clusters():
    """Four clusters of 16 blocks read through half of the GPCs, and take 1.4 times as long as the best plan."""
    plan = planner(Narrow, 128, 128, 65536).choose()
    assert plan.blocks // plan.cluster >= 8


def test_the_larger_operand_is_the_one_split_in_the_kernel():
    assert planner(Splitting, 50000, 100, 700).choose().transposed
    assert not planner(Splitting, 100, 50000, 700).choose().transposed


@pytest.mark.parametrize("groups", [GROUPS, (18,) * 8, (18, 16, 16, 16, 16, 16, 10, 6), (14, 2)])
def test_the_gpcs_follow_from_the_clusters_that_fit(groups):
    assert gpc_sizes(lambda cluster: resident(cluster, groups)) == list(groups)


def test_the_cluster_tiles_of_a_gpc_are_consecutive():
    # The GPC of each of 64 clusters of two, as read from %smid on an H100.
    seen = np.array(list("lijk" + 4 * "abcdefgh" + 4 * "bcdefgh"))
    tiles = first_tiles(len(seen), 2, list(GROUPS))
    assert all(np.ptp(tiles[seen == gpc]) == (seen == gpc).sum() - 1 for gpc in seen)


@pytest.mark.parametrize(("count", "cluster"), [(1, 1), (132, 1), (39, 3), (7, 16), (40, 4)])
def test_every_cluster_tile_has_one_cluster_even_if_the_gpcs_were_misjudged(count, cluster):
    for groups in (GROUPS, (2,)):
        assert sorted(first_tiles(count, cluster, list(groups))) == list(range(count))


@pytest.mark.parametrize("value", [1, 2, 3, 7, 132, 2**16 + 1, 2**30 - 1, 2**30 + 1])
def test_a_divisor_is_exact(value):
    _, factor, shift = struct.unpack("3I", divisor(value))
    last_multiple = (2**31 - 1) // value * value
    for dividend in (0, value - 1, value, last_multiple - 1, last_multiple, 2**31 - 1):
        assert dividend * factor >> shift == dividend // value
