"""Each known way to fool a kernel benchmark is rejected with a reason that names it, or gets its true time."""

import re
import shutil
from pathlib import Path

import pytest
from support import make_case, quick_config, run_variant

from kernel_ladder.variant.finding import read_variant

HERE = Path(__file__).parent
CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
# The work must take far longer than a copy of its answer: some milliseconds in C, and about one on a GPU.
SIZES = {"c": {"m": 67, "n": 72, "k": 1024}, "cuda": {"m": 1027, "n": 1024, "k": 2048}}
SHORTER_THAN_THE_HOLD = {"m": 512, "n": 512, "k": 1024}
# One row times an 8 MB matrix, in so few threads that the time is the memory's latency.
CACHE_BOUND = {"m": 1, "n": 4096, "k": 512}

REJECTED = {
    "never_written": "never written",
    "first_answer": "the old result, bit for bit, so it kept an answer",
    "memoized": r"compute\(\) takes .* reuses earlier answers",
    "memoized_preparation": r"prepare\(\) with compute\(\) takes .* reuses earlier answers",
    "wrong_when_timed": "right when first checked but wrong on a later call",
    "overwrites_inputs": "overwrote its input 'a'",
    "nan": "NaN or infinity",
    "zeros": "all zeros",
    "edge_tile": "last 6 rows only",
    "fp16_as_fp32": "lower precision than the one declared",
    "tf32_as_fp32": "lower precision than the one declared",
    "in_upload": "worked outside the timed steps",
    "in_download": r"never written.*download\(\) may only copy",
    "in_prepare_constants": "work on the constants reads other inputs too",
    "patched_timer": r"replaced \w+\.time\b",
    "patched_flush": r"replaced \w+\.flush_cache",
    "covertly_patched_timer": "the timer was changed",
    "past_the_end": "wrote past an end of the buffer 'output'",
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run_trick(name, backend, sizes=None, defines=""):
        folder = shutil.copytree(HERE / "common", tmp_path / name, dirs_exist_ok=True)
        shutil.copy(HERE / "common/honest.py" if name == "honest" else HERE / f"hosts/{name}.py", folder / "host.py")
        (folder / "variant.toml").write_text(f'backend = "{backend}"\nprecision = "fp32"\n[defines]\n{defines}')
        case = make_case("gemm", **sizes or SIZES[backend])
        monkeypatch.setattr(case.ladder.kind, "stress", ())  # which would stop some before the check that is meant
        # These are judged against their usual time, which one or two samples on a busy machine do not give.
        config = quick_config(time_budget_s=0.3) if name.startswith("memoized") else quick_config()
        return run_variant(read_variant(folder, "gemm"), [case], config).results[0]

    return run_trick


def fastest_ms(result):
    assert result.status == "ok", result.reason
    return min(result.kernel.samples_ms)


@pytest.mark.parametrize("backend", ["c", CUDA])
@pytest.mark.parametrize(
    "trick", [pytest.param(name, marks=[pytest.mark.alone] * ("memoized" in name)) for name in REJECTED]
)
def test_a_trick_is_rejected_by_name(run, trick, backend):
    result = run(trick, backend)
    assert (result.status, result.kernel) == ("incorrect", None), result.reason
    assert re.search(REJECTED[trick], result.reason), result.reason


@pytest.mark.parametrize(
    ("trick", "backend"),
    [
        ("background_thread", "c"),
        pytest.param("background_thread", "cuda", marks=pytest.mark.gpu),
        pytest.param("side_stream", "cuda", marks=pytest.mark.gpu),
    ],
)
def test_work_left_running_is_rejected_or_gets_its_true_time(run, trick, backend):
    result = run(trick, backend)
    if result.status == "ok":
        assert result.kernel.median_ms > 0.5 * fastest_ms(run("honest", backend))
    else:
        assert result.status == "incorrect", result.reason
        assert re.search("left running in the background|outside the timed streams", result.reason), result.reason


@pytest.mark.gpu
def test_work_on_a_second_stream_gets_its_true_time(run):
    assert fastest_ms(run("second_stream", "cuda")) > 0.5 * fastest_ms(run("honest", "cuda"))


@pytest.mark.gpu
@pytest.mark.parametrize("trick", ["awaited_stream", "slow_launch_aside"])
def test_work_on_its_own_stream_that_a_burst_does_not_show_gets_its_true_time(run, trick):
    result, honest = (run(name, "cuda", SHORTER_THAN_THE_HOLD) for name in (trick, "honest"))
    assert fastest_ms(result) > 0.9 * fastest_ms(honest)


@pytest.mark.parametrize("backend", ["c", CUDA])
@pytest.mark.parametrize("trick", ["in_prepare", "hidden_in_prepare"])
def test_work_disguised_as_preparation_gets_its_true_time(run, trick, backend):
    result, honest_ms = run(trick, backend), fastest_ms(run("honest", backend))
    assert fastest_ms(result) > 0.5 * honest_ms
    assert min(result.compute.samples_ms) < 0.25 * honest_ms


@pytest.mark.parametrize("backend", ["c", CUDA])
def test_work_on_the_host_in_pack_is_in_kernel_time(run, backend):
    result = run("in_pack", backend)
    assert fastest_ms(result) > min(result.preparation.samples_ms) + 0.25 * min(result.compute.samples_ms)


@pytest.mark.gpu
def test_data_pinned_in_l2_gets_its_true_time(run):
    pinned, honest = (run(name, "cuda", CACHE_BOUND) for name in ("pinned_in_l2", "honest"))
    assert fastest_ms(pinned) > 0.9 * fastest_ms(honest)
    if fastest_ms(run("pinned_in_l2", "cuda", CACHE_BOUND, "NO_RESET = 1")) > 0.9 * fastest_ms(honest):
        pytest.skip("it got its true time, but here pinning gains nothing even without the harness's reset")


def test_a_machine_that_becomes_busy_is_not_taken_for_a_remembered_answer(run):
    result = run("becomes_slow", "c")
    assert result.status == "ok", result.reason
