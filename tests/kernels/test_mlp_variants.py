import numpy as np
import pytest
from support import assert_correct, assert_sanitizer_clean, make_oracle, quick_config, variants

LOSSES = "cross_entropy", "squared_error"
PERSISTENT = [spec for spec in variants("mlp", "cuda") if "persistent" in spec.id]


def short_runs(layers, batch_size, loss="cross_entropy"):
    """One that ends on a short batch, one that ends on a whole batch, one outside fp16's range, and a brief one."""
    parameters = {"dataset": "random", "samples": max(300, batch_size), "init": "glorot", "learning_rate": 0.01}
    return make_oracle("mlp", layers=layers, batch_size=batch_size, loss=loss, **parameters).check_shapes()


def small_networks(count):
    """None to two hidden layers, too many outputs for the fused rungs, and runs that end both ways."""
    rng = np.random.default_rng(7)
    for index in range(count):
        layers = [*rng.integers(2, 90, size=1 + index % 3).tolist(), int(rng.integers(17, 90))]
        yield short_runs(layers, int(rng.integers(20, 100)), LOSSES[index % 2])[index // 3]


def whole_family(count):
    """One to three hidden layers of up to 2,048, evenly in the logarithm, at batches that rise from 1 to 2,048."""
    rng = np.random.default_rng(11)
    for index, batch in enumerate(np.geomspace(1, 2048, count).round().astype(int).tolist()):
        ins, *hidden = np.exp2(rng.uniform(4, 11, size=2 + index % 3)).astype(int).tolist()
        yield short_runs([ins, *hidden, int(rng.integers(2, 21))], batch, LOSSES[index % 2])[index % 4 < 2]


def declines(spec, oracle):
    layers, batch = oracle.shape["layers"], oracle.shape["batch_size"]
    if spec.name.startswith("jax_"):
        return batch == 1
    return spec.name.startswith("fused") and (layers[-1] > 16 or batch > (1 if spec.name == "fused" else 64))


@pytest.mark.parametrize("spec", variants("mlp"))
def test_trains_small_networks(spec):
    count = 1 if spec.jit else 6  # These compile anew for each shape.
    oracles = [*small_networks(count), *short_runs([67, 45, 7], 1), *short_runs([131, 77, 10], 37)]
    oracles = [oracle for oracle in oracles if oracle.workload.applies_to(spec.precision)]
    assert_correct(spec, oracles, declines=lambda oracle: declines(spec, oracle))


@pytest.mark.parametrize("spec", PERSISTENT)
def test_trains_the_whole_family(spec):
    assert_correct(spec, [*whole_family(12), short_runs([50, 40, 30, 200, 33, 17, 90, 64, 128], 20)[1]])


@pytest.mark.parametrize("capability", ["7.5", "8.0", "8.6"])
@pytest.mark.parametrize("spec", PERSISTENT)
def test_trains_as_built_for_older_cards(spec, capability):
    assert_correct(spec, list(whole_family(3)), quick_config(build_capability=capability))


@pytest.mark.sanitizer
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize("spec", variants("mlp", "cuda"))
def test_sanitizer_finds_nothing(spec, tool):
    shapes = ([70, 33, 35, 17], 35), ([131, 77, 10], 37), ([40, 200, 10], 100), ([67, 45, 7], 1)
    oracles = [short_runs(*shape)[1] for shape in shapes[: 4 if spec.jit or spec.name == "fused" else 2]]
    assert_sanitizer_clean(spec, [oracle for oracle in oracles if not declines(spec, oracle)], tool)
