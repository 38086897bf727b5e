import json
import shutil

import h5py
import numpy as np
import pytest
from kernel_ladder.shipped.cnn import workload as cnn
from kernel_ladder.shipped.cnn.workload.__main__ import main
from kernel_ladder.shipped.cnn.workload.hdf5 import MODEL_SHAPES, read_model, read_test_set
from kernel_ladder.shipped.cnn.workload.network import average_pool, forward, patches, random_weights, rectified_product
from kernel_ladder.shipped.cnn.workload.training import gradients, train
from support import course_file, make_oracle, quick_config, run_bench

from kernel_ladder.data import load_dataset
from kernel_ladder.errors import InputError, Unsupported, WrongResult


@pytest.fixture(scope="module")
def mnist():
    return load_dataset("mnist", quick_config())


@pytest.fixture(scope="module", params=["digits", "noise"])
def oracle(request):
    digits = make_oracle("cnn", "test10")
    return digits if request.param == "digits" else digits.check_shapes()[1]


def course_task(count):
    files = {"model": course_file("cnn/model.hdf5"), "input": course_file(f"cnn/test{count}.hdf5")}
    return make_oracle("cnn", "full", **{key: str(path) for key, path in files.items()})


def infer(inputs, narrow=lambda array: array, pool=average_pool):
    """The network in float32, with every operand of a product passed through `narrow`."""
    rows = []
    for images in np.array_split(inputs["images"], max(1, len(inputs["images"]) // 8)):
        maps = images[..., None]
        for name in ("conv1", "conv2"):
            maps = pool(rectified_product(patches(narrow(maps)), narrow(inputs[name])))
        hidden = rectified_product(narrow(maps.reshape(len(maps), -1)), narrow(inputs["fc1"]))
        rows.append(narrow(hidden) @ narrow(inputs["fc2"]))
    return {"output": np.concatenate(rows)}


def as_fp16(array):
    return array.astype(np.float16).astype(np.float32)


def as_tf32(array):
    return ((array.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def max_pool(maps):
    count, side, _, channels = maps.shape
    return maps.reshape(count, side // 2, 2, side // 2, 2, channels).max(axis=(2, 4))


def write_dataset(folder, mnist, count, side=28):
    """Gives the config that names it, as JSON."""
    images = mnist.test_x[:count].reshape(-1, 28, 28)[:, :side, :side]
    labels, path = mnist.test_y[:count], folder / "digits.npz"
    np.savez(path, x_train=images, y_train=labels, x_test=images, y_test=labels)
    return json.dumps({**quick_config(dataset=str(path))})


@pytest.mark.parametrize(("count", "correct"), [(2, 2), (10, 10), (100, 95)])
def test_the_course_model_on_the_course_files(count, correct):
    oracle = course_task(count)
    assert oracle.score(oracle.expected(0)) == {"accuracy": correct / count, "correct": correct, "count": count}


def test_the_course_logits():
    logits = course_task(100).expected(0)["output"]
    first = [-2.10072, -6.08258, -2.02925, 0.68954, -7.19447, -1.29301, -5.60479, 3.14871, -0.15345, 0.86714]
    np.testing.assert_allclose(logits[0], first, atol=1e-5)
    assert logits.sum() == pytest.approx(-1955.3848, abs=1e-4)


def test_max_pooling_scores_well_but_fails_the_check():
    oracle = course_task(100)
    outputs = infer(oracle.inputs(0), pool=max_pool)
    assert oracle.score(outputs)["correct"] == 86
    with pytest.raises(WrongResult):
        oracle.check(0, outputs, "fp16")


def test_the_course_model_on_all_of_mnist():
    oracle = make_oracle("cnn", "full", model=str(course_file("cnn/model.hdf5")))
    assert oracle.score(oracle.expected(0))["correct"] == 8722


@pytest.mark.opt_in
def test_the_course_model_on_all_of_mnist_in_fp16():
    oracle = make_oracle("cnn", "full", model=str(course_file("cnn/model.hdf5")))
    halves = infer(oracle.inputs(0), as_fp16)
    assert oracle.score(halves)["correct"] in (8722, 8723)  # one image is a near tie
    oracle.check(0, halves, "fp16")


def test_the_shipped_model_on_all_of_mnist():
    oracle = make_oracle("cnn", "full")
    score = oracle.score(oracle.expected(0))
    assert score["count"] == 10_000 and score["accuracy"] >= 0.985


def test_bench_runs_a_users_files_as_they_are(tmp_path):
    for name in ("model.hdf5", "test100.hdf5"):
        shutil.copy(course_file(f"cnn/{name}"), tmp_path)
    done = run_bench("cnn", "cpu", "--set", "model=model.hdf5", "--set", "input=test100.hdf5", cwd=tmp_path)
    assert done.returncode == 0 and "95/100" in done.stdout, done.stdout + done.stderr


def test_honest_arithmetic_passes_on_every_input_set(oracle):
    for number in range(4):
        assert oracle.check(number, infer(oracle.inputs(number)), "fp32") < cnn.TOLERANCES["fp32"] / 4
    assert oracle.check(0, infer(oracle.inputs(0), as_fp16), "fp16") < cnn.TOLERANCES["fp16"] / 2


@pytest.mark.parametrize("narrow", [as_fp16, as_tf32])
def test_lower_precision_cannot_claim_fp32(oracle, narrow):
    with pytest.raises(WrongResult, match="lower precision"):
        oracle.check(0, infer(oracle.inputs(0), narrow), "fp32")


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_zeros_one_wrong_logit_and_an_old_answer_fail(oracle, precision):
    right = oracle.expected(0)["output"]
    edge = right.copy()
    edge[-1, -1] += 0.02 * np.abs(right[-1]).max()
    for number, output in [(0, np.zeros_like(right)), (0, edge), (1, right), (2, right), (3, right)]:
        with pytest.raises(WrongResult):
            oracle.check(number, {"output": output}, precision)


@pytest.mark.parametrize(("precision", "rows"), [("fp32", -1), ("fp16", slice(None))])
def test_a_check_shape_sees_pixels_that_mnist_leaves_blank(precision, rows):
    part = make_oracle("cnn", "test10").check_shapes()[-1]
    inputs = part.inputs(0)
    images = inputs["images"].copy()
    images[:, rows, -1] = 0
    with pytest.raises(WrongResult):
        part.check(0, infer({**inputs, "images": images}), precision)


def test_a_single_image_has_another_answer_on_each_input_set():
    part = make_oracle("cnn", "test10").check_shapes()[0]
    assert len({part.expected(number)["output"].tobytes() for number in range(4)}) == 4


@pytest.mark.parametrize(
    ("parameters", "message"),
    [({"count": 0}, "at least 1"), ({"input": "a", "dataset": "b"}, "not both"), ({"model": "absent"}, "no such file")],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(InputError, match=message):
        make_oracle("cnn", **parameters)


def test_other_image_sizes_are_skipped_or_refused(tmp_path, mnist, capsys):
    config = write_dataset(tmp_path, mnist, 4, side=12)
    with pytest.raises(Unsupported, match=r"digits\.npz has 12 × 12"):
        make_oracle("cnn", dataset=json.loads(config)["dataset"])
    assert main([config, "model", "0", str(tmp_path / "model.hdf5")]) == 2
    assert "has 12 × 12" in capsys.readouterr().err


def test_written_test_sets_equal_the_courses(tmp_path, mnist):
    path = tmp_path / "test100.hdf5"
    assert main([write_dataset(tmp_path, mnist, 200), "test-set", "100", str(path)]) == 0
    with h5py.File(path) as ours, h5py.File(course_file("cnn/test100.hdf5")) as theirs:
        for name in "xy":
            np.testing.assert_array_equal(ours[name][:], theirs[name][:], strict=True)


def test_a_test_set_of_any_count(tmp_path, mnist):
    config, path = write_dataset(tmp_path, mnist, 3), tmp_path / "test.hdf5"
    assert main([config, "test-set", "0", str(path)]) == 2 and not path.exists()
    assert main([config, "test-set", "7", str(path)]) == 0
    assert read_test_set(path)[1].tolist() == [7, 2, 1, 7, 2, 1, 7]


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    weights = {name: array.astype(np.float64) for name, array in random_weights(MODEL_SHAPES, rng).items()}
    images, labels = rng.random((2, 28, 28)), np.array([3, 8])

    def loss(changed):
        logits = forward(images, {**weights, **changed}).logits
        return np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[[0, 1], labels])

    for name, gradient in gradients(images, labels, weights).items():
        step = 1e-8 * rng.standard_normal(gradient.shape)
        slope = (loss({name: weights[name] + step}) - loss({name: weights[name] - step})) / 2
        assert slope == pytest.approx(np.sum(gradient * step), rel=1e-3, abs=0)


def test_training_learns_and_follows_its_seed(tmp_path, mnist, capsys):
    path = tmp_path / "model.hdf5"
    assert main([write_dataset(tmp_path, mnist, 200), "model", "5", str(path)]) == 0
    assert int(capsys.readouterr().out.split()[1].split("/")[0]) > 120
    pixels, labels = mnist.test_x[:200], mnist.test_y[:200]
    np.testing.assert_equal(read_model(path), train(pixels, labels, 5))
    assert not np.array_equal(train(pixels[:8], labels[:8], 5)["fc2"], train(pixels[:8], labels[:8], 6)["fc2"])
