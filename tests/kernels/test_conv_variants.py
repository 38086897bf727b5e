import numpy as np
import pytest
from kernel_ladder.workloads.conv import Workload
from kernel_ladder.workloads.conv.generate import random_slices
from support import assert_correct, assert_sanitizer_clean, make_case, make_problem, quick_config, variants


def given(maps, filters, pool=2):
    parameters = Workload.Parameters(**make_case("conv", pool=pool).parameters)
    return Workload(parameters, quick_config(), {"input": maps.astype(np.int16), "filters": filters.astype(np.int16)})


def random_shapes(count):
    rng = np.random.default_rng(4)
    for number in range(count):
        channels, filter_count = rng.integers(1, 40), rng.integers(1, 20)
        size, pool = (3, 2) if number % 2 else (rng.choice([1, 5, 7]), rng.integers(1, 4))
        maps = random_slices(rng, (channels, *rng.integers(3, 40, 2)), rng.random())
        yield given(maps, random_slices(rng, (filter_count, channels, size, size), rng.random()), int(pool))


def deep_layer():
    """More channels and filters than any kernel takes in one round."""
    return make_problem("conv", "sparse", channels=450, filter_count=67, size=3)


def extremes():
    """Sums at the very ends of int32, whose byte-wise parts wrap around, and arrays with no entry at all."""
    maps = np.zeros((3, 4, 4))
    maps[:, 1, 1] = -32768, 32767, 1
    filters = np.zeros((4, 3, 3, 3))
    filters[:, :, 1, 1] = [-32768, 32767, 32767], [32767, -32768, -32768], [-32768, 0, 0], [0, 32767, 255]
    return [given(maps, filters), given(maps, 0 * filters), given(0 * maps, filters)]


@pytest.mark.parametrize("spec", variants("conv"))
def test_variant_is_exact(spec):
    if "compiled" in spec.name:
        problems = [make_problem("conv", channels=19, filter_count=21, size=29)]
    else:
        problems = [*make_problem("conv").probes(), *random_shapes(4), deep_layer(), *extremes()]
    assert_correct(spec, problems)


@pytest.mark.sanitizer
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize("spec", variants("conv", "cuda"))
def test_variant_is_sanitizer_clean(spec, tool):
    # racecheck is slow, so its layer has only the channels that make the kernel refill its shared memory.
    channels = {"sparse_packed": 120, "hopper": 290, "hopper_sparse": 400}.get(spec.name, 5)
    problems = [make_problem("conv", "sparse", channels=channels, filter_count=2, size=3)]
    if tool == "memcheck":
        problems.append(make_problem("conv").probes()[0])
    assert_sanitizer_clean(spec, problems, tool)
