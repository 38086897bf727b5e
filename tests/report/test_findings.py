"""What counts as a win, a tie or a loss, and what a sweep may say."""

import shlex
from dataclasses import replace

import pytest
from sample_records import CPU, disturbed, ladder, record, result, shape, sweep, timing, untimed

from kernel_ladder.config import load_config, split_assignments
from kernel_ladder.report.comparison import histories, machines_table
from kernel_ladder.report.findings import against_peers, leads, losses, overview, sweep_text
from kernel_ladder.report.rows import make_rows
from kernel_ladder.report.rungs import differences, rungs_of
from kernel_ladder.report.runs import Run
from kernel_ladder.report.summary import scores, scores_table, suites_table
from kernel_ladder.report.tables import findings_table, loss_text

PEER = record("torch", 2.0, peer=True)


def outcomes(*records):
    return [(found.precision, found.row.name, found.outcome) for found in against_peers(make_rows(records))]


def test_a_win_of_two_percent_is_a_tie():
    assert outcomes(record("a", 1.96), PEER) == [("fp32", "a", "tie")]


def test_a_looser_class_counts_only_with_another_pair():
    own = record("fused", 1.0), record("tensor_core", 3.0, precision="fp16")
    assert outcomes(*own, PEER) == [("fp32", "fused", "faster")]
    narrow = record("torch_fp16", 0.5, peer=True, precision="fp16")
    assert outcomes(*own, PEER, narrow) == [("fp32", "fused", "faster"), ("fp16", "fused", "slower")]


@pytest.mark.parametrize(
    ("own", "peer", "names"), [("fp16", "fp32", ["a", "b (fp32)"]), ("fp32", "fp16", ["a (fp32)", "b"])]
)
def test_a_stand_in_of_a_finer_class_is_named_with_it(own, peer, names):
    records = [record("a", 1.0, precision=own), record("b", 2.0, peer=True, precision=peer)]
    table = findings_table(against_peers(make_rows([*records, record("slow", 9.0, precision="fp16")])))
    line = dict(zip(table.headings, table.rows[-1], strict=True))
    assert [line["Precision"], line["Best variant"], line["Best peer"]] == ["fp16", *names]


def test_a_cpu_rung_does_not_stand_in_for_a_shape_that_the_gpu_declines():
    gpu = record("hopper", 1.0, untimed("skipped", "declined", "odd"))
    others = [
        record(name, result(ms), result(ms, "odd"), **changes)
        for name, ms, changes in (
            ("torch", 2.0, {"peer": True}),
            ("cpu", 3.0, {"device": CPU}),
            ("numpy", 9.0, {"device": CPU, "peer": True}),
        )
    ]
    assert outcomes(gpu, *others) == [("fp32", "hopper", "faster"), ("fp32", "torch", "no variant")]


@pytest.mark.parametrize("changes", [{}, {"device": ""}])
def test_a_workload_whose_variants_all_fail_keeps_its_line(changes):
    assert outcomes(record("a", untimed("failed", "crashed"), **changes), PEER) == [("fp32", "torch", "no variant")]


def test_a_disturbed_best_time_is_no_evidence_and_stays_out_of_the_mean():
    fast, slow = record("fast", disturbed(1.0)), record("slow", 50.0)
    assert outcomes(fast, slow, PEER) == [("fp32", "fast", "no evidence")]
    assert outcomes(fast, record("twin", 1.01), PEER) == [("fp32", "twin", "faster")]
    assert outcomes(record("a", 1.0), record("jax", disturbed(0.5), peer=True), PEER) == [("fp32", "a", "no evidence")]
    assert scores(against_peers(make_rows([fast, PEER]))).loc["gemm", "mean"] is None


def test_a_headline_keeps_the_flags_of_either_side():
    found = against_peers(
        make_rows([record("a", 1.0), record("numpy", result(255.0, flags=["few samples: 2"]), peer=True)])
    )
    assert "255× win †" in findings_table(found).rows[0]
    assert scores_table(scores(found)).rows[0][4:6] == ["255× †", "255× †"]


def test_a_workload_without_a_baseline_or_a_peer_on_its_device():
    table = findings_table(
        against_peers(make_rows([record("mine", 1.0), record("reference", 9.0, peer=True, device=CPU)]))
    )
    assert dict(zip(table.headings, table.rows[0], strict=True))["vs peer"] == "no peer"
    assert "vs cpu" not in table.headings


def test_the_overview_has_every_case_and_shape_once():
    own = record("a", result(1.0, "again"), shape(8.0, 1), shape(2.0, 2))
    peer = record("torch", result(2.0, "again"), shape(2.0, 1), shape(2.0, 2), peer=True)
    score = scores(overview(Run("", [record("a", 1.0), PEER], shapes=[own, peer]))).loc["gemm"]
    assert score[["faster", "tie", "slower"]].tolist() == [1, 1, 1]
    assert (score["mean"], score["worst"].row.result.case) == (pytest.approx(0.5 ** (1 / 3)), "1x64x64")


def test_a_rung_loses_only_to_one_that_is_as_precise():
    rows = make_rows([*ladder(), record("tuned", 1.0, rung=60), record("twin", 1.02, rung=61)])
    assert [loss_text(loss) for loss in losses(rows)] == ["streams takes 2.00× as long as shared_memory"]
    with_transfers = map(loss_text, losses(make_rows(ladder()), "with_transfers"))
    assert "tensor_core (fp16) takes 1.38× as long as shared_memory (fp32)" in with_transfers


def test_a_sweep_names_its_leaders_and_those_that_took_no_part():
    sizes = (10, 100, 1000)
    cpu = sweep("cpu_simd", {size: size / 10 for size in sizes}, device=CPU)
    points = make_rows([cpu, sweep("streams", dict.fromkeys(sizes, 4.0)), sweep("torch", {10: 0.1}, peer=True)])
    assert leads(points)[0].crossings == [pytest.approx(40)]
    assert sweep_text(points, make_rows([record("streams", 2.0), record("fused", 1.0)])) == (
        "Of cpu_simd and streams (fp32), cpu_simd leads first, then streams from m ≈ 40.0. "
        "Not swept, though the best on some case: fused."
    )


def test_a_tie_or_a_looser_precision_makes_no_crossing():
    dense, sparse = sweep("dense", {0.1: 1.0, 1.0: 1.0}), sweep("sparse", {0.1: 0.5, 1.0: 1.02})
    narrow = sweep("narrow", {0.1: 5.0, 1.0: 0.1}, precision="fp16")
    found = leads(make_rows([dense, sparse, narrow]))
    assert [(lead.precision, lead.leaders) for lead in found] == [("fp32", ["sparse"]), ("fp16", ["sparse", "narrow"])]


def test_a_sweep_says_where_a_variant_no_longer_fits():
    naive = sweep("naive", {1: 1.0, 2: 4.0, 4: 16.0})
    naive.results[2] = replace(naive.results[2], status="skipped", reason="out of memory", kernel=None)
    assert sweep_text(make_rows([naive]), []) == "naive has no time at m = 4: out of memory."


def test_machines_are_lined_up_only_on_the_same_work():
    laptop = Run("laptop", [record("cpu", result(0.144, parameters={"m": 128}), shape(9.0, 8), device=CPU)])
    server = Run("server", [record("hopper", result(2.2), shape(1.0, 8))])
    assert machines_table([laptop, server]).rows == [
        ["gemm 8x64x64", "fp32", "9.00 ms (cpu)", "1.00 ms (hopper)", "m=8"]
    ]


def test_a_history_follows_one_machine_and_one_size():
    def run(day, timed, **changes):
        return Run(f"day{day}", [record("naive", timed, created=f"2026-01-0{day}", **changes)])

    resized = result(9.0, parameters={"m": 8}, sizes={"m": 8})
    (history,) = histories([run(3, 1.0), run(1, 2.0), run(2, 2.02), run(4, resized), run(5, 7.0, device=CPU)])
    assert history.tables["gemm"].rows == [
        ["naive, square", "2.00 ms", "tie: 2.02 ms", "faster: 1.00 ms", "–", "m=64, n=64, k=64"],
        ["naive, square", "–", "–", "–", "9.00 ms", "m=8"],
    ]


def test_history_shows_the_preparation_that_makes_an_older_time_a_tie():
    older = result(1.0, older_rule=True, preparation=timing(2.0))
    runs = [Run(day, [record("naive", timed, created=day)]) for day, timed in (("2026-01", older), ("2026-02", 3.0))]
    assert histories(runs)[0].tables["gemm"].rows[0][1:3] == ["1.00 ms + 2.00 ms to prepare", "tie: 3.00 ms"]


def test_a_suites_score_is_a_share_of_all_its_problems():
    only_ours = untimed("incorrect", "no gain")
    only_ours.fault = {"own_check": "passed"}
    solutions = [0.4, 0.98, 1.6, disturbed(0.1), only_ours, None, 4.0, untimed("skipped", "too large")]
    records = []
    for place, solution in enumerate(solutions):
        problem = {"workload": f"p{place}", "suite": "level1"}
        eager = untimed("skipped", "too large") if place == len(solutions) - 1 else 1.0
        records += [record("eager", eager, peer=True, **problem), record("compiled", 0.5, peer=True, **problem)]
        records += [record("model", solution, **problem)] if solution else []
    table = suites_table(make_rows([*records, *ladder()]))
    eager, compiled = (dict(zip(table.headings, row, strict=True)) for row in table.rows)
    assert eager == {
        **{"Solutions": "level1 model (partial)", "Against": "eager", "Problems": "8", "Correct": "62.5%"},
        **{"fast_0.5": "37.5%", "fast_0.8": "25.0%", "fast_1": "12.5%", "fast_1.5": "12.5%", "fast_2": "12.5%"},
        **{"Geometric mean": "0.795×", "Not run": "1", "No evidence": "1", "Own check only": "1"},
    }
    assert (compiled["fast_0.5"], compiled["fast_1.5"]) == ("25.0%", "0.00%")


@pytest.mark.parametrize(("has_peer", "figures"), [(True, ["0.00%", "1.00×", None]), (False, ["0.00%", None, "1"])])
def test_a_solution_in_fp16_does_not_win_against_a_peer_in_fp32(has_peer, figures):
    problem = {"workload": "p", "suite": "level1"}
    records = [record("eager", 15.0, peer=True, **problem), record("model", 1.0, precision="fp16", **problem)]
    records += [record("eager_fp16", 1.0, peer=True, precision="fp16", **problem)] * has_peer
    table = suites_table(make_rows(records))
    [line] = (dict(zip(table.headings, row, strict=True)) for row in table.rows)
    assert [line.get(name) for name in ("fast_1", "Geometric mean", "No evidence")] == figures


def test_sources_pair_up_by_name_and_then_by_stem():
    below = {"a/kernel.c": "same\nold\n", "a/host.py": "host\n", "tile.cuh": "x\n", "gone.h": "y\n"}
    own = {"b/kernel.cu": "same\nnew\n", "b/host.py": "host\n", "tile.cuh": "x\n", "ptx.cuh": "z\n"}
    found = differences(below, own)
    assert [(each.file, each.change) for each in found] == [
        ("b/kernel.cu", "+1 −1 lines"),
        ("ptx.cuh", "new"),
        ("gone.h", "no longer used"),
    ]
    assert found[0].lines[1:] == [" same", "-old", "+new"]


def test_variants_that_are_one_file_each_pair_up_in_one_language():
    def changes(name):
        return [(each.file, each.change) for each in differences({"naive.cu": "same\nold\n"}, {name: "same\nnew\n"})]

    assert changes("one_read.cu") == [("one_read.cu", "+1 −1 lines")]
    assert changes("online.py") == [("online.py", "new"), ("naive.cu", "no longer used")]


def test_the_command_for_a_profile_finds_a_users_own_ladder():
    mine = record("mine", 1.0, config={"kernel_dirs": ["my work, 2", "ops"]})
    *words, setting = shlex.split(rungs_of([Run("run", [mine])])["gemm"][0].profile_command)
    assert words == ["kernel-ladder", "profile", "gemm", "mine", "--config"]
    assert load_config(split_assignments([setting]))["kernel_dirs"] == ["my work, 2", "ops"]
