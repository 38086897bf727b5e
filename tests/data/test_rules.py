"""The data rules under the real Snakemake."""

import json
import subprocess
import sys
from pathlib import Path

from sample_images import IDX_NAMES, csv_text, digits

from kernel_ladder.data import arrays_path, load_dataset
from kernel_ladder.data.dataset import read_arrays
from kernel_ladder.paths import ROOT


def snakemake(target="data", **config):
    # Should a test ever need a mirror that it did not start, there is none.
    Path("test.json").write_text(json.dumps({"mirrors": []} | config))
    command = [sys.executable, "-m", "snakemake", "-s", ROOT / "Snakefile", "--cores", "1", target]
    return subprocess.run([*command, "--configfile", "test.json"], capture_output=True, text=True, timeout=200)


def rules_run(*target, **config):
    def logs():
        return {(log.stat().st_mtime_ns, log.name) for log in Path("results/logs/data").glob("*.log")}

    before, done = logs(), snakemake(*target, **config)
    assert done.returncode == 0, done.stderr
    return [name.partition("-")[0] for _, name in sorted(logs() - before)]


def test_a_users_file_from_first_run_to_broken_edit():
    path = Path('it\'s "my" {Ziffern} $(touch run) ä.csv')
    images, labels = digits()
    path.write_text(csv_text(labels, images))
    assert rules_run(dataset=str(path)) == ["csv", "arrays"]
    assert not Path("run").exists()

    path.touch()
    assert rules_run(dataset=str(path.absolute()), download_timeout=5) == []

    path.write_text(csv_text(labels[::-1], images))
    assert rules_run(dataset=str(path)) == ["csv", "arrays"]
    assert rules_run(dataset=str(path), csv_layout="flat") == ["csv", "arrays"]
    direct = load_dataset(str(path), {"seed": 0, "test_fraction": 0.15})
    assert read_arrays(arrays_path(str(path))).sha256 == direct.sha256

    path.write_text(csv_text(labels, images)[:-9])
    done = snakemake(dataset=str(path))
    assert done.returncode == 2
    assert done.stderr.count(f"{path}, line 40: has ") == 1
    assert "Traceback" not in done.stderr


def test_forcing_the_download_rule_to_the_mirrors(server):
    for name in IDX_NAMES:
        server.files[f"{name}.gz"] = (ROOT / "data/mnist" / f"{name}.gz").read_bytes()
    mirrors = [f"{server.url}/forbidden", f"{server.url}/{{it's}}"]
    assert rules_run("data/sources/mnist.json", force_download=True, mirrors=mirrors) == ["download"]
    assert server.asked[::2] == ["forbidden"] * 4
    assert {path.name: path.read_bytes() for path in Path("data/downloads/mnist").iterdir()} == server.files
