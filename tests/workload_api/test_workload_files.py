"""A workload in a file of the user's: the commands on it, and how its mistakes are named."""

import json
import sys
from importlib import import_module

import numpy as np
import pytest
import scipy.special
from support import quick_config, run_bench, run_cli

import kernel_ladder as kl
from kernel_ladder.measure.record import Record
from kernel_ladder.workload.cases import Case, find_case
from kernel_ladder.workload.oracle import Oracle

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


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "softmax.py").write_text(SOFTMAX)
    (tmp_path / "mine.py").write_text(MINE)
    return tmp_path


def test_each_ladder_gets_its_own_helper_as_it_is_now(tmp_path):
    def factor_seen(name, factor):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "scaling.py").write_text(f"FACTOR = {factor}\n")
        if not (file := tmp_path / name / "workload.py").exists():
            file.write_text(f"from scaling import FACTOR\n{SOFTMAX}")
        ladder = find_case(quick_config(), file).ladder
        assert tmp_path / name / "scaling.py" in ladder.code_files
        return ladder.module.FACTOR

    assert [factor_seen("one", 1), factor_seen("two", 2), factor_seen("one", 3)] == [1, 2, 3]


def test_a_record_takes_an_infinite_field_and_score_and_none_of_what_the_workload_prints(folder):
    extra = "    order: float = float('inf')\n    def score(self, outputs): return {'psnr': self.order, 'a': 1}\n"
    noisy = SOFTMAX.replace("    cases =", f"{extra}    cases =").replace(
        "        powers =", "        print(); powers ="
    )
    from_c = "print('here'); ctypes.CDLL(None).puts(b'from C')"
    (folder / "softmax.py").write_text(noisy.replace("print()", from_c) + "import ctypes; print('imported')\n")
    (folder / "mine").mkdir()
    (folder / "mine" / "mine.py").write_text(MINE)
    done = run_bench("softmax.py", "mine.py", "--against", "mine/mine.py", "--json", cwd=folder)
    record = Record.from_json(done.stdout, done.stderr)
    assert (record.worst.parameters["order"], record.worst.score) == ("Infinity", {"a": 1})
    assert (record.variant, json.loads(done.stdout)["against"]["variant"]) == ("mine.py", "mine/mine.py")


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
        Oracle(find_case(config, tmp_path / "softmax.py"), config).self_test("fp32")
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
    monkeypatch.setattr("kernel_ladder.workload.input_sets.WORTH_STORING_S", -1)
    config = quick_config(cache_dir=str(tmp_path / "cache"))
    Oracle(Case.of(import_module("workload").Softmax()), config).expected(0)
    del sys.modules["workload"]
    assert not (tmp_path / "cache").exists()
    Oracle(find_case(config, tmp_path), config).expected(0)
    assert list((tmp_path / "cache").rglob("*.arrays"))


def test_a_users_array_sets_the_sizes_and_a_wrong_result_is_saved_beside_the_right_one(folder):
    x = np.asfortranarray(np.random.default_rng(1).normal(size=(5, 300)))
    np.save(folder / "x.npy", x)
    (folder / "mine.py").write_text(MINE.replace("    return", "    powers[:, -1] *= x.shape[1] != 300\n    return"))
    done = run_bench("softmax.py", "mine.py", "--set", "x=x.npy", "--save", "out.npz", "--json", cwd=folder)
    assert done.returncode == 1, done.stderr
    assert json.loads(done.stdout)["results"][0]["parameters"] == {"rows": 5, "columns": 300, "x": "x.npy"}
    with np.load(folder / "out.npz") as saved:
        np.testing.assert_allclose(saved["expected_output"], scipy.special.softmax(x, -1), rtol=1e-5)
        assert not saved["output"][:, -1].any()


def test_bench_takes_its_cases_from_a_config_file(folder):
    (folder / "c.yaml").write_text("cases: [tiny]\nparameters: {softmax: {tiny: {rows: 2}}}\n")
    done = run_bench("softmax.py", "mine.py", "--configfile", "c.yaml", "--json", cwd=folder)
    assert [(result["case"], result["sizes"]["rows"]) for result in json.loads(done.stdout)["results"]] == [("tiny", 2)]


def test_list_and_version(folder):
    listed = run_cli("list", "--config", "kernel_dirs=softmax.py", cwd=folder).stdout
    assert "softmax\n  cases     square, ragged\n  variants  none\n  peers     reference" in listed
    assert "inner_product" in run_cli("list", "gemm").stdout
    assert run_cli("--version").stdout == f"kernel-ladder {kl.__version__}\n"


def test_a_rival_file_gets_the_precision_unless_it_states_its_own(folder):
    for keys, expected in (("", "fp64"), ('# precision = "fp32"\n', "fp32")):
        (folder / "old.py").write_text(keys + MINE)
        done = run_bench("softmax.py", "mine.py", "--against", "old.py", "--precision", "fp64", "--json", cwd=folder)
        found = json.loads(done.stdout)
        assert (found["precision"], found["against"]["precision"], done.returncode) == ("fp64", expected, 0)


def test_new_takes_a_config_that_speaks_of_a_workload_given_by_its_path(folder):
    (folder / "c.yaml").write_text("parameters: {softmax: {square: {rows: 2}}}\n")
    done = run_cli("new", "softmax.py", "mine.c", "--configfile", "c.yaml", cwd=folder)
    assert done.returncode == 0, done.stderr
    assert "rows = 2" in (folder / "mine.c").read_text()
