"""Problems and solutions in KernelBench's form. All of these are our own."""

import csv
import json
from dataclasses import dataclass

import pytest
from support import QUICK, quick_config, run_bench, run_cli

import kernel_ladder as kl
from kernel_ladder.variant.finding import find_variant, list_variants, peers_for
from kernel_ladder.workload.cases import find_case
from kernel_ladder.workload.oracle import Oracle

torch = pytest.importorskip("torch")

PROBLEM = """
import torch
import torch.nn as nn

class Model(nn.Module):
    def __init__(self, width, bias_shape):
        super().__init__()
        self.layer = nn.Linear(width, width)
        self.norm = nn.BatchNorm1d(width)
        self.drop = nn.Dropout(0.5)
        self.shift = nn.Parameter(torch.randn(bias_shape))

    def forward(self, x, rows, keep, gain):
        x = self.layer(torch.relu(x))
        return self.drop(self.norm(x)[rows] * keep * gain + self.shift)

batch_size, width = 12, 2 * 32
bias_shape = (width,)

def get_inputs():
    return [torch.rand(batch_size, width), torch.randint(batch_size, (9,)), torch.rand(9, 1) < 0.8, 1.5]

def get_init_inputs():
    return [width, bias_shape]
"""
ANSWER = "self.drop(self.norm(x)[rows] * keep * gain + self.shift)"


def solution(old="", new=""):
    assert old in PROBLEM
    return PROBLEM.replace("class Model(", "class ModelNew(").replace(old, new).partition("batch_size, width =")[0]


def task_of(tmp_path, text, **changes):
    (tmp_path / "1_Layer.py").write_text(text)
    return Oracle(find_case(quick_config(), tmp_path / "1_Layer.py").changed(changes), quick_config())


def check(tmp_path, text, problem=PROBLEM):
    (tmp_path / "1_Layer.py").write_text(problem)
    (tmp_path / "mine.py").write_text(text)
    kl.check(tmp_path / "1_Layer.py", tmp_path / "mine.py", config=QUICK)


def test_a_solution_that_is_more_accurate_than_fp32_passes(tmp_path):
    exact = "x = (torch.relu(x).double() @ self.layer.weight.double().T + self.layer.bias).float()"
    check(tmp_path, solution("x = self.layer(torch.relu(x))", exact))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("torch.relu(x)", "x", "incorrect: .* on a second set of inputs"),
        ("torch.relu(x)", "(torch.relu(x).view(torch.int32) & ~0x1FFF).view(torch.float32)", "lower precision"),
        ("self.layer = ", "torch.rand(1); self.layer = ", "failed: its parameters differ .* shift"),
    ],
)
def test_a_solution_is_told_what_is_wrong(tmp_path, old, new, message):
    with pytest.raises(AssertionError, match=message.replace(" on a", ".on a")):
        check(tmp_path, solution(old, new))


NORM = "self.norm(x)"
PLAIN_NORM = "((x - x.mean(0)) * torch.rsqrt(x.var(0, correction=0) + 1e-5))"


def bench_result(tmp_path, text, *options):
    (tmp_path / "1_Layer.py").write_text(PROBLEM)
    (tmp_path / "mine.py").write_text(text)
    done = run_bench("1_Layer.py", "mine.py", "--json", "--against", "eager", *options, cwd=tmp_path)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)["results"][0]


def test_a_norm_without_its_gain_is_wrong_though_kernelbench_passes_it(tmp_path):
    with pytest.raises(AssertionError, match=r"incorrect: .*KernelBench's own check passes"):
        check(tmp_path, solution(NORM, PLAIN_NORM))


def test_a_gain_may_have_any_name_and_the_problems_globals_are_there(tmp_path):
    own = "self.a, self.b = nn.Parameter(torch.ones(1, width)), torch.zeros(width)"
    text = solution("self.norm = nn.BatchNorm1d(width)", own).replace(NORM, f"({PLAIN_NORM} * self.a + self.b)")
    check(tmp_path, text.replace("import torch.nn as nn", "").replace("self.b)", "self.b.to(x))"))


def test_a_solution_for_eval_mode_is_told_of_it(tmp_path):
    text = solution("self.drop = ", "self.eval(); self.drop = ")
    with pytest.raises(AssertionError, match=r"incorrect: .*eval mode.*--eval"):
        check(tmp_path, text)
    assert bench_result(tmp_path, text, "--eval")["status"] == "ok"


def test_the_weights_gradients_are_checked_too(tmp_path):
    result = bench_result(tmp_path, solution("self.shift)", "(2 * self.shift - self.shift.detach()))"), "--backward")
    assert (result["status"], "grad_self_shift" in result["reason"]) == ("incorrect", True), result["reason"]


def test_a_model_may_keep_a_plain_tensor_and_a_closure(tmp_path):
    kept = "self.start = torch.randn(width, width); layer = self.layer; "
    kept += "self.step = lambda x: layer(x) @ self.start.to(x.device)"
    text = PROBLEM.replace("self.drop = ", f"{kept}; self.drop = ").replace("self.layer(torch", "self.step(torch")
    oracle = task_of(tmp_path, text)
    assert (oracle.self_test("fp32"), oracle.expected(0)["output"].dtype) == ([], "float64")


def test_an_interrupted_builds_lock_holds_up_no_later_one(tmp_path, monkeypatch):
    from torch.utils import cpp_extension

    from kernel_ladder.problems.hosts import prepare_extensions

    monkeypatch.setattr(cpp_extension, "FileBaton", cpp_extension.FileBaton)
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setenv("PATH", "")
    (tmp_path / "lock").touch()
    prepare_extensions()
    assert cpp_extension.FileBaton(str(tmp_path / "lock")).try_acquire()
    monkeypatch.setattr("shutil.which", lambda name: None)
    with pytest.raises(kl.Unsupported, match=r"ninja; run: pip install"):
        prepare_extensions()


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "expected"), [(None, "tf32"), ("bf16", "bf16")])
def test_a_convolution_and_its_peer_run_as_kernelbench_runs_them(tmp_path, precision, expected):
    text = PROBLEM.replace("nn.Linear(width, width)", "nn.Conv1d(width, width, 3, padding=1)")
    text = text.replace("self.layer(torch.relu(x))", "self.layer(torch.relu(x).T[None])[0].T")
    (tmp_path / "1_Layer.py").write_text(text)
    (tmp_path / "mine.py").write_text(text.replace("class Model(", "class ModelNew("))
    rival = f"eager_{precision}" if precision else "eager"
    options = ["--precision", precision] if precision else []
    done = run_bench("1_Layer.py", "mine.py", "--json", "--against", rival, *options, cwd=tmp_path)
    own = json.loads(done.stdout)
    results = [record["results"][0] for record in (own, own["against"])]
    assert [(one["status"], one["precision"]) for one in results] == [("ok", expected)] * 2, results


def test_a_changed_size_reaches_those_that_follow_from_it(tmp_path):
    oracle = task_of(tmp_path, PROBLEM, width="5")
    assert oracle.shape == {"batch_size": 12, "width": 5, "gain": 1.5}
    assert [array.dtype.name for array in oracle.inputs(0).values()] == ["float32", "int64", "bool"]
    assert (oracle.expected(0)["output"].shape, oracle.expected(0)["output"].dtype) == ((9, 5), "float64")


def test_inputs_stay_unsigned_where_the_problem_needs_that(tmp_path):
    assert task_of(tmp_path, PROBLEM).inputs(1)["x"].min() < 0
    assert task_of(tmp_path, PROBLEM.replace("torch.relu", "torch.sqrt")).inputs(1)["x"].min() >= 0


@pytest.mark.parametrize(
    ("answer", "changes", "message"),
    [
        ("x - x.max(1, keepdim=True)[0].expand_as(x) * 0 - x", {}, "its answer is all zeros"),
        ("x + torch.randn_like(x)", {}, "draws random numbers"),
        (ANSWER, {"batch_size": 10**10}, r"the case needs .* GB"),
    ],
)
def test_a_problem_that_cannot_judge_or_does_not_fit_is_refused(tmp_path, answer, changes, message):
    with pytest.raises(kl.InputError, match=message):
        task_of(tmp_path, PROBLEM.replace(ANSWER, answer), **changes).self_test("fp32")


@pytest.fixture
def folders(tmp_path):
    files = {
        "level1/1_Layer.py": PROBLEM,
        "level1/2_Zeros.py": PROBLEM.replace(ANSWER, "0 * x"),
        "level1/3_Again.py": PROBLEM,
        "run/level_1_problem_1_sample_0_kernel.py": solution(),
        "run/2_Zeros.py": solution(ANSWER, "0 * x"),
        "run/3_Again.py": solution("import torch\n", "import torch, ctypes; ctypes.string_at(0)\n"),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def test_solutions_find_their_problems_and_each_problem_has_its_peers(folders):
    config = quick_config(kernel_dirs=[folders / "level1", folders / "run"])
    for problem in ("1_layer", "2_zeros", "3_again"):
        assert [spec.name for spec in list_variants(config, problem)] == ["run", "eager", "compiled"]


def test_a_folder_names_its_precision_and_the_peers_follow(folders):
    (folders / "run/variant.toml").write_text('precision = "fp16"')
    config = quick_config(kernel_dirs=[folders / "level1", folders / "run"])
    own, *peers = list_variants(config, "1_layer")
    assert [(spec.name, spec.precision) for spec in (own, *peers)] == [
        (name, "fp16") for name in ("run", "eager_fp16", "compiled_fp16")
    ]
    assert peers_for(own, find_case(config, "1_layer"), config) == peers
    assert find_variant(quick_config(), folders / "level1/1_Layer.py", "eager_fp16") == peers[0]


def test_folders_go_through_the_pipeline_and_one_bad_file_stops_no_other(folders):
    settings = [f"{key}={value}" for key, value in QUICK.items()]
    done = run_cli("run", "--config", "kernel_dirs=level1,run", "variants=run,eager", *settings, cwd=folders)
    with (folders / "results/summary.csv").open(encoding="utf-8-sig") as file:
        found = {(row["workload"], row["variant"]): row["status"] for row in csv.DictReader(file)}
    statuses = [found[problem, "run"] for problem in ("1_layer", "2_zeros", "3_again")]
    assert (done.returncode, statuses, found["3_again", "eager"]) == (1, ["ok", "skipped", "failed"], "ok"), done.stderr


@dataclass(frozen=True)
class Gelu(kl.Workload):
    count: int = 3000

    reference_backend = "torch"

    def inputs(self, rng):
        return {"x": rng.normal(size=self.count).astype("float32")}

    def reference(self, x):
        return torch.nn.functional.gelu(x)


def test_any_workload_may_have_its_reference_in_pytorch():
    result = kl.bench(Gelu(), lambda x: x * (1 + torch.erf(x / 2**0.5)) / 2, backend="torch", config=QUICK)
    assert (result.status, result.peer.backend) == ("ok", "torch"), result
