import csv

from support import make_case

from kernel_ladder.grading.grades import Grade
from kernel_ladder.grading.leaderboard import rank, write_leaderboard
from kernel_ladder.grading.rules import Rules
from kernel_ladder.measure.statistics import Timing


def timing(ms, margin=0.0):
    return Timing(ms, ms - margin, ms + margin, [])


def passed(name, ms, margin=0.0, preparation=0.0, transfer=0.0):
    return Grade(name, "pass", "", "a device", timing(ms, margin), timing(preparation), timing(transfer))


BASELINE = passed("cpu", 100)


def test_overlapping_intervals_tie_but_do_not_chain():
    grades = [passed("c", 12, 0.6), passed("a", 10, 0.6), passed("d", 20), passed("b", 11, 0.6), Grade("e", "fail")]
    places = rank([*grades, Grade("f", "not run")], BASELINE, "kernel", (100, 60))
    assert [(place.grade.name, place.rank, place.score) for place in places] == [
        *(("a", 1, 100), ("b", 1, 100), ("c", 3, 92), ("d", 4, 60)),
        *(("e", None, 0), ("f", None, None)),
    ]
    assert places[0].speedup == 10


def test_preparation_always_counts_and_transfers_on_request():
    grades = [passed("prepares", 1, preparation=9), passed("transfers", 5, transfer=50), passed("plain", 8)]
    assert [one.grade.name for one in rank(grades, BASELINE, "kernel", None)] == ["transfers", "plain", "prepares"]
    assert [one.grade.name for one in rank(grades, BASELINE, "total", None)] == ["plain", "prepares", "transfers"]


def test_a_lone_pass_gets_the_top_score_even_with_no_baseline():
    (place,) = rank([passed("only", 3)], Grade("cpu", "not run"), "kernel", (100, 60))
    assert (place.rank, place.score, place.speedup) == (1, 100, None)


def test_names_and_compiler_output_stay_text(tmp_path):
    grades = [passed("=1+1", 2, transfer=1), passed("<b>Жанна", 4), Grade('a,"b"', "fail", "@x: <script>\nline 2")]
    rules = Rules(make_case("gemm"), "fp32", 60, 8000, 20, ban_libraries=False, sandboxed=True)
    write_leaderboard(tmp_path, rank(grades, BASELINE, "kernel", None), BASELINE, rules, "kernel")
    with (tmp_path / "leaderboard.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows] == ["'=1+1", "<b>Жанна", 'a,"b"']
    assert [rows[0][key] for key in ("kernel_ms", "transfer_ms", "total_ms", "speedup_vs_cpu")] == ["2", "1", "3", "50"]
    assert (rows[2]["reason"], rows[2]["kernel_ms"]) == ("'@x: <script> line 2", "")
    page = (tmp_path / "leaderboard.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;Жанна" in page and "&lt;script&gt;" in page
    assert "<b>" not in page and "<script>" not in page
