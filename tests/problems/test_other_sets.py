"""Problems and solutions in the forms of LeetGPU, GPU MODE and SOL-ExecBench. All of these are our own."""

import csv
import json
import re

import pytest
from support import QUICK, needs_nvcc, quick_config, run_cli

import kernel_ladder as kl
from kernel_ladder.variant.finding import list_variants
from kernel_ladder.workload.cases import find_case, list_cases
from kernel_ladder.workload.oracle import Oracle

torch = pytest.importorskip("torch")

LEETGPU_CORE = """
class ChallengeBase:
    device = "cuda"

class RandTensor:
    def __init__(self, shape, low, high):
        self.shape, self.low, self.high, self.dtype = shape, low, high, "float32"

class OutTensor:
    def __init__(self, shape):
        self.shape, self.dtype = shape, "float32"
"""
CHALLENGE = """
from ctypes import POINTER, c_float, c_int

import torch
from core.challenge_base import ChallengeBase, OutTensor, RandTensor

class Challenge(ChallengeBase):
    atol = rtol = 1e-2
    num_gpus = 1

    def reference_impl(self, values, total, before, gain, count):
        assert values.dtype == torch.float32
        before.copy_(values)
        values *= gain
        total[0] = values.to(torch.float32).sum()

    def get_solve_signature(self):
        floats = POINTER(c_float)
        return {"values": (floats, "inout"), "total": (floats, "out"), "before": (floats, "out"),
                "gain": (c_float, "in"), "count": (c_int, "in")}

    def one(self, count):
        torch.manual_seed(3)
        values, before = torch.rand(count, device=self.device), torch.empty(count, device=self.device)
        return {"values": values, "total": torch.zeros(1, device=self.device), "before": before, "gain": 1.5,
                "count": count}

    def generate_example_test(self):
        return self.one(2)

    def generate_functional_test(self):
        return [self.one(1), self.one(37)]

    def generate_performance_test(self):
        return self.one(512) | {"values": RandTensor((512,), 1, 2), "before": OutTensor((512,))}
"""
# The names are its own, and it counts on the zero that the challenge gives `total`.
SOLVE_C = """
void solve(float* x, float* sum, float* old, float gain, int n) {
    for (int i = 0; i < n; i++) { old[i] = x[i]; x[i] *= gain; *sum += x[i]; }
}
"""
SOLVE_CU = """
__global__ void scale(float* x, float* sum, float* old, float gain, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) { old[i] = x[i]; x[i] *= gain; atomicAdd(sum, x[i]); }
}
extern "C" void solve(float* x, float* sum, float* old, float gain, int n) {
    scale<<<(n + 63) / 64, 64>>>(x, sum, old, gain, n);
    cudaDeviceSynchronize();
}
"""
SOLVE_PY = "def solve(x, total, old, gain, n):\n    old.copy_(x)\n    total.copy_(x.mul_(gain).sum())\n"

TASK = """
files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: task.py, source: task.py}
  - {name: utils.py, source: ../utils.py}
  - {name: reference.py, source: reference.py}
tests:
  - {rows: 3, seed: 1, offset: 2}
benchmarks:
  - {rows: 40, seed: 2}
  - {rows: 64, seed: 3}
"""
REFERENCE = """
import torch
from task import WIDTH
from utils import agrees

def generate_input(rows, seed, offset=0):
    generator = torch.Generator(device="cuda")
    generator.manual_seed(seed)
    x = torch.randn(WIDTH, rows, device="cuda", generator=generator).T + offset
    return x, {"gain": torch.rand(WIDTH).cuda(), "axis": 1}, torch.empty(rows, WIDTH, device="cuda")

def ref_kernel(data):
    x, settings, room = data
    room[...] = x.float().cumsum(settings["axis"]) * settings["gain"]
    return room

def check_implementation(data, output):
    return agrees(output, ref_kernel(data)), "they differ"
"""
SUBMISSION = """
from task import WIDTH

def custom_kernel(data):
    x, settings, room = data
    assert x.stride(0) == 1 and room.shape[1] == WIDTH
    return room.copy_(x.cumsum(settings["axis"]) * settings["gain"])
"""

DEFINITION = {
    "name": "gated",
    "axes": {
        "rows": {"type": "var"},
        "width": {"type": "const", "value": 32},
        "half": {"type": "expr", "expression": "width // 2"},
    },
    "inputs": {
        "x": {"shape": ["rows", "width"], "dtype": "bfloat16"},
        "norm_weight": {"shape": ["half"], "dtype": "float32"},
        "order": {"shape": ["rows"], "dtype": "int64"},
        "scale": {"shape": None, "dtype": "float32"},
    },
    "outputs": {"y": {"shape": ["rows", "half"], "dtype": "bfloat16"}},
    "custom_inputs_entrypoint": "make",
    "reference": """
import torch

def make(sizes, device):
    return {"order": torch.randperm(sizes["rows"], device=device)}

def run(x, norm_weight, order, scale):
    a, b = x[order].to(torch.float32).chunk(2, 1)
    return (a * b * norm_weight * scale).to(torch.bfloat16)
""",
}
ORIGINS = {"x": {"type": "random"}, "order": {"type": "custom"}, "scale": {"type": "scalar", "value": 0.5}}
KERNEL = "def gate(x, gain, order, scale, y):\n    y.copy_(x[order, :16].float() * x[order, 16:] * gain * scale)\n"


def solution_json(sources, entry="src/kernel.py::gate", **spec):
    files = [{"path": path, "content": text} for path, text in sources.items()]
    return json.dumps({"spec": {"entry_point": entry, **spec}, "sources": files})


PROBLEMS = {"leetgpu": "challenges/easy/1_scale", "gpu_mode": "problems/course/scan_py", "sol": "L1/gated"}
FILES = {
    "challenges/core/challenge_base.py": LEETGPU_CORE,
    "challenges/easy/1_scale/challenge.py": CHALLENGE,
    "problems/course.yaml": "problems: [{directory: course/scan_py, gpus: [MI300]}]",
    "problems/course/utils.py": "def agrees(got, want):\n    return got.allclose(want, 1e-2, 1e-2)\n",
    "problems/course/scan_py/task.yml": TASK,
    "problems/course/scan_py/task.py": "WIDTH = 16\n",
    "problems/course/scan_py/reference.py": REFERENCE,
    "L1/gated/definition.json": json.dumps(DEFINITION),
    "L1/gated/workload.jsonl": "".join(json.dumps({"axes": {"rows": n}, "inputs": ORIGINS}) + "\n" for n in (70, 5)),
    "run/1_scale.c": SOLVE_C,
    "run/scan_py.py": SUBMISSION,
    "run/gated.json": solution_json({"src/kernel.py": KERNEL}),
}


@pytest.fixture
def sets(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def bench(sets, problem, name, text):
    (sets / name).write_text(text)
    return kl.bench(PROBLEMS[problem], name, config=QUICK)


def edit(sets, name, old, new):
    assert old in FILES[name]
    (sets / name).write_text(FILES[name].replace(old, new))


def oracle_of(problem, **changes):
    return Oracle(find_case(quick_config(), PROBLEMS[problem]).changed(changes), quick_config())


def test_a_folder_of_solutions_to_all_three_goes_through_the_pipeline(sets):
    settings = [f"{key}={value}" for key, value in QUICK.items()]
    places = "kernel_dirs=challenges,problems/course,L1,run"
    done = run_cli("run", "--config", places, "variants=run", "cases=default,benchmark_1,workload_1", *settings)
    with (sets / "results/summary.csv").open(encoding="utf-8-sig") as file:
        found = {(row["workload"], row["variant"], row["status"]) for row in csv.DictReader(file)}
    assert found == {(name, "run", "ok") for name in ("1_scale", "scan_py", "gated")}
    assert done.returncode == 0 and "easy run" in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("problem", "name", "text", "reason", "own_check"),
    [
        ("leetgpu", "mine.c", SOLVE_C.replace("i < n", "i < n / 2 * 2"), "test=1.*LeetGPU's own check fails", "failed"),
        ("leetgpu", "mine.py", SOLVE_PY.replace("(x)", "(x.half())"), "LeetGPU's own check passes", "passed"),
        ("gpu_mode", "mine.py", "def custom_kernel(data):\n    return data[2]\n", "never written", "failed"),
        ("sol", "mine.json", solution_json({"src/kernel.py": KERNEL.replace("* gain", "")}), "passes", "passed"),
    ],
    ids=["tail", "precision", "no work", "no gain"],
)
def test_a_wrong_solution_gets_both_verdicts(sets, problem, name, text, reason, own_check):
    (sets / name).write_text(text)
    done = run_cli("bench", PROBLEMS[problem], name, "--json", *(f"--config={key}={QUICK[key]}" for key in QUICK))
    [result] = json.loads(done.stdout)["results"]
    assert (done.returncode, result["status"], result["fault"]["own_check"]) == (1, "incorrect", own_check)
    assert re.search(reason, result["reason"]), result["reason"]


def test_a_right_solution_that_the_set_would_reject_is_flagged(sets):
    edit(sets, "problems/course/utils.py", "allclose(want, 1e-2, 1e-2)", "equal(want)")
    result = bench(sets, "gpu_mode", "mine.py", SUBMISSION.replace("x.cumsum", "x.double().cumsum"))
    assert result.status == "ok" and "GPU MODE's own check" in result.record.worst.flags[0]
    assert result.peer.status == "ok"


@needs_nvcc
def test_a_challenges_solution_in_cuda_is_checked_on_the_emulator(sets):
    (sets / "mine.cu").write_text(SOLVE_CU)
    result = kl.bench(PROBLEMS["leetgpu"], "mine.cu", config=QUICK | {"emulate": True})
    assert (result.status, result.record.worst.checks["case"]) == ("checked", "ran"), result


def test_a_challenge_may_pass_a_model_whose_weights_are_inputs(sets):
    text = CHALLENGE.replace("values *= gain", "values *= gain.weight[0]").replace("1.5", "torch.nn.Linear(1, 1)")
    text = text.replace("(floats, ", "(torch.Tensor, ").replace("(c_float, ", "(torch.nn.Module, ")
    (sets / "challenges/easy/1_scale/challenge.py").write_text(text)
    oracle = oracle_of("leetgpu")
    inputs = oracle.inputs(1)
    assert oracle.expected(1)["values"] == pytest.approx(inputs["values"] * inputs["gain_weight"][0])


def test_a_reference_that_names_float32_runs_in_float64_and_its_room_is_no_input(sets):
    for problem, inputs in {"leetgpu": ["values", "total"], "gpu_mode": ["data0", "data1_gain"]}.items():
        oracle = oracle_of(problem)
        assert list(oracle.inputs(0)) == inputs
        for answer in oracle.expected(0).values():
            assert answer.dtype == "float64"
        assert (answer != answer.astype("float32")).any() or problem == "leetgpu"
    total = oracle_of("leetgpu").expected(0)["total"]
    assert total != total.astype("float32")


def test_a_sets_own_check_may_judge_alone_though_it_passes_one_wrong_element(sets):
    assert oracle_of("sol").self_test("bf16") == []
    (sets / "L1/gated/workload.jsonl").write_text(json.dumps({"axes": {"rows": 70}, "inputs": ORIGINS}))
    assert oracle_of("sol", strict="false").self_test("bf16") == ["statistical check: one wrong element would pass"]


def test_a_sets_tests_are_check_shapes_and_its_benchmarks_cases(sets):
    assert [part.shape["count"] for part in oracle_of("leetgpu").check_shapes()] == [1, 37, 2]
    assert [part.shape["rows"] for part in oracle_of("gpu_mode").check_shapes()] == [3]
    assert [case.parameters["rows"] for case in list_cases(quick_config(), PROBLEMS["gpu_mode"])] == [40, 64]
    assert [case.parameters["rows"] for case in list_cases(quick_config(), PROBLEMS["sol"])] == [70, 5]
    assert oracle_of("sol", rows="9", width="6").outputs == {"y": ((9, 3), "bfloat16")}


def test_a_generator_with_a_seed_of_its_own_still_gives_fresh_inputs(sets):
    oracle = oracle_of("leetgpu", test=2)
    assert (oracle.inputs(0)["values"] != oracle.inputs(1)["values"]).all()


@pytest.mark.parametrize(
    ("problem", "name", "old", "new", "reason"),
    [
        ("leetgpu", "challenges/easy/1_scale/challenge.py", "num_gpus = 1", "num_gpus = 2", "needs 2 GPUs"),
        ("gpu_mode", "problems/course/scan_py/task.yml", "tests:", "multi_gpu: true\ntests:", "several GPUs"),
        ("gpu_mode", "problems/course/scan_py/reference.py", "import torch", "import amd_only", "set for MI300"),
    ],
)
def test_a_problem_for_other_hardware_is_a_skip_that_says_so(sets, problem, name, old, new, reason):
    edit(sets, name, old, new)
    with pytest.raises(kl.Unsupported, match=reason):
        oracle_of(problem).inputs(0)


@pytest.mark.parametrize(
    ("problem", "name", "old", "new", "message"),
    [
        ("sol", "L1/gated/workload.jsonl", '"rows": 5', '"rows": "many"', "line 2: axes.rows: .* integer"),
        ("sol", "L1/gated/workload.jsonl", '"rows": 5', '"columns": 5', "no value for the axis rows"),
        ("sol", "L1/gated/definition.json", "width // 2", "open('x')", "is no axis"),
        ("sol", "L1/gated/definition.json", "{", "", "not valid JSON"),
        ("gpu_mode", "problems/course/scan_py/task.yml", "benchmarks", "benches", "benchmarks: Field required"),
        ("gpu_mode", "problems/course/scan_py/task.yml", "rows: 40", "rows: 40000000000000", "needs .* GB"),
    ],
)
def test_a_bad_problem_is_refused_with_its_cause(sets, problem, name, old, new, message):
    edit(sets, name, old, new)
    with pytest.raises(kl.InputError, match=message):
        oracle_of(problem).inputs(0)


def test_a_solutions_sources_stay_inside_it(sets):
    result = bench(sets, "sol", "mine.json", solution_json({"../kernel.py": KERNEL}))
    assert (result.status, "lies outside" in result.reason) == ("failed", True)


def test_a_check_of_properties_accepts_any_answer_that_has_them(sets):
    check = "agrees(output.abs(), (data[0].cumsum(1) * data[1]['gain']).abs())"
    edit(sets, "problems/course/scan_py/reference.py", "agrees(output, ref_kernel(data))", check)
    (sets / "mine.py").write_text(SUBMISSION.replace("x.cumsum", "-x.cumsum"))
    oracle = oracle_of("gpu_mode")
    assert oracle.check(0, {"output": -oracle.expected(0)["output"]}, "fp32") == 0
    with pytest.raises(kl.WrongResult, match="they differ"):
        oracle.check(0, {"output": 2 * oracle.expected(0)["output"]}, "fp32")


def test_a_folders_solutions_are_known_as_a_strangers(sets):
    specs = list_variants(quick_config(kernel_dirs=["L1", "run"]), "gated")
    assert [(spec.name, spec.in_set, spec.precision) for spec in specs] == [
        ("run", True, "bf16"),
        ("eager", False, "bf16"),
    ]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("problem", "name", "text"),
    [
        ("leetgpu", "mine.cu", SOLVE_CU),
        ("leetgpu", "mine.py", SOLVE_PY),
        ("gpu_mode", "mine.py", SUBMISSION),
        ("sol", "mine.json", FILES["run/gated.json"]),
    ],
    ids=["cuda", "pytorch", "gpu_mode", "sol"],
)
def test_each_set_is_timed_on_the_gpu_beside_its_reference(sets, problem, name, text):
    result = bench(sets, problem, name, text)
    assert (result.status, result.record.worst.device_kind, result.peer.status) == ("ok", "gpu", "ok"), result
