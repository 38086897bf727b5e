import json
from pathlib import Path

from support import QUICK, SMALL_GEMM, run_bench, run_cli, write_gemm_variant

from kernel_ladder.cli.tune import candidates
from kernel_ladder.variant.spec import VariantSpec

SETTINGS = [f"--set={name}={size}" for name, size in SMALL_GEMM.items()]
CONFIG = [f"--config={key}={value}" for key, value in QUICK.items()]


def test_the_fastest_right_candidate_is_stored_and_then_used(tmp_path):
    # A pause of 0 is the quickest and is wrong; 40 is the default and sleeps far longer than 1.
    toml = "[defines]\nPAUSE = 40\n[tune]\nPAUSE = [0, 1, 40]\n"
    write_gemm_variant(tmp_path / "mine", "if (!PAUSE) return; usleep(PAUSE * PAUSE * 20)", toml)
    done = run_cli("tune", "gemm", "./mine", *SETTINGS, *CONFIG, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "PAUSE=0: incorrect" in done.stdout
    (stored,) = tmp_path.glob("tuning/*/gemm/mine.json")
    assert json.loads(stored.read_text())["defines"] == {"PAUSE": 1}

    record = json.loads(run_bench("gemm", "./mine", "--json", *SETTINGS, cwd=tmp_path).stdout)
    assert [facts["defines"] for facts in record["devices"].values()] == [{"PAUSE": 1}]

    stored.write_text("{")
    done = run_bench("gemm", "./mine", *SETTINGS, cwd=tmp_path)
    assert (done.returncode, "not an intact tuning" in done.stderr) == (2, True)


def test_nothing_is_stored_when_every_candidate_is_wrong(tmp_path):
    write_gemm_variant(tmp_path / "mine", "return", "[tune]\nUNUSED = [1]\n")
    done = run_cli("tune", "gemm", "./mine", *SETTINGS, *CONFIG, cwd=tmp_path)
    assert done.returncode == 1
    assert not (tmp_path / "tuning").exists()


def test_a_variant_without_a_tune_table_is_bad_input():
    done = run_cli("tune", "gemm", "cpu")
    assert (done.returncode, "nothing to tune" in done.stderr) == (2, True)


def test_a_small_space_is_tried_whole_and_a_vast_one_is_sampled_at_once():
    def tried(tune):
        spec = VariantSpec("gemm", "mine", Path(), "c", "fp32", defines={"A": 2}, tune=tune)
        return [tuple(defines.values()) for defines in candidates(spec, 64, 0)]

    assert tried({"A": [1, 2], "B": ["x", "y"]}) == [(2, "x"), (1, "x"), (1, "y"), (2, "y")]
    sample = tried(dict.fromkeys("ABCDEFGHIJKL", range(10)))
    assert len(set(sample)) == 64 and sample[0] == (2, *[0] * 11)
