"""The real pipeline, as a user runs it."""

import json
import os
import shutil
import signal
import subprocess
import sys
from fcntl import LOCK_EX, flock

import numpy
import psutil
import pytest
from pipeline.folders import (
    QUICK_FILE,
    SNAKEMAKE,
    WRONG,
    add_variant,
    modified_times,
    snakemake,
    summary_rows,
)
from support import CACHE_DIR, gpu_absence

from kernel_ladder.paths import ROOT
from kernel_ladder.pipeline import session


def test_the_quick_config_runs_every_workload_and_then_has_nothing_to_do(tmp_path):
    folder = tmp_path / 'it\'s a "Földer" $(x)'
    folder.mkdir()
    config = ["--configfile", QUICK_FILE, "--config", "variants=cpu,naive", "exclusive=false", f"cache_dir={CACHE_DIR}"]
    config.append("cases=minibatch,uint8,ragged,test10,sparse")  # One for each workload; .ci/try-wheel runs them all.
    done = snakemake(folder, *config)
    assert done.returncode == 0, done.stderr
    assert "results/report/index.html" in done.stdout
    rows = summary_rows(folder)
    assert {row["workload"] for row in rows} == {"mlp", "normalize", "gemm", "cnn", "conv"}
    statuses = {(row["variant"], row["status"]) for row in rows}
    assert statuses == {("cpu", "ok"), ("naive", "skipped" if gpu_absence() else "ok")}

    before = modified_times(folder)
    assert "Nothing to be done" in snakemake(folder, *config).stderr
    assert modified_times(folder) == before


def test_snakemakes_views_of_the_workflow_need_no_cores(tmp_path):
    command = [sys.executable, "-m", "snakemake", "--snakefile", ROOT / "Snakefile", "--dag", "dot", "gemm_cpu"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "gemm/cpu" in done.stdout


def test_a_failure_costs_only_the_exit_status_and_one_variant_can_be_retimed(tmp_path):
    add_variant(tmp_path, "good ü")
    add_variant(tmp_path, "bad", WRONG)
    done = snakemake(tmp_path, "good ü", "bad", "--configfile", "test.yaml")
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1] == "kernel-ladder: 1 of 2 variants failed or gave a wrong result"
    assert {(row["variant"], row["status"]) for row in summary_rows(tmp_path)} == {
        ("good ü", "ok"),
        ("bad", "incorrect"),
    }
    assert (tmp_path / "results/report/index.html").is_file()

    record = tmp_path / "results/gemm/good ü.json"
    before = json.loads(record.read_bytes())["results"]
    shutil.rmtree(tmp_path / ".snakemake")  # What is due does not rest on Snakemake's own notes.
    done = snakemake(tmp_path, "--force", "gemm_good ü", "--configfile", "test.yaml", "--config", "cases=tall")
    assert done.returncode == 0, done.stderr
    after = json.loads(record.read_bytes())["results"]
    assert after[0] == before[0]
    assert after[1]["compute"] != before[1]["compute"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mlp_tensorcore"], "did you mean 'mlp_tensor_core'"),
        (["--config", "dataset=007"], "007"),
        (["--configfile", "absent.yaml"], "absent.yaml: No such file"),
        (["gemm_cpu", "--config", "cases=square", "parameters={gemm: {square: {m: 0}}}"], "gemm: "),
    ],
)
def test_bad_input_is_one_line_and_status_2(tmp_path, arguments, message):
    done = snakemake(tmp_path, *arguments)
    assert done.returncode == 2
    assert message in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert "Error in rule" not in done.stderr


@pytest.mark.parametrize("stop", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.opt_in)])
def test_a_run_waits_for_the_machine_and_goes_on_after_it_is_stopped(tmp_path, stop):
    add_variant(tmp_path, "mine")
    arguments = ["results/gemm/mine.json", "--configfile", "test.yaml", "--config", "exclusive=true"]
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with (tmp_path / "kernel-ladder.lock").open("w") as lock:
        flock(lock, LOCK_EX)
        options = {"cwd": tmp_path, "env": environment, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([*SNAKEMAKE, *arguments], start_new_session=True, **options) as run:
            assert any(line.startswith("Waiting: another kernel-ladder run is timing") for line in run.stderr)
            jobs = psutil.Process(run.pid).children(recursive=True)
            os.killpg(run.pid, stop)
            run.stderr.read()
    psutil.wait_procs(jobs, timeout=5)
    assert not [job for job in jobs if job.is_running() and job.status() != psutil.STATUS_ZOMBIE]
    assert not (tmp_path / "results/gemm/mine.json").exists()

    done = snakemake(tmp_path, *arguments, env=environment)
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "results/gemm/mine.json").read_bytes())["status"] == "ok"


@pytest.mark.parametrize("has_bytecode", [True, False])
def test_jobs_keep_bytecode_in_the_cache_where_the_libraries_have_none(tmp_path, monkeypatch, has_bytecode):
    monkeypatch.setattr(os, "environ", {"PYTHONDONTWRITEBYTECODE": "1"})
    monkeypatch.setattr(numpy.__spec__, "cached", __file__ if has_bytecode else str(tmp_path / "absent.pyc"))
    session._keep_bytecode(str(tmp_path))
    kept = {"PYTHONPYCACHEPREFIX": str(tmp_path / "bytecode")}
    assert os.environ == ({"PYTHONDONTWRITEBYTECODE": "1"} if has_bytecode else kept)
