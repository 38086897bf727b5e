import numpy as np
import pytest
from support import assert_correct, assert_sanitizer_clean, make_problem, variants


def problem(batch, m, n, k):
    return make_problem("gemm", "ragged", batch=batch, m=m, n=n, k=k)


def random_problems(count, largest):
    rng = np.random.default_rng(7)
    return [problem(int(rng.integers(1, 4)), *rng.integers(1, largest, 3).tolist()) for _ in range(count)]


@pytest.mark.parametrize("spec", variants("gemm"))
def test_right_on_edges_and_random_shapes(spec):
    edges = [(1, 1, 1, 1), (1, 1, 1, 3001), (2, 5, 1, 70), (1, 128, 256, 64), (1, 257, 264, 330), (3, 50, 72, 17)]
    assert_correct(spec, [problem(*sizes) for sizes in edges] + random_problems(4, 200))


@pytest.mark.parametrize("spec", variants("gemm", "cuda"))
def test_right_with_more_tiles_than_multiprocessors(spec):
    # A persistent block then takes several tiles, and the last band of them is short. The third is split along k.
    assert_correct(spec, [problem(3, 1571, 2056, 200), problem(1, 40001, 99, 450), problem(2, 3, 7, 50001)])


@pytest.mark.sanitizer
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize("spec", variants("gemm", "cuda"))
def test_sanitizer_clean(spec, tool):
    # racecheck is slow, so it gets one tile, just deep enough to use a buffer in shared memory twice.
    defines = {"TILE_N": 256, "TILE_K": 32, "STAGES": 1, **spec.defines}
    one_tile = problem(1, 5, defines["TILE_N"] - 8, defines["STAGES"] * defines["TILE_K"] + 1)
    assert_sanitizer_clean(spec, [one_tile] if tool == "racecheck" else [one_tile, problem(2, 67, 35, 21)], tool)
