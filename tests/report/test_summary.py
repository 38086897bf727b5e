import csv
import io

import pytest
from sample_records import CPU, EMULATOR, GPU, ladder, record, result, save_run, sweep, untimed

from kernel_ladder.errors import InputError
from kernel_ladder.report import units
from kernel_ladder.report.crossings import contests
from kernel_ladder.report.findings import best_by_precision, headlines, losses
from kernel_ladder.report.looks import assign_looks
from kernel_ladder.report.roofs import CEILING_TEST, measured_roofs
from kernel_ladder.report.rows import make_rows
from kernel_ladder.report.runs import load_run, load_runs
from kernel_ladder.report.summary import summary_csv
from kernel_ladder.report.terminal import print_outcome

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
    assert [found.row.name for found in best_by_precision(make_rows(ladder()))] == ["shared_memory", "tensor_core"]


def test_a_lower_precision_that_is_no_faster_is_no_finding():
    rows = make_rows([record("fused", 1.0), record("tensor_core", 3.0, precision="fp16")])
    assert [found.row.name for found in best_by_precision(rows)] == ["fused"]


def test_a_lower_precisions_roof_is_never_below_a_better_ones():
    roofs = measured_roofs(make_rows([record("slow", 100.0, precision="tf32")]), GPU)
    assert roofs.gflops["tf32"] == roofs.gflops["fp32"]


def test_text_stays_text_in_a_spreadsheet():
    rows = summary([record("=1+1", untimed("failed", ' @SUM(A1), "x"\r\nnext line'))])
    assert rows["'=1+1"]["reason"] == '\'@SUM(A1), "x" next line'


def test_overlapping_intervals_are_a_tie():
    rows = make_rows([record("a", 1.0), record("b", 1.005, rung=30), record("c", 1.1, rung=40)])
    assert best_by_precision(rows)[0].tied == ["b"]
    assert [loss.higher.name for loss in losses(rows, lambda row: row.compute)] == ["c"]


def test_a_rung_can_win_on_compute_and_lose_on_the_sum():
    rows = make_rows(ladder())

    def losers(clock):
        return {loss.higher.name: (loss.lower.name, loss.factor) for loss in losses(rows, clock)}

    assert losers(lambda row: row.compute) == {"streams": ("shared_memory", 2)}
    assert losers(lambda row: row.with_transfer)["tensor_core"] == ("shared_memory", 5.5 / 4)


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


def test_the_headline_is_the_first_case_even_where_it_loses():
    own = record("naive", result(5.0, "main"), result(50.0, "other"))
    peer = record("torch", result(1.0, "main"), result(90.0, "other"), peer=True)
    assert [found.row.result.case for found in headlines(make_rows([own, peer]))] == ["main"]


def test_a_library_above_the_ceiling_test_raises_the_roof():
    roofs = measured_roofs(make_rows(ladder()), GPU)
    assert (roofs.gflops["fp32"].rate, roofs.gflops["fp32"].source) == (1.8e4, CEILING_TEST)
    assert (roofs.gflops["fp16"].rate, roofs.gflops["fp16"].source) == (2e4, "gemm/torch_fp16 on square")


def test_the_crossing_of_two_power_laws_is_exact():
    sizes = (10, 100, 1000)
    cpu = sweep("cpu", {size: size / 10 for size in sizes}, device=CPU)
    gpu = sweep("naive", dict.fromkeys(sizes, 4.0))
    peer = sweep("torch", dict.fromkeys(sizes, 0.1), peer=True)
    (contest,) = contests(make_rows([cpu, gpu, peer]))
    assert contest.crossings == [pytest.approx(40)]
    assert contest.sentence("m") == "the CPU leads below m ≈ 40.0, and the GPU above it."


def test_sparse_against_dense_and_no_crossing_within_noise():
    dense = sweep("naive", {0.01: 1.0, 0.1: 1.0, 1.0: 1.0})
    (crossed,) = contests(make_rows([dense, sweep("sparse_csr", {0.01: 0.05, 0.1: 0.5, 1.0: 5.0})]))
    assert crossed.crossings == [pytest.approx(0.2)]
    (touched,) = contests(make_rows([dense, sweep("sparse_csr", {0.01: 0.05, 0.1: 0.5, 1.0: 1.001})]))
    assert touched.sentence("density") == "sparse is never behind dense in this sweep."


def test_the_variants_of_a_workload_all_look_different():
    records = [record(f"v{rung}", 1.0, rung=rung, peer=rung >= 11) for rung in range(20)]
    looks = assign_looks([*records, record("v5", 1.0, workload="mlp", rung=1)])
    assert len(set(looks.values())) == 20
    assert len({look.colour for look in looks.values() if not look.hollow}) == 11


def test_units():
    assert [units.duration(ms) for ms in (0.00123, 0.99996, 12.345, 999.7, 61234)] == [
        *("1.23 µs", "1.00 ms", "12.3 ms", "1.00 s", "61.2 s")
    ]
    assert (units.span(1.2, 1.3), units.span(0.99, 1.01)) == ("1.20–1.30 ms", "990 µs–1.01 ms")
    assert (units.times(12345.0), units.percent(1e-6)) == ("12,300×", "<0.01%")


def test_the_closing_table(tmp_path, capsys):
    records = [*ladder(), record("[red]mine", untimed("incorrect", "last row only"))]
    records += [record(f"gpu{place}", untimed("skipped", "no driver"), device="") for place in range(6)]
    save_run(tmp_path, records)
    assert print_outcome(tmp_path.glob("gemm/*.json"), tmp_path / "index.html") == 1
    printed = capsys.readouterr().out
    assert "gemm square fp32 shared_memory 2.00 ms 500× 0.500× 2.5%" in " ".join(printed.split())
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


def test_a_sweep_finds_where_a_higher_rung_of_the_same_precision_overtakes_naive():
    naive, tiled = sweep("naive", {1: 1.0, 100: 100.0}), sweep("tiled", {1: 10.0, 100: 10.0}, rung=30)
    narrow = sweep("narrow", {1: 0.1, 100: 0.1}, rung=50, precision="fp16")
    (contest,) = contests(make_rows([naive, tiled, narrow]))
    assert contest.crossings == pytest.approx([10])


def test_the_rung_below_is_never_of_a_lower_precision():
    rows = make_rows([*ladder(), record("tuned", 1.0, rung=60)])
    assert {row.name: row.rung_below.name for row in rows if row.record.rung in (50, 60)} == {
        "tensor_core": "streams",
        "tuned": "streams",
    }
