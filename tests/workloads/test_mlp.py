import numpy as np
import pytest
from kernel_ladder.shipped.mlp.workload.kinks import MARGIN, Kinks
from kernel_ladder.shipped.mlp.workload.network import Network, starting_weights
from support import make_oracle, run_bench

from kernel_ladder.errors import InputError, WrongResult
from kernel_ladder.measure.emulation import by_work

IMAGE_CASES = ["sgd", "minibatch", "wide"]


def train(oracle, number=0, narrow=np.float32, keep=slice(None), shifts=True):
    """Plain float32 SGD, written apart from the reference, with each product's operands rounded to `narrow`."""
    inputs, shape = oracle.inputs(number), oracle.shape
    w0, b0, w1, b1 = (inputs[name].copy() for name in ("w0", "b0", "w1", "b1"))

    def product(a, b):
        return a.astype(narrow).astype(np.float32) @ b.astype(narrow).astype(np.float32)

    for first in range(0, shape["samples"], shape["batch_size"])[keep]:
        x, y = (inputs[name][first : first + shape["batch_size"]] for name in "xy")
        hidden = np.maximum(product(x, w0) + b0, 0)
        out = product(hidden, w1) + b1
        powers = np.exp(out - shifts * out.max(1, keepdims=True))
        top = powers / powers.sum(1, keepdims=True) - y if shape["loss"] == "cross_entropy" else (out - y) / 5
        below = product(top, w1.T) * (hidden > 0)
        step = np.float32(shape["learning_rate"] / len(x))
        w0, b0 = w0 - step * product(x.T, below), b0 - step * below.sum(0)
        w1, b1 = w1 - step * product(hidden.T, top), b1 - step * top.sum(0)
    return {"w0": w0, "b0": b0, "w1": w1, "b1": b1}


@pytest.fixture(scope="module", params=IMAGE_CASES)
def short(request):
    return make_oracle("mlp", request.param, samples=3000).check_shapes()[0]


@pytest.mark.parametrize("number", [0, 1])
def test_the_short_run_tells_fp32_from_fp16(short, number):
    narrowed = train(short, number, np.float16)
    assert 5 * short.check(number, train(short, number), "fp32") < short.check(number, narrowed, "fp16")
    with pytest.raises(WrongResult):
        short.check(number, narrowed, "fp32")


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_short_run_rejects_wrong_training(short, precision):
    right = train(short, 1)
    edge = right["w0"].copy()
    edge[-1, -1] += 0.05 * max(np.abs(right[name] - short.inputs(1)[name]).max() for name in ("w0", "b0"))
    wrong = {
        "zeros": {name: np.zeros_like(array) for name, array in right.items()},
        "untrained": {name: short.inputs(1)[name] for name in right},
        "one edge weight": {**right, "w0": edge},
        "NaN": {**right, "b1": np.full_like(right["b1"], np.nan)},
        "no last batch": train(short, 1, keep=slice(-1)),
    }
    for mistake, outputs in wrong.items():
        with pytest.raises(WrongResult):
            short.check(1, outputs, precision)
            pytest.fail(f"accepted: {mistake}")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("case", ["sgd", "minibatch"])
def test_the_short_runs_reject_a_softmax_that_overflows_and_fp16s_range(case):
    _, whole, wide, _ = make_oracle("mlp", case, samples=3000).check_shapes()
    whole.check(1, train(whole, 1), "fp32")
    with pytest.raises(WrongResult):
        whole.check(1, train(whole, 1, shifts=False), "fp32")
    wide.check(0, train(wide), "fp32")
    with pytest.raises(WrongResult):
        wide.check(0, train(wide, narrow=np.float16), "tf32")
    assert not wide.workload.applies_to("fp16")


def test_samples_are_nudged_clear_of_thousands_of_kinks():
    rng = np.random.default_rng(0)
    weights = starting_weights([300, 1500, 500, 10], "kaiming", rng)
    candidates = np.maximum(rng.normal(size=(20, 300)), 0).astype(np.float32)

    def distances(x):
        found = []
        for matrix in weights["w0"], weights["w1"]:
            found.append((abs(x @ matrix) / np.sqrt(x**2 @ matrix**2)).min(1))
            x = np.maximum(x @ matrix, 0)
        return np.minimum(*found)

    chosen, nudged = Kinks(weights).clearest(candidates, 10)
    assert distances(candidates[chosen]).min() < MARGIN / 3 < MARGIN / 2 < distances(nudged).min()
    assert np.array_equal(nudged == 0, candidates[chosen] == 0)
    assert abs(nudged - candidates[chosen]).max() < 0.05


def test_the_whole_run_accepts_rounding_and_rejects_skipped_batches():
    oracle = make_oracle("mlp", "minibatch", samples=6400, epochs=1)
    for number in (0, 1):
        oracle.check(number, train(oracle, number, np.float16), "fp16")
    with pytest.raises(WrongResult, match="after epoch 1"):
        oracle.check(0, train(oracle, keep=slice(70)), "fp32")
    with pytest.raises(WrongResult, match="after epoch 1"):
        oracle.check(1, train(oracle, 0), "fp32")


@pytest.mark.parametrize("loss", ["cross_entropy", "squared_error"])
@pytest.mark.parametrize("rows", [1, 4])
def test_a_reference_step_follows_the_gradient_of_the_loss(loss, rows):
    rng = np.random.default_rng(0)
    start = starting_weights([5, 6, 4, 3], "kaiming", rng)
    x, y = rng.normal(size=(rows, 5)) * [1, 0, 1, 1, 1], np.eye(3)[rng.integers(3, size=rows)]
    stepped = Network(start, loss)
    stepped.step(x, y, 1.0)
    for name, array in start.items():
        for index in np.ndindex(array.shape):
            nudged = Network(start, loss)
            nudged.weights[name][index] += 1e-7
            slope = (nudged.score(x, y)["loss"] - Network(start, loss).score(x, y)["loss"]) / 1e-7
            assert array[index] - stepped.weights[name][index] == pytest.approx(slope, abs=1e-5)


def test_minibatch_reaches_the_known_accuracy():
    assert make_oracle("mlp", "minibatch").expected(0)["accuracy after 3"] == pytest.approx(0.949, abs=0.003)


@pytest.mark.opt_in
def test_sgd_reaches_the_known_accuracy():
    assert 0.968 <= make_oracle("mlp", "sgd").expected(0)["accuracy after 3"] <= 0.972


def test_celsius_learns_the_conversion(tmp_path):
    done = run_bench("mlp", "cpu", "--case", "celsius", "--save", tmp_path / "weights.npz")
    assert done.returncode == 0, done.stdout + done.stderr
    with np.load(tmp_path / "weights.npz") as saved:
        assert 4 * saved["w0"].item() + saved["b0"].item() == pytest.approx(39.2, abs=1e-3)
        assert saved["w0"].item() == pytest.approx(1.8, abs=1e-3)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"batch_size": 0}, "batch_size must be above 0"),
        ({"learning_rate": "nan"}, "learning_rate"),
        ({"layers": "100,20,10"}, "784 inputs and 10 outputs"),
        ({"layers": "784"}, "at least"),
        ({"layers": "784,1000000000,10"}, "the limit is"),
        ({"samples": 60001}, "the data has 60000"),
        ({"dataset": "random"}, "needs samples"),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises(InputError, match=message):
        make_oracle("mlp", "minibatch", **parameters)


def test_a_recipe_that_diverges_is_bad_input_and_no_fault_of_the_variant():
    done = run_bench("mlp", "cpu", "--case", "celsius", "--set", "learning_rate=1")
    assert done.returncode == 2
    assert "lower learning_rate" in done.stderr


def test_the_sanitizers_get_only_runs_of_a_few_steps():
    assert sorted(part.shape["samples"] for part in by_work(make_oracle("mlp", "sgd").check_shapes())) == [2, 3, 3]


@pytest.mark.parametrize("changes", [{}, {"layers": [784, 2048, 10]}, {"layers": [784, 256, 10], "batch_size": 128}])
def test_the_sanitizers_get_a_large_network_in_smaller_batches_with_a_short_last_one(changes):
    oracle = make_oracle("mlp", "wide", samples=3000, **changes)
    (part,) = by_work(oracle.check_shapes())
    whole_batches, left = divmod(part.shape["samples"], part.shape["batch_size"])
    assert (part.shape["layers"], whole_batches, left > 0) == (oracle.shape["layers"], 2, True)
    assert not part.required
