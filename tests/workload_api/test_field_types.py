"""Fields that JSON has no type for: tuples, enums, paths, functions and NumPy's numbers."""

import json
import shlex
import subprocess
import sys
import tomllib

import numpy as np
import pytest
from one_file import DOUBLE, HEAD, write_workload
from support import QUICK, quick_config, run_bench, run_cli, run_variant

import kernel_ladder as kl
from kernel_ladder.config import load_config, split_assignments
from kernel_ladder.report.rows import make_rows
from kernel_ladder.variant.finding import find_variant
from kernel_ladder.workload.cases import find_case, list_cases
from kernel_ladder.workload.oracle import Oracle

SIGNED = """
from enum import Enum
from pathlib import Path

class Sign(Enum):
    PLUS, MINUS = "plus", "minus"

@dataclass(frozen=True)
class Signed(kl.Workload):
    shape: tuple[int, ...] = (40, 50)
    weights: tuple[float, ...] = (0.5, 2)
    sign: Sign = Sign.PLUS
    notes: Path = Path("notes.txt")
    kind: type = np.float32

    def inputs(self, rng):
        return {"x": rng.normal(size=self.shape).astype(self.kind)}

    def reference(self, x):
        assert self.notes.suffix == ".txt" and callable(self.kind)
        return x * sum(self.weights) * {Sign.PLUS: 1, Sign.MINUS: -1}[self.sign]
"""
SOLVE = """
#include <string.h>
void solve(const float* x, float* output, const int* shape, const double* weights, const char* sign) {
    for (int i = 0; i < shape[0] * shape[1]; ++i)
        output[i] = x[i] * (weights[0] + weights[1]) * (strcmp(sign, "minus") ? 1 : -1);
}
"""


@pytest.fixture
def folder(tmp_path):
    write_workload(tmp_path / "signed", SIGNED)
    (tmp_path / "mine.c").write_text(SOLVE)
    return tmp_path


def test_they_reach_a_solve_the_peer_and_the_record(folder):
    done = run_bench("./signed", "mine.c", "--against=reference", "--set=sign=Minus", "--json", cwd=folder)
    found = json.loads(done.stdout)
    assert (found["status"], found["against"]["status"]) == ("ok", "ok"), done.stdout
    stored = found["results"][0]["parameters"]
    assert (stored["shape"], stored["sign"], stored["notes"]) == ([40, 50], "minus", "notes.txt")
    again = find_case(quick_config(), folder / "signed").changed(stored).instance()
    assert (again.sign.name, again.notes.name, again.kind) == ("MINUS", "notes.txt", np.float32)


def test_the_suggested_run_has_the_same_case(folder):
    done = run_bench("./signed", "mine.c", "--set=sign=minus", "--set=notes=other.txt", cwd=folder)
    setting = shlex.split(done.stdout.splitlines()[-1])[-1]
    case = find_case(load_config(split_assignments([setting]), workloads=["signed"]), folder / "signed")
    assert (case.parameters["sign"].name, case.parameters["notes"].name) == ("MINUS", "other.txt")


def test_a_wrong_choice_lists_the_right_ones(folder):
    with pytest.raises(kl.InputError, match="unknown sign 'both'; choose from: minus, plus"):
        find_case(quick_config(), folder / "signed").changed({"sign": "both"})


def test_sizes_in_a_tuple_get_check_shapes(folder):
    oracle = Oracle(find_case(quick_config(), folder / "signed"), quick_config())
    assert [(part.shape["shape"], part.shape["weights"]) for part in oracle.check_shapes()][:3] == [
        ([3, 5], [0.5, 2]),
        ([40, 46], [0.5, 2]),
        ([7, 1025], [0.5, 2]),
    ]


def test_an_assignment_has_them_in_its_starter_and_hides_another_shape(folder):
    done = run_cli("assign", "./signed", "hw", "--backend=c", cwd=folder)
    assert done.returncode == 0, done.stderr
    assert "const int* shape, const double* weights, const char* sign" in (folder / "hw/starter/kernel.c").read_text()
    manifest = tomllib.loads((folder / "hw/assignment.toml").read_text())
    assert manifest["public"]["default"]["sign"] == "plus"
    assert manifest["hidden"]["other"]["shape"] != manifest["public"]["default"]["shape"]


def test_a_size_may_be_one_of_numpys_integers(tmp_path):
    double = type(find_case(quick_config(), write_workload(tmp_path / "double", DOUBLE)).instance())(np.int64(300))
    kl.check(double, lambda x, count: 2 * x[:count], config=QUICK)
    with pytest.raises(AssertionError, match=r"on count=3\]"):
        kl.check(double, lambda x, count: (2 + (count < 300)) * x, config=QUICK)


def test_a_variant_that_states_no_precision_gets_each_cases_own_type(tmp_path):
    field = '    dtype: str = "float32"\n'
    cases = '    cases = {name: {"dtype": name} for name in ("float32", "float64", "float16")}\n'
    text = DOUBLE.replace('"float32"', "self.dtype").replace("300\n", f"300\n{field}{cases}")
    ladder = write_workload(tmp_path / "double", text)
    (tmp_path / "mine.py").write_text("def solve(x, dtype):\n    assert x.dtype == dtype\n    return x + x\n")
    (tmp_path / "narrow.py").write_text("def solve(x):\n    return 2 * x.astype('float32')\n")
    config = quick_config()

    def run(name, precision=None):
        return run_variant(find_variant(config, ladder, name, precision), list_cases(config, ladder), config)

    records = [run(tmp_path / "mine.py"), run("reference")]
    found = [(row.precision, row.best_peer.precision) for row in make_rows(records) if row.name == "mine"]
    assert found == [(name, name) for name in ("fp32", "fp64", "fp16")]
    assert [result.status for result in run(tmp_path / "narrow.py").results] == ["ok", "incorrect", "ok"]
    stated = run(tmp_path / "narrow.py", "fp32")
    assert {(result.status, result.precision) for result in stated.results} == {("ok", "fp32")}


def test_a_scripts_workload_with_postponed_annotations_has_its_peer(tmp_path):
    bench = f"print(kl.bench(Signed(sign=Sign.MINUS), lambda x: -2.5 * x, config={QUICK!r}).peer.status)"
    (tmp_path / "script.py").write_text(f"from __future__ import annotations\n{HEAD}{SIGNED}{bench}")
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "ok\n", done.stderr
