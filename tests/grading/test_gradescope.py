"""The autograder, run from its zip file as Gradescope runs it."""

import json
import os
import re
import shutil
import site
import subprocess
import sys
import tempfile
from pathlib import Path
from shlex import quote
from zipfile import ZipFile

import jsonschema
import pytest
from grading_support import without_bubblewrap
from support import quick_config, run_cli

from kernel_ladder.errors import InputError
from kernel_ladder.files import write_text
from kernel_ladder.grading.assignment import load_assignment
from kernel_ladder.grading.autograder import CONTAINER_MB, FOR_DATASETS, NOT_FOR_GRADING, memory_mb
from kernel_ladder.grading.gradescope import write_failure
from kernel_ladder.measure.sandbox import Sandbox
from kernel_ladder.workload.oracle import Oracle
from scripts import made_up_class

MANIFEST = """
workload = "gemm"
public.small = { m = 48, n = 48, k = 48 }
hidden.secret_4391 = { m = 3, n = 4391, k = 5 }
marks = [{ name = "Correct", kind = "correct", points = 40 }, { name = "Clean", kind = "sanitizer", points = 10 }]
"""
# It passes only if it can neither read nor write any of these.
LOOKS = """
    const char* places[] = {"source/assignment/assignment.toml", "results/results.json", "submission/kernel.c",
                            "source/kernel_ladder/bundle/kernels/gemm/cpu_simd.c"};
    for (int i = 0; i < 4; ++i) {
        char path[999];
        sprintf(path, "ROOT/%s", places[i]);
        if (!access(path, R_OK) || !access(path, W_OK)) return;
    }
    if (!access("ROOT/results", W_OK) || !geteuid()) return;
"""
# The fields of "Output format" in Gradescope's Autograder Specifications.
VISIBILITY = {"enum": ["hidden", "after_due_date", "after_published", "visible"]}
TEXT, NUMBER, PLAIN = {"type": "string"}, {"type": "number"}, {"const": "text"}


def table(required, **fields):
    return {"type": "object", "required": required, "properties": fields, "additionalProperties": False}


TEST = table(
    [],
    **{"score": NUMBER, "max_score": NUMBER, "name": TEXT, "output": TEXT, "visibility": VISIBILITY},
    status={"enum": ["passed", "failed"]},
)
RESULTS = table(
    ["score"],
    **{"score": NUMBER, "output": TEXT, "visibility": VISIBILITY, "stdout_visibility": VISIBILITY},
    **dict.fromkeys(("output_format", "test_output_format", "test_name_format"), PLAIN),
    tests={"type": "array", "items": TEST},
    leaderboard={"items": table(["name", "value"], name=TEXT, value=NUMBER, order={"enum": ["asc", "desc"]})},
)


@pytest.fixture(scope="module")
def autograder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("course") / "hw"
    assert run_cli("assign", "gemm", folder, "--backend=c").returncode == 0
    write_text(folder / "assignment.toml", MANIFEST)
    assert run_cli("assign", "gemm", folder).returncode == 0
    return folder / "autograder.zip"


@pytest.fixture
def container(autograder):
    """In a folder that other users can enter, which pytest's own are not."""
    with tempfile.TemporaryDirectory() as name, ZipFile(autograder) as archive:
        assert all(archive.getinfo(name).external_attr >> 16 & 0o111 for name in ("setup.sh", "run_autograder"))
        archive.extractall(Path(name, "source"))
        shutil.copy(Path(name, "source/run_autograder"), name)
        yield Path(name)


def run(container, code, python):
    """`python` is the shell's words that stand for the environment's Python."""
    write_text(container / "venv/bin/python", f"#!/bin/sh\n{python}\n")
    (container / "venv/bin/python").chmod(0o755)
    write_text(container / "submission/kernel.c", code)
    command = ["bash", container / "run_autograder"]
    done = subprocess.run(command, capture_output=True, text=True, env=without_bubblewrap(container))
    text = (container / "results/results.json").read_text()
    jsonschema.validate(results := json.loads(text), RESULTS)
    assert done.returncode == 0 and "4391" not in text
    return results


def public_python():
    """One that runs for any user, with this one's packages."""
    if os.geteuid() or not shutil.which("setpriv"):
        pytest.skip("only root can run a submission as another user")
    for python in (sys.executable, f"/usr/bin/python3.{sys.version_info.minor}"):
        command = ["setpriv", "--reuid=65534", "--clear-groups", "env", python, "-c", "import numpy"]
        packages = os.pathsep.join([*site.getsitepackages(), *filter(None, [os.environ.get("PYTHONPATH")])])
        if subprocess.run(command, env={**os.environ, "PYTHONPATH": packages}, capture_output=True).returncode == 0:
            return f'PYTHONPATH=$PYTHONPATH:{quote(packages)} exec {quote(python)} "$@" --config=exclusive=false'
    pytest.skip("no other user can run this Python")


def test_with_no_bubblewrap_a_submission_runs_as_a_user_who_sees_nothing_and_hidden_results_wait(container):
    requirements = {
        re.split(r"[^\w-]", line)[0] for line in (container / "source/requirements.txt").read_text().split()
    }
    assert "numpy" in requirements and not requirements & (NOT_FOR_GRADING | FOR_DATASETS)
    for name in (*NOT_FOR_GRADING, *FOR_DATASETS, "PIL"):
        write_text(container / f"source/{name}.py", "raise ImportError('it is not installed')")
    first = LOOKS.replace("ROOT", str(container)) + made_up_class.TELLS
    results = run(container, made_up_class.kernel("c", first=first), public_python())
    assert [(test["name"], test["score"], test["visibility"]) for test in results.get("tests", ())] == [
        ("Correct: case small", 20, "visible"),
        ("Correct: hidden case 1", 0, "after_published"),
        ("Clean", 0, "after_published"),
    ], results
    assert results["score"] == 20 and "hidden" not in results["output"] and "public cases" not in results["output"]


def test_a_user_who_could_read_a_secret_is_refused(container, monkeypatch):
    public_python()
    monkeypatch.setattr(sys, "executable", shutil.which("true"))
    container.chmod(0o755)
    (container / "scratch/work").mkdir(parents=True)
    with pytest.raises(InputError, match=r"the user nobody can open .*source/assignment; close it with"):
        Sandbox(container / "scratch/work", [container / "source/assignment"], 1, 1, user="nobody").admit_user()


def test_an_autograder_that_is_killed_leaves_a_result(container):
    results = run(container, "", "kill -9 $$")
    assert results["score"] == 0 and "not graded" in results["output"] and "out of memory" in results["output"]


def test_one_that_cannot_start_says_why_but_not_what_is_hidden(container):
    write_text(container / "source/assignment/assignment.toml", MANIFEST.replace("k = 5", "k = -4391"))
    results = run(container, "", f'exec {quote(sys.executable)} "$@"')
    assert "not graded" in results["output"] and "k must be" in results["output"]


def test_a_reason_keeps_a_number_that_only_starts_like_a_hidden_one(tmp_path):
    write_text(tmp_path / "assignment.toml", MANIFEST)
    write_failure(tmp_path / "results.json", "n=4,391 needs 3.5 GB", tmp_path / "assignment.toml")
    assert json.loads((tmp_path / "results.json").read_text())["output"].endswith("n=… needs 3.5 GB")


@pytest.mark.parametrize(
    "workload", ["normalize", *(pytest.param(one, marks=pytest.mark.opt_in) for one in ("mlp", "attention"))]
)
def test_a_new_assignment_fits_the_default_container(tmp_path, workload):
    done = run_cli("assign", workload, "hw", "--backend=c", cwd=tmp_path)
    assert done.returncode == 0 and "Autograder Settings" not in done.stdout, done.stderr
    assignment = load_assignment(tmp_path / "hw/assignment.toml", quick_config())
    assert memory_mb(Oracle(case, quick_config()) for case in assignment.cases.values()) <= CONTAINER_MB
    assert assignment.hidden[0].parameters != assignment.public[0].parameters


def test_one_that_does_not_fit_says_what_to_choose(autograder, tmp_path):
    folder = shutil.copytree(autograder.parent, tmp_path / "hw")
    write_text(folder / "assignment.toml", "limits.time_s = 120" + MANIFEST.replace("48", "4096"))
    said = run_cli("assign", "gemm", folder).stdout
    assert "need about 2,014 MB" in said and "timeout to 16 minutes" in said


def test_one_for_cuda_installs_pips_nvcc_on_an_image_with_no_toolkit(tmp_path):
    assert run_cli("assign", "gemm", tmp_path / "hw", "--backend=cuda").returncode == 0
    with ZipFile(tmp_path / "hw/autograder.zip") as archive:
        [choice] = [line for line in archive.read("setup.sh").decode().splitlines() if "package=" in line]
    command = [shutil.which("bash"), "-c", f'{choice}; echo "$package"']
    package = subprocess.run(command, env={"PATH": ""}, capture_output=True, text=True, cwd=tmp_path).stdout
    assert re.fullmatch(r"cuda-toolkit\[nvcc,[\w,]+\]==[\d.*]+\n", package)
