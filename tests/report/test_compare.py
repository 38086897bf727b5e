from dataclasses import replace

import pytest
import typer
from sample_records import CPU, EMULATOR, GPU, checked, disturbed, record, result, save_run, timing, untimed
from support import run_cli

from kernel_ladder.cli.compare import command
from kernel_ladder.errors import InputError
from kernel_ladder.report.comparison import cautions, compare_runs
from kernel_ladder.report.runs import Run, load_run


def compared(old, new, drift=None):
    return compare_runs(Run("old", old), Run("new", new), drift)


@pytest.mark.parametrize(
    ("new", "verdict", "regression"),
    [
        (result(1.04), "tie", False),  # the two runs' own intervals do not overlap
        (result(1.1), "slower", True),
        (result(1.1, spread=0.2), "tie", False),
        (disturbed(3.0), "no evidence", False),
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


STEADY = record("steady", 1.0)
SKIPPED = untimed("skipped", "no GPU")


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ([STEADY, record("a", 1.0)], [STEADY, record("a", disturbed(10.0))], 3),
        ([STEADY, record("a", disturbed(1.0))], [STEADY, record("a", 10.0)], 3),
        ([STEADY, record("a", 1.0)], [STEADY, record("a", SKIPPED)], 3),
        ([STEADY, record("a", 1.0)], [STEADY, record("a", checked(), device=EMULATOR)], 3),
        ([STEADY, record("a", 1.0)], [STEADY, record("a", 1.0, device=EMULATOR)], 3),
        ([STEADY, record("a", 1.0)], [STEADY, record("a", result(1.0, parameters={"m": 1}))], 3),
        ([STEADY, record("a", 1.0)], [STEADY], 3),
        ([record("a", SKIPPED)], [record("a", SKIPPED)], 3),
        ([record("a", checked())], [record("a", checked())], 3),
        ([STEADY, record("a", 1.0)], [record("steady", 2.0), record("a", SKIPPED)], 1),
        ([record("a", checked())], [record("a", untimed("incorrect", "a race"))], 1),
        ([STEADY, record("a", SKIPPED)], [STEADY, record("a", SKIPPED), record("added", 1.0)], 0),
    ],
)
def test_a_gate_never_passes_on_nothing(tmp_path, capsys, old, new, status):
    with pytest.raises(typer.Exit) as ended:
        command(save_run(tmp_path / "old", old), save_run(tmp_path / "new", new))
    assert ended.value.exit_code == status
    assert ("Inconclusive: " in capsys.readouterr().out) == (status == 3)


def test_a_file_is_the_same_job_in_any_folder():
    old, new = ([record("a", result(1.0, parameters={"x": x}, data_sha256="1"))] for x in ("/old/x.npy", "./x.npy"))
    assert compared(old, new)[0].verdict == "tie"


def test_the_allowance_for_drift():
    def verdict(old, new, device=GPU, drift=None):
        return compared([record("a", old, device=device)], [record("a", new, device=device)], drift)[0].verdict

    assert verdict(1.0, 1.08, CPU) == "tie"
    assert verdict(1.0, 1.08, CPU, drift=0.01) == "slower"
    assert verdict(0.002, 0.0023) == "tie"
    assert verdict(1.0, 9.0, EMULATOR) == "emulated"


@pytest.mark.parametrize(
    ("preparation_ms", "new_ms", "verdict"),
    [(4.0, 5.0, "tie"), (4.0, 1.0, "tie"), (4.0, 6.0, "slower"), (4.0, 0.5, "faster"), (0, 2.0, "slower")],
)
def test_the_change_of_clock_is_no_regression(preparation_ms, new_ms, verdict):
    preparation = timing(preparation_ms) if preparation_ms else None
    old = [record("a", result(1.0, preparation=preparation, older_rule=True))]
    new = result(new_ms)
    new.parameters["added_since"] = 1
    changes = compared(old, [record("a", new)])
    assert changes[0].verdict == verdict
    assert "version 1" in cautions(changes)[0]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: text.replace('"median_ms": 1.0', '"median_ms": "fast"'),
        lambda text: text.replace('"median_ms": 1.0', '"median_ms": 0'),
        lambda text: text.replace('"precision": "fp32"', '"precision": "fp33"'),
    ],
)
def test_a_damaged_record_is_named_in_one_line(tmp_path, damage):
    path = save_run(tmp_path, [record("mine", 1.0, workload="softmax")]) / "softmax/mine.json"
    path.write_text(damage(path.read_text()))
    with pytest.raises(InputError, match=r"^[^\n]*mine\.json[^\n]*$"):
        load_run(tmp_path)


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


@pytest.mark.parametrize(("copy_gb_s", "is_said"), [(13.0, True), (19.0, False), (30.0, True)])
def test_a_host_of_another_speed_is_named_and_excuses_nothing(copy_gb_s, is_said):
    old = record("a", 1.0, device=CPU)
    facts = old.devices[CPU] | {"ceilings": {"copy_gb_s": copy_gb_s}}
    changes = compared([old], [record("a", 2.0, device=CPU, devices={CPU: facts})])
    assert any("the machine itself" in line for line in cautions(changes)) == is_said
    assert changes[0].is_regression(0.05)


def test_a_slowdown_that_the_cores_pace_explains_neither_passes_nor_regresses():
    old, new = ([record("a", result(ms, conditions={"pace_ms": ms}), device=CPU)] for ms in (1.0, 1.5))
    [change] = compared(old, new)
    assert (change.is_inconclusive, change.is_regression(0.05)) == (True, False)
    assert "the core's own speed changed" in cautions([change])[0]


def test_a_variant_on_two_devices_pairs_by_device():
    def on_both(*pairs):
        first, second = (record("opencl", ms, device=device) for device, ms in pairs)
        return [replace(first, devices=first.devices | second.devices, results=first.results + second.results)]

    changes = compared(on_both((CPU, 9.0), (GPU, 1.0)), on_both((GPU, 1.0), (CPU, 3.0)))
    assert {change.row.result.device: change.verdict for change in changes} == {GPU: "tie", CPU: "faster"}


def test_the_command(tmp_path):
    old = save_run(tmp_path / "old", [record("a|b", 1.0), record("gone", 1.0)])
    new = save_run(tmp_path / "new", [record("a|b", 1.2)])
    slower = run_cli("compare", old, new)
    assert slower.returncode == 1
    assert "1.00 ms 1.20 ms 1.200 1.142–1.261 slower: REGRESSION" in " ".join(slower.stdout.split())
    assert "only in OLD" in slower.stderr

    allowed = run_cli("compare", old, new, "--threshold", "25%", "--markdown")
    assert allowed.returncode == 3
    assert allowed.stdout.endswith("timed in OLD, but with no verdict now: gemm/gone (square).\n")
    assert "| gemm | square | a\\|b | 1.00 ms | 1.20 ms | 1.200 | 1.142–1.261 | slower |\n" in allowed.stdout
    assert "- Warning: " in allowed.stdout
    assert run_cli("compare", old / "gemm/a|b.json", new, "--threshold", "25%").returncode == 0

    (damaged := tmp_path / "damaged.json").write_text('{"format_version": 2}')
    refusals = [((old, new, "--threshold", "5"), "5%"), ((old / "gemm/gone.json", new), "in common")]
    for arguments, cause in [*refusals, ((old, damaged), "damaged.json")]:
        refused = run_cli("compare", *arguments)
        assert (refused.returncode, refused.stdout) == (2, "")
        assert cause in refused.stderr and refused.stderr.count("\n") == 1
