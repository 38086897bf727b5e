from dataclasses import replace

import numpy as np
import pytest
from sample_records import CPU, EMULATOR, GPU, record, result, save_run, untimed
from support import run_cli

from kernel_ladder.measure.statistics import Timing
from kernel_ladder.report.comparison import cautions, compare_runs
from kernel_ladder.report.runs import Run


def compared(old, new, drift=None):
    return compare_runs(Run("old", old), Run("new", new), drift)


@pytest.mark.parametrize(
    ("new", "verdict", "regression"),
    [
        (result(1.015), "no evidence", False),  # the two runs' own intervals do not overlap
        (result(1.04), "slower", False),
        (result(1.1), "slower", True),
        (result(1.1, spread=0.2), "no evidence", False),
        (result(0.9), "faster", False),
        (result(2.0, parameters={"m": 128}), "not comparable", False),
        (untimed("incorrect", "all zeros"), "now incorrect", True),
        (untimed("failed", "crashed"), "now failed", True),
        (untimed("skipped", "no GPU"), "now skipped", False),
    ],
)
def test_verdicts(new, verdict, regression):
    (change,) = compared([record("naive", 1.0)], [record("naive", new)])
    assert (change.verdict, change.is_regression(0.05)) == (verdict, regression)


def test_the_allowance_for_drift():
    def verdict(old, new, device=GPU, drift=None):
        return compared([record("a", old, device=device)], [record("a", new, device=device)], drift)[0].verdict

    assert verdict(1.0, 1.08, CPU) == "no evidence"
    assert verdict(1.0, 1.08, CPU, drift=0.01) == "slower"
    assert verdict(0.002, 0.0023) == "no evidence"
    assert verdict(1.0, 9.0, EMULATOR) == "emulated"


def test_simulated_runs_keep_to_five_percent_of_false_alarms():
    random = np.random.default_rng(0)

    def run(ms):
        # Two runs differ by up to 2% nineteen times in twenty, and a run's samples scatter by 1%.
        medians = ms * random.lognormal(0, 0.02 / 1.96 / 2**0.5, 400)
        timings = [Timing.of(median * random.lognormal(0, 0.01, 15)) for median in medians]
        return [record("naive", *(result(1.0, str(place), compute=each) for place, each in enumerate(timings)))]

    first = run(1.0)
    unchanged = compared(first, run(1.0))
    assert sum(change.verdict != "no evidence" for change in unchanged) <= 20
    assert sum(not change.old.compute.ties_with(change.new.compute) for change in unchanged) > 20
    assert all(change.is_regression(0.05) for change in compared(first, run(1.1)))


def test_warnings_name_what_differs():
    old = [record("a", 1.0), record("b", 1.0), record("c", 1.0), record("gone", 1.0)]
    new = [
        record("a", 1.0, device=CPU),
        record("b", result(1.0, data_sha256="other")),
        record("c", result(1.0, parameters={"batch": 1, "m": 8, "n": 64, "k": 64})),
    ]
    assert set(cautions(compared(old, new))) >= {
        f"devices differ, {GPU} against {CPU}: gemm/a (square)",
        "the data differs: gemm/b (square)",
        "cases differ in m: gemm/c (square)",
        "cases or variants differ, only in OLD: gemm/gone (square)",
    }
    assert cautions(compared(old, old)) == []


def test_a_variant_on_two_devices_pairs_by_device():
    def on_both(*pairs):
        first, second = (record("opencl", ms, device=device) for device, ms in pairs)
        return [replace(first, devices=first.devices | second.devices, results=first.results + second.results)]

    changes = compared(on_both((CPU, 9.0), (GPU, 1.0)), on_both((GPU, 1.0), (CPU, 3.0)))
    assert {change.row.result.device: change.verdict for change in changes} == {GPU: "no evidence", CPU: "faster"}


def test_the_command(tmp_path):
    old = save_run(tmp_path / "old", [record("a|b", 1.0), record("gone", 1.0)])
    new = save_run(tmp_path / "new", [record("a|b", 1.2)])
    slower = run_cli("compare", old, new)
    assert slower.returncode == 1
    assert "1.00 ms 1.20 ms 1.200 1.174–1.226 slower: REGRESSION" in " ".join(slower.stdout.split())
    assert "only in OLD" in slower.stderr

    allowed = run_cli("compare", old, new, "--threshold", "25%", "--markdown")
    assert allowed.returncode == 0
    assert "| gemm | square | a\\|b | 1.00 ms | 1.20 ms | 1.200 | 1.174–1.226 | slower |\n" in allowed.stdout
    assert "- Warning: " in allowed.stdout

    for arguments, cause in [((old, new, "--threshold", "5"), "5%"), ((old / "gemm/gone.json", new), "in common")]:
        refused = run_cli("compare", *arguments)
        assert (refused.returncode, refused.stdout) == (2, "")
        assert cause in refused.stderr
