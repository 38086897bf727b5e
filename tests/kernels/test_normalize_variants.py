import numpy as np
import pytest
from kernel_ladder.workloads.normalize import DTYPES, Probe
from support import assert_correct, assert_sanitizer_clean, make_problem, quick_config, variants


def random_pixels(counts):
    return [Probe(Probe.Parameters(None, dtype, count), quick_config()) for dtype in DTYPES for count in counts]


@pytest.mark.parametrize("spec", variants("normalize"))
def test_right_on_edges_and_random_counts(spec):
    counts = [1, 4, 8192, *np.random.default_rng(7).integers(1, 60_000, 3).tolist()]
    assert_correct(spec, [*random_pixels(counts), make_problem("normalize", "uint8", count=70_001)])


@pytest.mark.sanitizer
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize("spec", variants("normalize", "cuda"))
def test_sanitizer_clean(spec, tool):
    assert_sanitizer_clean(spec, random_pixels([9003]), tool)
