import numpy as np
import pytest
from support import assert_correct, assert_sanitizer_clean, make_problem, variants


def short_run(layers, batch_size, loss="cross_entropy", **more):
    parameters = {"dataset": "random", "samples": 300, "init": "kaiming", "learning_rate": 0.01, **more}
    return make_problem("mlp", layers=layers, batch_size=batch_size, loss=loss, **parameters).probes()[0]


def cut_to(problem, samples):
    problem.shape["samples"], problem.flops = samples, 0
    return problem


def random_networks(count):
    rng = np.random.default_rng(7)
    for index in range(count):
        layers = rng.integers(2, 90, size=2 + index % 3).tolist()
        batch = int(rng.integers(2, 100))
        yield cut_to(short_run(layers, batch, ("cross_entropy", "squared_error")[index % 2]), 3 * batch + 1)


# The tuned rungs take only these: one hidden layer, and one sample or a batch of up to 64.
def narrow_networks():
    return [cut_to(short_run([67, 45, 7], 1), 70), cut_to(short_run([131, 77, 10], 37), 120)]


@pytest.mark.parametrize("spec", variants("mlp"))
def test_trains_any_network_that_it_accepts(spec):
    count = 1 if spec.backend == "jax" else 6  # JAX compiles anew for each shape.
    assert_correct(spec, [*random_networks(count), *narrow_networks()])


@pytest.mark.sanitizer
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize("spec", variants("mlp", "cuda"))
def test_sanitizer_finds_nothing(spec, tool):
    problems = [cut_to(short_run([70, 33, 35, 5], 35), 40), cut_to(short_run([131, 77, 10], 37), 120)]
    assert_sanitizer_clean(spec, [cut_to(short_run([67, 45, 7], 1), 35)] if spec.name == "fused" else problems, tool)
