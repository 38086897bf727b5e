import csv
import io
import subprocess
import sys

import pytest
from sample_records import CPU, EMULATOR, GPU, checked, disturbed, ladder, record, result, save_run, timing, untimed

from kernel_ladder.errors import InputError
from kernel_ladder.report.canvas import assign_looks
from kernel_ladder.report.findings import CEILING_TEST, against_peers, measured_roofs
from kernel_ladder.report.rows import make_rows
from kernel_ladder.report.runs import load_run, load_runs
from kernel_ladder.report.summary import summary_csv
from kernel_ladder.report.tables import print_outcome
from kernel_ladder.report.text import duration, memory, percent, print_record, span, times

PUBLIC_COLUMNS = (
    "workload,case,variant,peer,precision,device,status,reason,compute_ms,compute_low_ms,compute_high_ms,"
    "transfer_ms,end_to_end_ms,speedup_vs_cpu,speedup_vs_peer,share_of_limit,error,accuracy"
)


def summary(records):
    return {row["variant"]: row for row in csv.DictReader(io.StringIO(summary_csv(make_rows(records))))}


def test_columns_and_values():
    assert summary_csv([]).startswith(PUBLIC_COLUMNS + ",")
    row = summary(ladder())["shared_memory"]
    numbers = ("compute_ms", "compute_low_ms", "compute_plus_transfer_ms", "speedup_vs_cpu", "share_of_limit")
    assert [float(row[column]) for column in numbers] == [2, 1.99, 4, 500, 0.025]
    assert (row["peer"], row["device"], row["preparation_ms"], row["accuracy"]) == ("False", GPU, "", "")


def test_the_peer_has_the_same_device_and_no_worse_precision():
    rows = summary(ladder())
    peers = {name: (rows[name]["best_peer"], rows[name]["speedup_vs_peer"]) for name in rows}
    assert peers["shared_memory"] == ("torch", "0.5")
    assert peers["tensor_core"] == ("torch_fp16", "0.1")
    assert peers["cpu"] == ("numpy", "0.02")


def test_a_more_precise_peer_counts_and_a_wrong_one_does_not():
    wrong = record("torch_fp16", untimed("incorrect", "all zeros"), peer=True, precision="fp16")
    rows = summary([record("tensor_core", 1.0, precision="fp16"), record("torch", 3.0, peer=True), wrong])
    assert rows["tensor_core"]["speedup_vs_peer"] == "3"
    assert (rows["torch_fp16"]["reason"], rows["torch_fp16"]["compute_ms"]) == ("all zeros", "")


@pytest.mark.parametrize("difference", [{"parameters": {"m": 8}}, {"data_sha256": "other"}])
def test_no_speedup_over_other_work(difference):
    rows = summary([record("cpu", result(9.0, **difference), device=CPU), record("naive", 1.0)])
    assert rows["naive"]["speedup_vs_cpu"] == ""


def test_an_emulator_is_labelled_and_never_ranked():
    row = summary(ladder())["fpga"]
    assert (row["device"], row["device_kind"], row["compute_ms"]) == (EMULATOR, "emulator", "0.01")
    assert row["speedup_vs_cpu"] == row["speedup_vs_peer"] == ""
    assert [found.row.name for found in against_peers(make_rows(ladder()))] == ["shared_memory", "tensor_core"]


def test_a_checked_result_has_no_figure_and_does_not_pick_the_device(tmp_path, capsys):
    records = [record("mine", checked()), record("cpu", 2.0, device=CPU), record("numpy", 1.0, device=CPU, peer=True)]
    row = summary(records)["mine"]
    assert (row["status"], row["kernel_ms"], row["speedup_vs_cpu"], row["verdict_vs_peer"]) == ("checked", "", "", "")
    assert print_outcome(save_run(tmp_path, records).glob("gemm/*.json"), tmp_path / "index.html") == 0
    print_record(records[0])
    printed = " ".join(capsys.readouterr().out.split())
    assert "0.500× loss cpu 2.00 ms numpy" in printed
    assert printed.count("right on an emulator, and so not timed") == 2


def test_what_bench_prints_with_imports_no_large_library():
    modules = "kernel_ladder.report.text, kernel_ladder.report.ranking, kernel_ladder.cli.compare"
    probe = f"import sys, {modules}; print(*{{'pandas', 'matplotlib', 'seaborn', 'jinja2'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).strip() == ""


def test_speedups_are_of_kernel_time_and_compute_keeps_its_meaning():
    hidden = result(60.0, compute=timing(0.25), preparation=timing(59.0), transfer_ms=1.0, constants_ms=3.0)
    hidden.declined = ["m=1: too small"]
    row = summary([record("hidden", hidden), record("torch", 30.0, peer=True)])["hidden"]
    columns = ("kernel_ms", "compute_ms", "speedup_vs_peer", "kernel_plus_transfer_ms", "compute_plus_transfer_ms")
    assert [float(row[column]) for column in (*columns, "constants_ms")] == [60, 0.25, 0.5, 61, 1.25, 3]
    assert (row["verdict_vs_peer"], row["declined"], row["sizes"]) == ("slower", "m=1: too small", "m=64, n=64, k=64")
    assert summary([record("a", disturbed(1.0)), record("b", 9.0, peer=True)])["a"]["verdict_vs_peer"] == "no evidence"


def test_neither_of_fp16_and_bf16_is_the_others_peer():
    peers = [record(name, ms, peer=True, precision=name) for name, ms in (("fp16", 1.0), ("tf32", 5.0))]
    assert summary([record("own", 2.0, precision="bf16"), *peers])["own"]["best_peer"] == "tf32"


def test_a_lower_precisions_roof_is_never_below_a_better_ones():
    roofs = measured_roofs(make_rows([record("slow", 100.0, precision="tf32")]), GPU)
    assert roofs.gflops["tf32"] == roofs.gflops["fp32"]


def test_text_stays_text_in_a_spreadsheet():
    rows = summary([record("=1+1", untimed("failed", ' @SUM(A1), "x"\r\nnext line'))])
    assert rows["'=1+1"]["reason"] == '\'@SUM(A1), "x" next line'


def test_the_rung_below_shares_the_back_end():
    records = [*ladder(), record("opencl", 3.0, rung=35, backend="opencl")]
    below = {row.name: row.rung_below.name for row in make_rows(records) if row.rung_below}
    assert below == {
        "naive": "cpu",
        "shared_memory": "naive",
        "streams": "shared_memory",
        "tensor_core": "streams",
        "opencl": "cpu",
    }


def test_a_library_above_the_ceiling_test_raises_the_roof():
    roofs = measured_roofs(make_rows(ladder()), GPU)
    assert (roofs.gflops["fp32"].rate, roofs.gflops["fp32"].source) == (1.8e4, CEILING_TEST)
    assert (roofs.gflops["fp16"].rate, roofs.gflops["fp16"].source) == (2e4, "gemm/torch_fp16 on square")


def test_the_variants_of_a_workload_all_look_different():
    records = [record(f"v{rung}", 1.0, rung=rung, peer=rung >= 11) for rung in range(20)]
    looks = assign_looks([*records, record("v5", 1.0, workload="mlp", rung=1)])
    assert len(set(looks.values())) == 20
    assert len({look.colour for look in looks.values() if not look.hollow}) == 11


def test_units():
    assert [duration(ms) for ms in (0.00123, 0.99996, 12.345, 999.7, 61234)] == [
        *("1.23 µs", "1.00 ms", "12.3 ms", "1.00 s", "61.2 s")
    ]
    assert (span(1.2, 1.3), span(0.99, 1.01)) == ("1.20–1.30 ms", "990 µs–1.01 ms")
    assert (times(12345.0), percent(1e-6)) == ("12,300×", "<0.01%")
    assert [memory(count) for count in (1023, 1024, 2**41)] == ["1023 B", "1.00 KiB", "2,050 GiB"]


def test_the_closing_table(tmp_path, capsys):
    records = [*ladder(), record("[red]mine", untimed("incorrect", "last row only"))]
    records += [record(f"gpu{place}", untimed("skipped", "no driver"), device="") for place in range(6)]
    save_run(tmp_path, records)
    assert print_outcome(tmp_path.glob("gemm/*.json"), tmp_path / "index.html") == 1
    printed = capsys.readouterr().out
    assert "gemm square fp32 0.500× loss shared_memory 2.00 ms torch 1.00 ms 500× 2.5%" in " ".join(printed.split())
    assert "incorrect: gemm/[red]mine: last row only" in printed
    assert "gemm/gpu3 and 2 more: no driver" in printed
    assert printed.endswith(f"Report: {tmp_path / 'index.html'}\n")


def test_runs_get_names_that_tell_them_apart(tmp_path):
    folders = [save_run(tmp_path / name / "results", ladder()) for name in ("laptop", "server")]
    assert [run.name for run in load_runs(folders)] == ["laptop", "server"]


def test_bad_folders_and_files_are_named(tmp_path):
    with pytest.raises(InputError, match="no such folder"):
        load_run(tmp_path / "absent")
    with pytest.raises(InputError, match="holds no records"):
        load_run(tmp_path)
    save_run(tmp_path, ladder(), profiles=[{"format_version": 1, "workload": "gemm", "variant": "naive"}])
    with pytest.raises(InputError, match=r"naive\.json is not a whole kernel-ladder profile"):
        load_run(tmp_path)


def test_a_users_workload_is_found_and_other_json_is_not(tmp_path):
    save_run(tmp_path, [record("mine", 1.0, workload="softmax"), record("naive", 1.0)])
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/state.json").write_text("{}")
    assert load_run(tmp_path).workloads == ["gemm", "softmax"]


def test_the_rung_below_is_of_the_same_precision_if_there_is_one():
    rows = make_rows([*ladder(), record("tuned", 1.0, rung=60), record("hopper", 0.1, rung=70, precision="fp16")])
    assert next(row.rung_below.name for row in rows if row.name == "hopper") == "tensor_core"


def test_the_rung_below_is_never_of_a_lower_precision():
    rows = make_rows([*ladder(), record("tuned", 1.0, rung=60)])
    assert {row.name: row.rung_below.name for row in rows if row.record.rung in (50, 60)} == {
        "tensor_core": "streams",
        "tuned": "streams",
    }


def test_a_bf16_rung_stands_on_an_fp16_one():
    rows = make_rows([*ladder(), record("hopper", 0.1, rung=70, precision="bf16")])
    assert next(row.rung_below.name for row in rows if row.name == "hopper") == "tensor_core"
