import numpy as np
import pytest
from kernel_ladder.workloads.cnn import Noise
from support import assert_correct, assert_sanitizer_clean, quick_config, variants


def noise(count):
    return Noise(Noise.Parameters(None, None, None, int(count)), quick_config(seed=int(count)))


@pytest.mark.parametrize("spec", variants("cnn"))
def test_random_counts(spec):
    counts = [1, 2, *np.random.default_rng(0).integers(3, 100, size=2)]
    assert_correct(spec, [noise(count) for count in counts])


@pytest.mark.parametrize("spec", variants("cnn", "cuda"))
def test_several_slices_and_waves_with_a_ragged_end(spec):
    assert_correct(spec, [noise(1283), noise(10_601)])


@pytest.mark.sanitizer
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize("spec", variants("cnn", "cuda"))
def test_sanitizer_clean(spec, tool):
    assert_sanitizer_clean(spec, [noise(5 if tool == "memcheck" else 1)], tool)  # racecheck takes seconds an image
