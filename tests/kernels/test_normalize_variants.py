import numpy as np
import pytest
from support import assert_correct, assert_sanitizer_clean, make_case, make_oracle, quick_config, variants

from kernel_ladder.workload.oracle import Oracle


def random_pixels(counts):
    case = make_case("normalize")
    parts = (case.ladder.module.Noise(None, dtype, count) for dtype in ("uint8", "float32") for count in counts)
    return [Oracle(case, quick_config(), part=part) for part in parts]


@pytest.mark.parametrize("spec", variants("normalize"))
def test_right_on_edges_and_random_counts(spec):
    counts = [1, 4, 8192, *np.random.default_rng(7).integers(1, 60_000, 3).tolist()]
    assert_correct(spec, [*random_pixels(counts), make_oracle("normalize", "uint8", count=70_001)])


@pytest.mark.sanitizer
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize("spec", variants("normalize", "cuda"))
def test_sanitizer_clean(spec, tool):
    assert_sanitizer_clean(spec, random_pixels([9003]), tool)
