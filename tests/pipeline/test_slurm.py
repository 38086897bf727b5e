"""The Slurm profile, on a real Slurm: apt-get install slurm-wlm munge, and the `slurm` extra."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from pipeline.folders import LADDER, ON_A_GPU, add_variant, snakemake, summary_rows
from pipeline.slurm_cluster import running_slurm

from kernel_ladder.paths import ROOT

pytestmark = pytest.mark.opt_in


@pytest.fixture
def environment():
    pytest.importorskip("snakemake_executor_plugin_slurm")
    if os.geteuid() != 0 or not all(map(shutil.which, ("munged", "slurmctld", "slurmd", "sbatch"))):
        pytest.skip("needs Slurm's and MUNGE's daemons, and root to start them")
    with tempfile.TemporaryDirectory() as folder, running_slurm(Path(folder)) as found:  # A socket needs a short path.
        yield found


def submitted(environment):
    """Each job's rule and wildcards, with all that Slurm says of it."""
    command = ["scontrol", "--oneliner", "show", "job"]
    lines = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout.splitlines()
    return [(line.partition("Comment=rule_")[2].split()[0], line) for line in lines]


def test_jobs_get_their_node_and_detect_its_hardware(tmp_path, environment):
    add_variant(tmp_path, "mine")
    add_variant(tmp_path, "$(touch ran)", toml="parallel = true")
    (tmp_path / LADDER / "gpu.cu").write_text(ON_A_GPU)

    def run(*targets, **variables):
        profile = ["--profile", ROOT / "workflow/profiles/slurm", "--slurm-status-command", "squeue"]
        hurry = ["--slurm-init-seconds-before-status-checks", "2", "--seconds-between-status-checks", "2"]
        config = [
            "--configfile",
            "test.yaml",
            "--config",
            "variants=mine,$(touch ran),gpu",
            "tuning_dir=it's $(touch ran)",
        ]
        done = snakemake(tmp_path, *targets, *profile, *hurry, *config, env=environment | variables)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    run()
    assert {row["variant"] for row in summary_rows(tmp_path) if row["status"] == "ok"} >= {"mine", "$(touch ran)"}
    assert not (tmp_path / "ran").exists()
    timed = {name: facts for name, facts in submitted(environment) if name.startswith("benchmark")}
    assert len(timed) == 3
    for name, facts in timed.items():
        assert "OverSubscribe=NO" in facts
        assert f"NumCPUs={os.cpu_count()} " in facts
        assert ("gres:gpu:1" in facts) == ("twice_gpu" in name)
    assert f'"threads": {os.cpu_count()}' in (tmp_path / "results/twice/$(touch ran).json").read_text()

    # Another compiler where Snakemake starts changes nothing until a node is seen to have it.
    assert "Nothing to be done" in run(CC="no-such-compiler")
    assert "Nothing to be done" in run("--dry-run", CC="no-such-compiler")
    run("detect", CC="no-such-compiler")
    assert "Nothing to be done" not in run("--dry-run")
