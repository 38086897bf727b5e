"""The emulator as a device and as a sanitizer. tests/emulator has its instructions and its findings."""

import json
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest
from one_file import write_workload
from support import REPOSITORY, gpu_absence, make_case, needs_nvcc, quick_config, run_bench, run_cli, run_variant

import kernel_ladder as kl
from kernel_ladder.backends import device_variables
from kernel_ladder.backends.cuda import compute_sanitizer
from kernel_ladder.errors import NoResult, WrongResult
from kernel_ladder.measure.engine import Engine
from kernel_ladder.measure.record import Result
from kernel_ladder.measure.sanitizing import Sanitizing
from kernel_ladder.variant.finding import find_variant, list_variants

pytestmark = needs_nvcc

KERNEL = """{head}
__global__ void twice(const float* x, float* output, int count) {{
    __shared__ volatile float tile[64];
    const int i = blockIdx.x * 64 + threadIdx.x;
    {extra}
    if (i < count) output[i] = 2 * x[i];
}}
void solve(const float* x, float* output, int count) {{
    twice<<<(count + 63) / 64, 64>>>(x, output, count);
    {after}
}}
"""
RACE = "tile[threadIdx.x] = i; tile[63 - threadIdx.x] = tile[0];"
OVERRUN = "tile[threadIdx.x] = x[i];"
NEEDS_HOPPER = 'asm volatile("griddepcontrol.wait;");'


def write(folder, extra="", head="", after=""):
    (folder / "mine.cu").write_text(KERNEL.format(extra=extra, head=head, after=after))
    return write_workload(folder / "ladder"), folder / "mine.cu"


def bench(files, **config):
    return kl.bench(*files, config=dict(quick_config(**{"emulate": True} | config))).record.worst


def test_a_right_kernel_is_checked_and_passes_but_has_no_time(tmp_path):
    files = write(tmp_path)
    done = run_bench(*files, "--config=emulate=true", "--json")
    [result] = json.loads(done.stdout)["results"]
    assert (done.returncode, result["status"], result["kernel"]) == (0, "checked", None)
    assert result["checks"]["emulator"] == result["checks"]["case"] == "ran"
    kl.check(*files, config=dict(quick_config(emulate=True)))


@pytest.mark.parametrize("emulate", [True, pytest.param("auto", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("extra", "kind"), [(RACE, "race"), (OVERRUN, "out_of_bounds")], ids=["race", "overrun"])
def test_a_fault_behind_a_right_answer_is_incorrect_with_its_line(tmp_path, emulate, extra, kind):
    result = bench(write(tmp_path, extra), emulate=emulate)
    assert (result.status, result.cause, result.checks.get("memcheck")) == ("incorrect", "sanitizer", None)
    assert result.checks["emulator"] == "ran"
    assert {"kind": kind, "file": "mine.cu", "line": 5}.items() <= result.fault.items(), result.reason


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("extra", "kind"), [(RACE, "race"), (OVERRUN, "out_of_bounds"), ("", None)], ids=["race", "overrun", "right"]
)
def test_what_the_emulator_lacks_goes_to_compute_sanitizer(tmp_path, extra, kind):
    result = bench(write(tmp_path, NEEDS_HOPPER + extra, '// capability = "9.0"'), emulate="auto")
    assert "does not support" in result.checks["emulator"]
    if kind:
        assert {"kind": kind, "file": "mine.cu", "line": 5}.items() <= result.fault.items(), result.reason
    else:
        assert (result.status, result.checks["memcheck"], result.checks["racecheck"]) == ("ok", "ran", "ran")


def test_an_endless_kernel_ends_at_the_time_limit_with_its_line(tmp_path):
    files = write(tmp_path, "while (x[0] == x[0]) tile[threadIdx.x] = 1;")
    result = bench(files, time_limit_s=10)
    assert (result.status, result.cause) == ("failed", "time_limit")


@pytest.mark.parametrize(
    ("parts", "status", "words"),
    [
        ({"head": 'extern "C" int cublasCreate_v2(void*);', "after": "cublasCreate_v2(0);"}, "skipped", "cublasCreate"),
        ({"extra": NEEDS_HOPPER}, "skipped", "griddepcontrol"),
        ({"extra": "no_such_name;"}, "failed", "does not compile"),
    ],
)
def test_what_the_emulator_lacks_is_a_skip_that_names_it_and_a_mistake_is_not(tmp_path, parts, status, words):
    result = bench(write(tmp_path, **parts))
    assert result.status == status
    assert words in result.reason


def test_marks_for_a_profiler_change_nothing(tmp_path):
    head = "#include <cuda_profiler_api.h>\n#include <nvtx3/nvToolsExt.h>"
    result = bench(write(tmp_path, head=head, after='nvtxMarkA("done"); cudaProfilerStop();'))
    assert result.status == "checked", result.reason


@pytest.mark.skipif(not gpu_absence(), reason="there is a GPU")
def test_a_gate_does_not_pass_on_the_emulator(tmp_path):
    assert bench(write(tmp_path), emulate="auto", require_gpu=True).status == "failed"


def test_profile_shows_by_line_why_shared_memory_beats_naive(tmp_path):
    sectors = {}
    for rung in ("naive", "shared_memory"):
        settings = ["--config=emulate=true", f"--config=cache_dir={quick_config().cache_dir}"]
        done = run_cli("profile", "gemm", rung, *(f"--set={size}=64" for size in "mnk"), *settings, cwd=tmp_path)
        assert "Sectors a request" in done.stdout, done.stderr
        lines = json.loads((tmp_path / f"results/profiles/gemm/{rung}.json").read_text())["counted"]["lines"]
        sectors[rung] = sum(line["load_sectors"] for line in lines)
    assert sectors["naive"] > 4 * sectors["shared_memory"] >= 4 * 2 * 64 * 64 * 4 / 32


def test_beside_a_gpu_too_the_counts_of_a_rung_that_overlaps_are_of_one_pass():
    engine, case = Engine(quick_config()), make_case("gemm")
    found = [
        engine.findings(find_variant(engine.config, "gemm", rung), case, ["emulator"]).counted
        for rung in ("register_tiled", "streams")
    ]
    stored = [sum(line["store_sectors"] for line in counted["lines"]) for counted in found]
    assert stored[0] == stored[1] > 0


SMALL_CASES = {"mlp": "minibatch", ("gemm", "split_k"): "inner_product"}


@pytest.mark.parametrize(
    "spec",
    [spec for spec in list_variants(quick_config()) if spec.backend == "cuda" and spec.capability <= "8.0"],
    ids=lambda spec: f"{spec.workload}-{spec.name}",
)
def test_every_portable_rung_is_right_on_the_emulator(spec):
    case = make_case(spec.workload, SMALL_CASES.get((spec.workload, spec.name), SMALL_CASES.get(spec.workload)))
    result = run_variant(spec, [case], quick_config(emulate=True)).worst
    assert result.status == "checked", result.reason


def printed(*lines):
    return "\n".join(f"========= {line}" for line in ("COMPUTE-SANITIZER", *lines))


@pytest.mark.parametrize(("second", "kind"), [(None, "wrong_answer"), ("race", "race")])
def test_a_wrong_answer_under_a_tool_counts_and_the_next_tool_may_find_its_line(monkeypatch, second, kind):
    def run_one(self, spec, choices, name):
        if name == "memcheck":
            raise WrongResult("output[0] is 1, expected 2")
        if second:
            raise WrongResult("kernel.cu:5", "sanitizer").at(kind=second)
        return SimpleNamespace(remarks=[])

    monkeypatch.setattr(Sanitizing, "_run_one", run_one)
    found = Sanitizing(quick_config()).run(None, [], compute_sanitizer.TOOLS)
    assert (found.checks, found.fault["kind"]) == ({"memcheck": "ran", "racecheck": "ran"}, kind)


def test_only_a_summary_is_clean_and_a_librarys_race_is_not_the_variants():
    race = [
        "Error: Race reported between Write access at void ns::mine<4>(float *)+0x70 in /tmp/x/mine.cu:5",
        "    and Read access at void ns::mine<4>(float *)+0x90 in /tmp/x/mine.cu:7 [128 hazards]",
        "",
        "RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)",
    ]
    found = compute_sanitizer.finding(printed(*race), {"mine.cu": "__global__ void mine("})
    assert found.fault == {"kind": "race", "file": "mine.cu", "line": 5}
    assert "/tmp" not in str(found)
    assert compute_sanitizer.finding(printed(*race), {"other.cu": "cublasSgemm"}) is None
    assert compute_sanitizer.finding(printed("ERROR SUMMARY: 0 errors"), {}) is None
    for lines, cause in (
        ([], "killed"),
        (["Error: process didn't terminate successfully", "ERROR SUMMARY: 0 errors"], "killed"),
        (["Error: Device not supported.", "ERROR SUMMARY: 1 error"], "not_installed"),
    ):
        with pytest.raises(NoResult, match="did not check it") as raised:
            compute_sanitizer.finding(printed(*lines), {})
        assert raised.value.cause == cause


@pytest.mark.parametrize(("faulty", "runs_of_memcheck"), [(None, 1), (128, 3)])
def test_cases_share_one_run_of_a_tool_unless_it_finds_something(monkeypatch, tmp_path, faulty, runs_of_memcheck):
    runs = []

    def run_one(self, spec, choices, name):
        runs.append(name)
        if any(shape.shape["dimension"] == faulty for shape in choices[0]):
            raise WrongResult("kernel.cu:5", "sanitizer").at(kind="out_of_bounds")
        return SimpleNamespace(passed={shape.key for shape in choices[0]}, remarks=[])

    monkeypatch.setattr(Sanitizing, "_run_one", run_one)
    monkeypatch.setattr("kernel_ladder.measure.sanitizing.sanitizers_for", lambda *_: (compute_sanitizer.TOOLS, []))
    engine = Engine(quick_config(cache_dir=str(tmp_path)))
    spec = find_variant(engine.config, "attention", "hopper")
    cases = [make_case("attention", "ragged", dimension=dimension) for dimension in (64, 128)]
    engine.sanitize(spec, cases)
    for case in cases:
        result, is_faulty = Result(case.name, {}), case.parameters["dimension"] == faulty
        with (
            pytest.raises(WrongResult, match=r"kernel\.cu:5") if is_faulty else nullcontext(),
            Sanitizing(engine.config).after(spec, engine.oracle(case), result, engine.results, force=False),
        ):
            pass
        assert is_faulty or result.checks == {"memcheck": "ran", "racecheck": "ran"}
    assert runs.count("memcheck") == runs_of_memcheck


def test_only_a_host_side_that_is_timed_gets_all_the_copy_queues(monkeypatch):
    name, config = "CUDA_DEVICE_MAX_COPY_CONNECTIONS", quick_config()
    streams = find_variant(config, "gemm", "streams")
    solve = find_variant(config, REPOSITORY / "examples/softmax", REPOSITORY / "examples/softmax/naive.cu")
    specs = streams, replace(streams, device="memcheck"), solve
    assert [device_variables(spec).get(name) for spec in specs] == [None, "1", "1"]
    monkeypatch.setenv(name, "4")
    assert not device_variables(solve)
