"""The real pipeline, as a user runs it."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib

import pytest
import yaml
from pipeline.folders import (
    CONFIG,
    LADDER,
    ON_A_GPU,
    QUICK_FILE,
    WRONG,
    add_variant,
    modified_times,
    results,
    snakemake,
    statuses,
    summary_rows,
)
from support import CACHE_DIR, gpu_absence

from kernel_ladder.backends.cuda.nvcc import nvcc_version
from kernel_ladder.paths import ROOT

PARENT = """
module ladder:
    snakefile: {snakefile!r}
    config: config["ladder"]

use rule * from ladder as ladder_*

rule size:
    default_target: True
    input: "results/twice/mine.json"
    output: "size"
    shell: "wc -c < {{input}} > {{output}}"
"""


def plain_snakemake(folder, *arguments):
    return subprocess.run([sys.executable, "-m", "snakemake", *arguments], cwd=folder, capture_output=True, text=True)


def test_the_quick_config_runs_every_workload_and_then_has_nothing_to_do(tmp_path):
    folder = tmp_path / 'it\'s a "Földer" $(x) <y> {z}'
    folder.mkdir()
    config = ["--configfile", QUICK_FILE, "--config", "variants=cpu,naive", "exclusive=false", f"cache_dir={CACHE_DIR}"]
    config.append("tolerated_load=1000")  # A disturbed time would be taken again.
    config.append("cases=minibatch,uint8,ragged,test10,sparse")  # .ci/try-wheel runs them all.
    done = snakemake(folder, *config)
    assert done.returncode == 0, done.stderr
    assert "results/report/index.html" in done.stdout
    rows = summary_rows(folder)
    assert {row["workload"] for row in rows} >= {"mlp", "normalize", "gemm", "cnn", "conv"}
    found = {(row["variant"], row["status"]) for row in rows}
    without_gpu = "checked" if nvcc_version() else "skipped"
    assert found == {("cpu", "ok"), ("naive", without_gpu if gpu_absence() else "ok")}
    assert " jobs" in done.stderr
    assert "\x1b" not in done.stderr
    assert "minibatch: ok" in (folder / "results/logs/benchmark/mlp/cpu.log").read_text()

    before = modified_times(folder)
    assert "Nothing to be done" in snakemake(folder, *config).stderr
    assert modified_times(folder) == before


@pytest.mark.parametrize("view", ["--filegraph", pytest.param("--dry-run", marks=pytest.mark.opt_in)])
def test_snakemakes_views_of_the_workflow_write_nothing(tmp_path, view):
    done = plain_snakemake(tmp_path, "GEMM_cpu", "--snakefile", ROOT / "Snakefile", view)
    assert done.returncode == 0, done.stderr
    assert "benchmark" in done.stdout
    assert not (tmp_path / "results").exists()


@pytest.mark.skipif(not gpu_absence(), reason="needs a machine with no GPU")
def test_a_variant_that_lacks_its_gpu_is_not_counted_among_the_timed_jobs(tmp_path):
    add_variant(tmp_path, "mine")
    (tmp_path / LADDER / "gpu.cu").write_text(ON_A_GPU)
    config = "--configfile", "test.yaml", "--config", "emulate=false"
    planned = snakemake(tmp_path, "mine", "gpu", "--dry-run", *config).stdout
    assert dict(re.findall(r"^(benchmark|skip) +(\d+)$", planned, re.MULTILINE)) == {"benchmark": "1", "skip": "1"}


def test_a_failure_costs_only_the_exit_status_and_one_variant_can_be_retimed(tmp_path):
    add_variant(tmp_path, "good ü")
    add_variant(tmp_path, "<bad> {x}", WRONG)
    done = snakemake(tmp_path, "good ü", "<bad> {x}", "--configfile", "test.yaml")
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1] == "kernel-ladder: 1 of 2 variants failed or gave a wrong result"
    found = {(row["variant"], row["status"]) for row in summary_rows(tmp_path)}
    assert found == {("good ü", "ok"), ("<bad> {x}", "incorrect")}
    assert (tmp_path / "results/report/index.html").is_file()

    before = results(tmp_path, "good ü")
    shutil.rmtree(tmp_path / ".snakemake")  # What is due does not rest on Snakemake's own notes.
    forced = ["--force", "twice_good ü", "--until", "record"]
    done = snakemake(tmp_path, *forced, "--configfile", "test.yaml", "--config", "cases=tall")
    assert done.returncode == 0, done.stderr
    assert results(tmp_path, "good ü")["small"] == before["small"]
    assert results(tmp_path, "good ü")["tall"] != before["tall"]


def test_the_scheduler_wakes_only_when_a_job_ends(tmp_path):
    """Its CPU time would disturb the timings."""
    for name in ("first", "second"):
        add_variant(tmp_path, name)
    done = snakemake(tmp_path, "--cores", "1", "--until", "record", "--verbose", "--configfile", "test.yaml")
    assert done.returncode == 0, done.stderr
    assert 0 < done.stderr.count("Resources before job selection") <= done.stderr.count("Finished jobid")


def test_sweeps_and_shapes_alone_in_an_empty_folder_give_a_report(tmp_path):
    add_variant(tmp_path, "first")
    done = snakemake(tmp_path, "sweeps", "shapes", "first", "--configfile", "test.yaml")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "results/sweeps/twice/first.json").is_file()
    assert list((tmp_path / "results/report/plots").glob("twice-size*.svg"))
    rows = summary_rows(tmp_path, "results/shapes/summary.csv")
    assert [(row["case"], row["variant"], row["status"]) for row in rows] == [("odd", "first", "ok")]
    assert summary_rows(tmp_path) == []


def test_another_workflow_can_use_it_as_a_module(tmp_path):
    add_variant(tmp_path, "mine")
    (tmp_path / "Snakefile").write_text(PARENT.format(snakefile=str(ROOT / "workflow/Snakefile")))
    (tmp_path / "parent.json").write_text(json.dumps({"ladder": CONFIG}))
    settings = ["--cores", "2", "--scheduler", "greedy", "--configfile", "parent.json", "--config", "its_own=1"]
    done = plain_snakemake(tmp_path, *settings)
    assert done.returncode == 0, done.stderr
    assert statuses(tmp_path, "mine") == {"small": "ok", "tall": "ok"}
    assert int((tmp_path / "size").read_text()) == (tmp_path / "results/twice/mine.json").stat().st_size

    planned = plain_snakemake(tmp_path, "--dry-run", "--force", "ladder_twice_mine", *settings).stdout
    assert planned.count("rule ladder_benchmark:") == 1
    assert "variant=twice/mine" in planned


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mlp_tensorcore"], "did you mean 'mlp_tensor_core'"),
        (["mlp_cpu", "--config", "dataset=007"], "007"),
        (["--configfile", "absent.yaml"], "absent.yaml: No such file"),
        (["gemm_cpu", "--config", "cases=square", "parameters={gemm: {square: {m: 0}}}"], "gemm: "),
        (["gemm_numpy", "--config", "cases=square", "parameters={gemm: {square: {m: 1e9}}}"], "GB"),
    ],
)
def test_bad_input_is_one_line_and_status_2(tmp_path, arguments, message):
    done = snakemake(tmp_path, *arguments)
    assert done.returncode == 2
    [line] = [line for line in done.stderr.splitlines() if " jobs" not in line]
    assert message in line


@pytest.mark.opt_in
def test_under_sdm_conda_jobs_run_in_the_environment(tmp_path):
    if not shutil.which("conda"):
        pytest.skip("needs conda")
    add_variant(tmp_path, "mine")
    prefix = os.environ.get("SNAKEMAKE_CONDA_PREFIX", str(tmp_path / "conda"))
    arguments = ["mine", "--sdm", "conda", "--conda-prefix", prefix, "--configfile", "test.yaml"]
    done = snakemake(tmp_path, *arguments)
    assert done.returncode == 0, done.stderr
    assert statuses(tmp_path, "mine") == {"small": "ok", "tall": "ok"}
    record = json.loads((tmp_path / "results/twice/mine.json").read_bytes())
    assert record["environment"]["python"].startswith("3.12.")
    assert "conda" in str(record["devices"])
    assert "Nothing to be done" in snakemake(tmp_path, *arguments).stderr


def test_the_jobs_environment_has_every_dependency():
    def names(lines):
        return {
            re.match(r"[\w-]+", line)[0].replace("_", "-").removeprefix("python-")
            for line in lines
            if isinstance(line, str)
        }

    needed = names(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    listed = names(yaml.safe_load((ROOT / "workflow/envs/jobs.yaml").read_text())["dependencies"])
    assert needed - {name.removesuffix("-base") for name in listed} == {"snakemake"}
