import hashlib

import numpy as np
import pytest
from kernel_ladder.shipped.conv.workload.generate import entry_count, random_slices
from kernel_ladder.shipped.conv.workload.reference import layer, refuse_overflow
from scipy.signal import correlate
from support import course_file, make_oracle, run_bench

from kernel_ladder.errors import InputError, WrongResult
from kernel_ladder.formats.conv_files import write_coo, write_dense

SMALL = {"channels": 6, "filter_count": 5, "size": 9}
COURSE_SHA256 = "cbf89c3b283782781a68c8dba4db2e5db94e2b4600f6d34af88e5a79edead6ae"


def course_files(kind):
    return {
        name: str(course_file(f"conv/2017/{stem}{kind}.txt.gz"))
        for name, stem in (("input", "neuron"), ("filters", "filter"))
    }


@pytest.mark.parametrize("kind", ["", "_COO"])
def test_the_2017_course_answer(kind):
    output = make_oracle("conv", pool=3, **course_files(kind)).expected(0)["output"]
    assert (output.shape, output.dtype, output.sum()) == ((128, 9, 9), np.int32, 1357027437)
    assert hashlib.sha256(output.astype("<i4").tobytes()).hexdigest() == COURSE_SHA256


def test_bench_runs_the_course_files(tmp_path):
    settings = [f"--set={name}={path}" for name, path in course_files("_COO").items()]
    finished = run_bench("conv", "cpu_simd", *settings, "--set=pool=3", "--save", tmp_path / "out.npz")
    assert finished.returncode == 0, finished.stderr
    assert hashlib.sha256(np.load(tmp_path / "out.npz")["output"].tobytes()).hexdigest() == COURSE_SHA256


def test_relu_clips_a_window_only_if_all_of_it_is_negative():
    maps = np.array([[[-1, -2, -3, 4], [-5, -6, -7, -8]]], np.int16)
    assert layer(maps, np.array([3, -1], np.int16).reshape(2, 1, 1, 1), 2).tolist() == [[[0, 12]], [[6, 8]]]


def test_the_reference_agrees_with_scipy_and_the_check_shapes_are_clipped_in_part():
    for part in make_oracle("conv").check_shapes():
        maps, filters = (array.astype(np.int64) for array in part.inputs(0).values())
        border, pool = filters.shape[-1] // 2, part.shape["pool"]
        padded = np.pad(maps, ((0, 0), (border, border), (border, border)))
        sums = np.concatenate([correlate(padded, one, "valid", "direct") for one in filters])
        output = part.expected(0)["output"]
        for f, y, x in np.ndindex(output.shape):
            assert output[f, y, x] == max(0, sums[f, y * pool : (y + 1) * pool, x * pool : (x + 1) * pool].max())
        assert output.any()
        assert pool > 2 or not output.all()


@pytest.mark.parametrize("case", ["dense", "sparse"])
def test_the_shipped_cases_are_valid_and_count_useful_work(case):
    oracle = make_oracle("conv", case)
    maps, filters = oracle.inputs(0).values()
    assert (maps.shape, filters.shape, filters.dtype) == ((512, 32, 32), (512, 512, 3, 3), np.int16)
    assert (maps.min(), maps.max(), filters.min(), filters.max()) == (-999, 999, -999, 999)
    assert (np.count_nonzero(filters, axis=(2, 3)) == (9 if case == "dense" else 1)).all()
    assert np.count_nonzero(maps) / maps.size == pytest.approx(1 if case == "dense" else 0.2, abs=1e-5)
    assert oracle.flops == 2 * np.count_nonzero(filters) * 1024
    assert oracle.dense_flops == 2 * filters.size * 1024


@pytest.mark.parametrize("density", [0, 0.0005, 0.02, 0.3, 0.95])
def test_any_density_is_met_and_shared_evenly(density):
    counts = np.count_nonzero(random_slices(np.random.default_rng(0), (40, 50, 3, 3), density), axis=(2, 3))
    assert counts.sum() == entry_count((40, 50, 3, 3), density) == round(18000 * density)
    assert np.ptp(counts) <= 1


@pytest.mark.parametrize("filter_count", [1, 3, 4])
def test_each_draw_has_its_own_right_answer(filter_count):
    oracle = make_oracle("conv", **{**SMALL, "filter_count": filter_count})
    answers = [oracle.expected(number)["output"] for number in range(4)]
    for number, answer in enumerate(answers):
        np.testing.assert_array_equal(answer, layer(*oracle.inputs(number).values(), pool=2))
    assert len({answer.tobytes() for answer in answers}) == 4


def test_the_check_rejects_zeros_one_wrong_corner_and_float32_sums():
    oracle = make_oracle("conv", **{**SMALL, "channels": 400})
    right = oracle.expected(0)["output"]
    assert oracle.check(0, {"output": right}, "exact") == 0
    corner = right.copy()
    corner[-1, -1, -1] += 1
    for wrong in (0 * right, corner, right.astype(np.float32).astype(np.int32)):
        with pytest.raises(WrongResult):
            oracle.check(0, {"output": wrong}, "exact")


def test_the_overflow_rule_is_exact_at_its_limit():
    maps = np.array([-32768, 32767, 1, 1], np.int16).reshape(4, 1, 1)
    filters = np.array([-32768, 32767, 32767, 32767], np.int16).reshape(1, 4, 1, 1)
    refuse_overflow(maps, filters)
    assert layer(maps, filters, 1).item() == 2**31 - 1
    filters[0, 3] = -32768  # The sum shrinks, but another order of addition could now overflow.
    with pytest.raises(InputError, match="filter 0 at row 0, column 0 add up to 2,147,483,648"):
        refuse_overflow(maps, filters)


def test_bench_refuses_files_that_could_overflow(tmp_path):
    write_dense(tmp_path / "input", np.full((1, 4, 4), 30000))
    write_coo(tmp_path / "filters", np.full((1, 1, 3, 3), 30000))
    finished = run_bench("conv", "naive", *(f"--set={name}={tmp_path / name}" for name in ("input", "filters")))
    assert finished.returncode == 2
    assert "int32 sums could overflow" in finished.stderr


def test_one_file_sets_the_channels_of_the_generated_array(tmp_path):
    write_dense(tmp_path / "input", np.ones((3, 4, 6), int))
    write_dense(tmp_path / "filters", np.ones((2, 7, 5, 5), int))
    files = {name: str(tmp_path / name) for name in ("input", "filters")}
    assert make_oracle("conv", input=files["input"]).inputs(0)["filters"].shape == (512, 3, 3, 3)
    assert make_oracle("conv", filters=files["filters"]).inputs(0)["input"].shape == (7, 32, 32)
    with pytest.raises(InputError, match="the input has 3 channels, but each filter has 7"):
        make_oracle("conv", **files)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"pool": 0}, "pool must be at least 1"),
        ({"pool": 33}, "larger than the 32×32 maps"),
        ({"filter_size": 4}, "of an odd size"),
        ({"input_density": 1.5}, "input_density must be from 0 to 1"),
        ({"filter_density": "nan"}, "filter_density must be from 0 to 1"),
        ({"size": 10**6}, "the limit is 4096 a side"),
        ({"channels": 10**9}, "the limit is 134,217,728"),
        ({"input": "absent.txt"}, "absent.txt: cannot be read"),
    ],
)
def test_bad_parameters_are_refused_at_once(parameters, message):
    with pytest.raises(InputError, match=message):
        make_oracle("conv", **parameters)
