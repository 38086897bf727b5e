"""A user's workload: what the harness derives for it, what it refuses, and how it says so."""

import json
import sys
from dataclasses import dataclass
from functools import partial
from importlib import import_module

import ml_dtypes
import numpy as np
import pytest
import scipy.special
from support import QUICK, quick_config, run_bench, run_cli

import kernel_ladder as kl
from kernel_ladder.measure import memory, store
from kernel_ladder.measure.record import Record
from kernel_ladder.measure.task import Task
from kernel_ladder.spec.cases import Case, find_case
from kernel_ladder.spec.precision import PRECISIONS, precision_of, satisfies

SOFTMAX = """\
from dataclasses import dataclass
import kernel_ladder as kl
import numpy as np

@dataclass(frozen=True)
class Softmax(kl.Workload):
    rows: int = 40
    columns: int = 24

    cases = {"square": {}, "ragged": {"rows": 33, "columns": 771}}

    def inputs(self, rng):
        return {"x": rng.normal(0, 5, (self.rows, self.columns)).astype("float32")}

    def reference(self, x):
        powers = np.exp(x - x.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)
"""
MINE = """\
import numpy as np
def solve(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)
"""


@dataclass(frozen=True)
class Softmax(kl.Workload):
    rows: int = 8
    columns: int = 50_000

    def inputs(self, rng):
        return {"x": rng.normal(0, 5, (self.rows, self.columns)).astype("float32")}

    def reference(self, x):
        return scipy.special.softmax(x, axis=-1)


@dataclass(frozen=True)
class Product(kl.Workload):
    m: int = 40
    k: int = 4096
    rectified: bool = False

    def inputs(self, rng):
        return {name: rng.uniform(-1, 1, (self.m, self.k)).astype("float32") for name in "ab"}

    def reference(self, a, b):
        return np.maximum(a @ b.T, 0) if self.rectified else a @ b.T


def task_of(workload):
    return Task(Case.of(workload), quick_config())


def accepts(task, output, precision="fp32"):
    try:
        task.check(0, {"output": np.asarray(output)}, precision)
    except kl.WrongResult:
        return False
    return True


def narrowed(array, dtype):
    return array.astype(dtype).astype(np.float32)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "softmax.py").write_text(SOFTMAX)
    (tmp_path / "mine.py").write_text(MINE)
    return tmp_path


def test_a_wide_softmax_accepts_a_running_sum_and_rejects_small_faults():
    task = task_of(Softmax())
    x = task.inputs(0)["x"]
    powers = np.exp(x - x.max(-1, keepdims=True))
    right = powers / np.cumsum(powers, -1, dtype=np.float32)[:, -1:]
    assert accepts(task, right)
    assert not accepts(task, np.where(right < 1e-8, 0, right))
    assert not accepts(task, scipy.special.softmax(narrowed(x, np.float16), -1))
    for precision in ("fp32", "tf32", "fp16", "bf16"):
        assert not accepts(task, 0 * right, precision)
        assert task.prove(precision) == []


@pytest.mark.parametrize(("precision", "dtype"), [("fp16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_narrow_arithmetic_passes_only_as_what_it_is(precision, dtype):
    softmax, product = task_of(Softmax(64, 1000)), task_of(Product())
    outputs = (
        scipy.special.softmax(narrowed(softmax.inputs(0)["x"], dtype), -1),
        narrowed(product.inputs(0)["a"], dtype) @ narrowed(product.inputs(0)["b"], dtype).T,
    )
    for task, output in zip((softmax, product), outputs, strict=True):
        assert accepts(task, output.astype(dtype), precision)
        assert not accepts(task, output, "fp32")
        assert accepts(task, output, "fp16") == (precision == "fp16")


@pytest.mark.parametrize("workload", [Product(), Product(rectified=True), Product(m=1, k=100_000)])
def test_a_product_accepts_a_running_sum_but_not_as_fp64(workload):
    task = task_of(workload)
    a, b = task.inputs(0).values()
    running = np.cumsum(a[:, None] * b, axis=-1, dtype=np.float32)[..., -1]
    output = np.maximum(running, 0) if workload.rectified else running
    assert accepts(task, output)
    assert not accepts(task, output, "fp64")
    assert accepts(task, task.expected(0)["output"] * (1 + 2e-16), "fp64")


@pytest.mark.parametrize(
    ("exact", "usual"),
    [
        (lambda x: x * scipy.special.ndtr(x), lambda x: x / 2 * (1 + scipy.special.erf(x * 0.5**0.5))),
        (np.exp, lambda x: np.exp2(x * np.float32(np.log2(np.e)))),
        (lambda x: (x * x).mean(), lambda x: np.cumsum(x * x)[-1] / np.float32(x.size)),
    ],
    ids=["gelu", "exp", "mean_square"],
)
def test_a_kernels_usual_formula_passes_where_the_reference_is_closer(exact, usual):
    class Operation(Softmax):
        def reference(self, x):
            return exact(x)

    task = task_of(Operation(200, 700))
    x = task.inputs(0)["x"]
    assert accepts(task, usual(x))
    assert not accepts(task, usual(x) * np.float32(1.0005))


def test_a_reference_that_needs_a_positive_definite_matrix_gets_a_tolerance():
    class Cholesky(Softmax):
        def inputs(self, rng):
            return {
                "x": (1 + np.diag(rng.uniform(0.01, 9, self.rows) * (np.arange(self.rows) == 0) + 0.01)).astype("f")
            }

        def reference(self, x):
            return np.linalg.cholesky(x)

    assert task_of(Cholesky(64)).prove("fp32") == []


def test_each_ladder_gets_its_own_helper_as_it_is_now(tmp_path):
    def factor_seen(name, factor):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "scaling.py").write_text(f"FACTOR = {factor}\n")
        if not (file := tmp_path / name / "workload.py").exists():
            file.write_text(f"from scaling import FACTOR\n{SOFTMAX}")
        ladder = find_case(quick_config(), file).ladder
        assert tmp_path / name / "scaling.py" in ladder.source_files()
        return ladder.module.FACTOR

    assert [factor_seen("one", 1), factor_seen("two", 2), factor_seen("one", 3)] == [1, 2, 3]


def test_check_shapes_fall_around_a_boundary_and_keep_the_cases_remainders():
    shapes = [tuple(part.shape.values()) for part in task_of(Softmax(4096 + 5, 50_257)).check_shapes()]
    assert shapes == [(3, 5), (127, 125), (128, 256), (129, 131), (128 + 5, 128 + 81)]


def test_sizes_that_the_workload_refuses_are_no_check_shapes():
    class Even(Softmax):
        def reference(self, x):
            return x.reshape(self.rows, 2, -1).sum(1)

    assert [part.shape["columns"] for part in task_of(Even(16, 512)).check_shapes()] == [256, 128]


class Constant(Softmax):
    def reference(self, x):
        return np.ones_like(x)


class Zeros(Softmax):
    def reference(self, x):
        return np.maximum(-np.abs(x), 0)


class Loose(Softmax):
    def tolerance(self, precision):
        return kl.Tolerance(1e-2, absolute=1.0)


class NotANumber(Softmax):
    def reference(self, x):
        return x * np.nan


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Constant, "does not depend on its inputs"),
        (Zeros, "is all zeros"),
        (Loose, "accepts all zeros"),
        (NotANumber, "gives NaN"),
    ],
)
def test_a_workload_that_cannot_judge_is_refused(kind, message):
    with pytest.raises(kl.InputError, match=message):
        task_of(kind(16, 64)).prove("fp32")


@pytest.mark.parametrize("judge", [np.allclose, partial(np.testing.assert_allclose, rtol=1e-5)])
def test_a_check_may_be_written_as_a_test_is(judge):
    class Checked(Softmax):
        def check(self, outcome):
            return judge(outcome.outputs["output"], outcome.expected["output"])

    task = task_of(Checked(16, 64))
    assert task.prove("fp32") == []
    assert accepts(task, task.expected(0)["output"]) and not accepts(task, task.expected(1)["output"])


def test_a_record_takes_an_infinite_field_and_score_and_none_of_what_the_workload_prints(folder):
    extra = "    order: float = float('inf')\n    def score(self, outputs): return {'psnr': self.order, 'a': 1}\n"
    noisy = SOFTMAX.replace("    cases =", f"{extra}    cases =").replace(
        "        powers =", "        print(); powers ="
    )
    (folder / "softmax.py").write_text(noisy.replace("print()", "print('here')"))
    (folder / "mine").mkdir()
    (folder / "mine" / "mine.py").write_text(MINE)
    done = run_bench("softmax.py", "mine.py", "--against", "mine/mine.py", "--json", cwd=folder)
    record = Record.from_json(done.stdout, done.stderr)
    assert (record.worst.parameters["order"], record.worst.score) == ("Infinity", {"a": 1})
    assert (record.variant, json.loads(done.stdout)["against"]["variant"]) == ("mine.py", "mine/mine.py")


def test_an_expected_infinity_must_be_met():
    class Masked(Softmax):
        def reference(self, x):
            return np.where(x > 0, x, -np.inf)

    task = task_of(Masked(16, 64))
    right = task.expected(0)["output"].astype(np.float32)
    assert accepts(task, right) and not accepts(task, np.nan_to_num(right))
    assert task.prove("fp32") == []


@dataclass(frozen=True)
class Mixed(kl.Workload):
    count: int = 300

    def inputs(self, rng):
        values = rng.normal(size=self.count).astype(ml_dtypes.bfloat16)
        codes = rng.normal(size=self.count).astype(ml_dtypes.float8_e4m3fn)
        large = rng.integers(2**60, 2**61, self.count)
        return {"values": values, "codes": codes, "keep": rng.random(self.count) < 0.5, "large": large, "gain": 1.5}

    def reference(self, values, codes, keep, large, gain):
        scaled = np.where(keep, values * gain, codes)
        return {"scaled": scaled, "positive": values > 0, "next": large + 1, "total": np.abs(scaled).sum()}


def solve_mixed(values, codes, keep, large, gain):
    scaled = np.where(keep, values.astype("float32") * gain.astype("float32"), codes.astype("float32"))
    return {"scaled": scaled, "positive": values > 0, "next": large + 1, "total": np.abs(scaled).sum()}


def test_inputs_and_outputs_of_every_kind():
    kl.check(Mixed(), solve_mixed, config=QUICK)
    with pytest.raises(AssertionError, match=r"next\[0\] is \d+, expected"):
        kl.check(Mixed(), lambda **inputs: solve_mixed(**inputs) | {"next": inputs["large"]}, config=QUICK)


def test_a_lone_file_is_benched_against_its_reference(folder):
    done = run_bench("softmax.py", "mine.py", "--case", "ragged", cwd=folder)
    assert done.returncode == 0, done.stderr
    assert "softmax mine, case ragged" in done.stdout and "reference (" in done.stdout
    assert not list(folder.rglob("*.pyc"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("    def reference(self, x):", "    def reference(self, x)", "softmax.py, line 15: SyntaxError"),
        ("import numpy as np", "import nampy as np", "softmax.py, line 3: ModuleNotFoundError"),
        ("rng.normal", "rng.nomal", "softmax.py, line 13: AttributeError"),
        ("x.max(-1, ", "x.max(7, ", "softmax.py, line 16: AxisError"),
        (
            "def reference(self, x)",
            "def reference(self, y)",
            "softmax.py, line 15: reference() has the wrong parameters",
        ),
        ("        return powers /", "        powers /", "softmax.py, line 15: reference() must return an array"),
        ("    cases =", "    tolerance = -1\n    cases =", "tolerance must be a number from 0 up"),
        ("    cases =", "    def flops(self, x): ...\n    cases =", "softmax.py, line 10: flops() has the wrong"),
        ("    cases =", "    flops = float('nan')\n    cases =", "flops must be a count"),
        ("    cases =", "    output_layout = {'output': (8,)}\n    cases =", "must give {"),
        ("    cases =", "    check_shapes = [{'rows': 2}]\n    cases =", "must give instances"),
        ("    cases =", "    reference_backend = 'jax'\n    cases =", "unknown reference_backend"),
        ("    cases =", "    check: bool = True\n    cases =", "has a field 'check'"),
        ("@dataclass(frozen=True)\n", "", "@dataclass"),
        ("(kl.Workload)", "", "no class that extends"),
        ('"rows": 33', '"row": 33', "did you mean 'rows'"),
        ("rng.normal", "np.random.default_rng(0).normal", "does not depend on its inputs"),
    ],
)
def test_a_mistake_in_the_file_is_one_line(tmp_path, old, new, message):
    (tmp_path / "softmax.py").write_text(SOFTMAX.replace(old, new))
    with pytest.raises(kl.InputError) as raised:
        config = quick_config()
        Task(find_case(config, tmp_path / "softmax.py"), config).prove("fp32")
    assert message in str(raised.value) and "\n" not in str(raised.value)


def test_the_suggested_run_names_a_points_whole_case(folder):
    (folder / "softmax.py").write_text(SOFTMAX.replace('"square": {}', '"square": {"rows": [2, 3]}'))
    assert "--config cases=square kernel_dirs=softmax.py" in run_bench("softmax.py", "mine.py", cwd=folder).stdout


def test_a_mistake_names_its_ladder(tmp_path):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "workload.py").write_text("def (")
    with pytest.raises(kl.InputError, match=r"broken/workload\.py, line 1"):
        find_case(quick_config(), tmp_path / "broken")


def test_a_crash_names_the_variants_line_and_shows_no_stack_of_ours(folder):
    (folder / "mine.py").write_text("import ctypes\ndef solve(x):\n    ctypes.string_at(0)\n")
    done = run_bench("softmax.py", "mine.py", cwd=folder)
    assert "(signal 11), called from mine.py, line 3" in done.stdout
    assert not done.stderr


def test_a_class_that_the_user_imported_stores_nothing_under_its_files_hash(tmp_path, monkeypatch):
    (tmp_path / "workload.py").write_text(SOFTMAX)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(store, "WORTH_STORING_S", -1)
    config = quick_config(cache_dir=str(tmp_path / "cache"))
    Task(Case.of(import_module("workload").Softmax()), config).expected(0)
    del sys.modules["workload"]
    assert not (tmp_path / "cache").exists()
    Task(find_case(config, tmp_path), config).expected(0)
    assert list((tmp_path / "cache").rglob("*.npz"))


def test_a_users_array_sets_the_sizes_and_a_wrong_result_is_saved_beside_the_right_one(folder):
    x = np.asfortranarray(np.random.default_rng(1).normal(size=(5, 300)))
    np.save(folder / "x.npy", x)
    (folder / "mine.py").write_text(MINE.replace("    return", "    powers[:, 299:] = 0\n    return"))
    done = run_bench("softmax.py", "mine.py", "--set", "x=x.npy", "--save", "out.npz", "--json", cwd=folder)
    assert done.returncode == 1, done.stderr
    assert json.loads(done.stdout)["results"][0]["parameters"] == {"rows": 5, "columns": 300, "x": "x.npy"}
    with np.load(folder / "out.npz") as saved:
        np.testing.assert_allclose(saved["expected_output"], scipy.special.softmax(x, -1), rtol=1e-5)
        assert not saved["output"][:, -1].any()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x", np.zeros(7), r"has the shape \(7,\)"),
        ("x", np.full((2, 2), 1e300), "cannot hold"),
        ("x", np.array([["a"]]), "holds <U1"),
        ("x", np.array([[None]]), "not a whole .npy file"),
        ("y", np.zeros((2, 2)), "unknown parameter or input 'y'"),
    ],
)
def test_a_bad_array_is_named(tmp_path, name, content, message):
    np.save(tmp_path / "given.npy", content)
    with pytest.raises(kl.InputError, match=message):
        Task(Case.of(Softmax()).changed({name: str(tmp_path / "given.npy")}), quick_config()).inputs(0)


def test_bench_takes_its_cases_from_a_config_file(folder):
    (folder / "c.yaml").write_text("cases: [tiny]\nparameters: {softmax: {tiny: {rows: 2}}}\n")
    done = run_bench("softmax.py", "mine.py", "--configfile", "c.yaml", "--json", cwd=folder)
    assert [(result["case"], result["sizes"]["rows"]) for result in json.loads(done.stdout)["results"]] == [("tiny", 2)]


def test_list_and_version(folder):
    listed = run_cli("list", "--config", "kernel_dirs=softmax.py", cwd=folder).stdout
    assert "softmax\n  cases     square, ragged\n  variants  none\n  peers     reference" in listed
    assert "inner_product" in run_cli("list", "gemm").stdout
    assert run_cli("--version").stdout == f"kernel-ladder {kl.__version__}\n"


def test_precision_is_a_partial_order():
    below = {name: {other for other in PRECISIONS if satisfies(name, other)} for name in PRECISIONS}
    assert below["tf32"] == {"tf32", "fp16", "bf16"}
    assert (below["fp16"], below["bf16"]) == ({"fp16"}, {"bf16"})
    assert below["exact"] > below["fp64"] > below["fp32"] > below["tf32"]
    assert [precision_of("int8", dtype) for dtype in ("int32", "float64", "float16")] == ["exact", "fp64", "fp16"]


def test_a_cgroups_limit_refuses_a_large_case(tmp_path, monkeypatch):
    (tmp_path / "user" / "job").mkdir(parents=True)
    (tmp_path / "user" / "memory.max").write_text("500000000\n")
    (tmp_path / "user" / "job" / "memory.max").write_text("max\n")
    (tmp_path / "membership").write_text("0::/user/job\n")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "membership")
    with pytest.raises(kl.InputError, match=r"half of the cgroup's 0\.5 GB"):
        Task(find_case(quick_config(), "gemm"), quick_config())


def test_ulimit_refuses_a_large_case(monkeypatch):
    monkeypatch.setattr(memory.resource, "getrlimit", lambda kind: (10**9, 10**9))
    with pytest.raises(kl.InputError, match="half of ulimit"):
        Task(find_case(quick_config(), "gemm"), quick_config())
