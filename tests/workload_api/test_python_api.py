"""kl.bench and kl.check, from a test, a script and a notebook."""

import os
import subprocess
import sys
from dataclasses import dataclass
from unittest import SkipTest

import numpy as np
import pytest
from support import QUICK, gpu_absence

import kernel_ladder as kl

CELL = f"""
from dataclasses import dataclass
import numpy as np
import kernel_ladder as kl

@dataclass(frozen=True)
class Norms(kl.Workload):
    rows: int = 50

    def inputs(self, rng):
        return {{"x": rng.normal(size=(self.rows, 30)).astype("float32")}}

    def reference(self, x):
        return np.linalg.norm(x, axis=1)

def squares(x):
    return x * x

def solve(x):
    return np.sqrt(squares(x).sum(1))

CONFIG = {QUICK!r}
"""


@dataclass(frozen=True)
class Scaled(kl.Workload):
    count: int = 2000

    def inputs(self, rng):
        return {"x": rng.normal(size=self.count).astype("float32")}

    def reference(self, x):
        return 3 * x


def triple(x):
    return x + x + x


def test_a_function_is_timed_in_a_fresh_process_beside_the_reference():
    here = os.getpid()
    result = kl.bench(Scaled(), lambda x: triple(x) if os.getpid() != here else x, config=QUICK)
    assert (result.status, result.reason) == ("ok", "")
    assert result.speedup_vs_peer == result.peer.worst.kernel.median_ms / result.kernel_ms
    assert result.record.worst.interleaved == result.peer.worst.interleaved != ""
    assert "reference (" in repr(result)


def test_check_teaches_and_a_wrong_result_has_no_time():
    def forgets_the_tail(x):
        return np.where(np.arange(len(x)) < len(x) // 4 * 4, 3 * x, 0)

    kl.check(Scaled(), triple, config=QUICK)
    with pytest.raises(AssertionError, match=r"output\[0\] is 0, expected .* \[on count=3\]"):
        kl.check(Scaled(), forgets_the_tail, config=QUICK)
    result = kl.bench(Scaled(), forgets_the_tail, config=QUICK)
    assert (result.status, result.kernel_ms, result.speedup_vs_peer) == ("incorrect", None, None)
    assert result.expected["output"].any() and not result.outputs["output"].any()


def test_a_functions_error_has_its_line_and_stays_text_in_a_notebook():
    def broken(x):
        raise ValueError("<b>no</b>")

    result = kl.bench(Scaled(), broken, config=QUICK)
    assert f"test_python_api.py, line {broken.__code__.co_firstlineno + 1}" in result.reason
    assert "&lt;b&gt;no" in result._repr_html_()


@pytest.mark.skipif(not gpu_absence(), reason="there is a GPU")
def test_a_check_that_could_not_run_is_no_pass():
    with pytest.raises(SkipTest, match="no NVIDIA GPU"):
        kl.check("gemm", "hopper", config=QUICK)


def test_a_script_with_no_main_guard_runs_once(tmp_path):
    (tmp_path / "script.py").write_text(CELL + "print('begun')\nprint(kl.bench(Norms(), solve, config=CONFIG))")
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.startswith("begun\nnorms solve, case default") and "begun" not in done.stderr, done.stderr
    assert ": ok\n" in done.stdout


def test_cells_of_a_real_ipython_kernel(tmp_path):
    sources = [
        CELL,
        "kl.bench(Norms(rows=20), solve, config=CONFIG)",
        "def squares(x):\n    return x\n\nprint(kl.bench(Norms(), solve, config=CONFIG).status)",
    ]
    nbformat, nbclient = map(pytest.importorskip, ("nbformat", "nbclient"))
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in sources])
    nbclient.NotebookClient(notebook, timeout=200, resources={"metadata": {"path": tmp_path}}).execute()
    shown = notebook.cells[1].outputs[-1]["data"]
    assert ": ok</b><table>" in shown["text/html"] and "reference (" in shown["text/plain"]
    assert "incorrect\n" in [output.get("text") for output in notebook.cells[2].outputs]
