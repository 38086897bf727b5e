"""What is written: the leaderboard, the gradebook and the pages."""

import csv
import shutil

import pytest
from grading_support import read_rows, timed, write_all
from support import make_case

from kernel_ladder.grading.assignment import Assignment, Limits, Ranking, Rules
from kernel_ladder.grading.course import GradedClass
from kernel_ladder.grading.grades import Grade
from kernel_ladder.grading.marks import Mark, Sheet
from kernel_ladder.grading.ranking import rank
from kernel_ladder.grading.submissions import Submission

CASE = make_case("gemm", m=48, n=48, k=48)
PART = Ranking(name="Speed", points=100, last=60, case=CASE.name, by="time")
ASSIGNMENT = Assignment("gemm", Rules(CASE.ladder, "fp32", Limits()), [CASE], [], [PART], {})
LONG = "a_very_long_name_" * 8


@pytest.fixture
def written(tmp_path):
    results = {
        "=1+1": timed(2, transfer=1),
        "<b>Жанна": timed(4),
        "../up": timed(8),
        "..\\up": timed(8),
        LONG: timed(9),
    }
    places = rank(results, PART)
    grades = [Grade(name, "pass", "", {CASE.name: result}) for name, result in results.items()]
    sheets = [Sheet(Submission.at(tmp_path, one.name), one, places={"Speed": places[one.name]}) for one in grades]
    failed = Grade('a,"b"', "fail", "@x: <script>\nline 2")
    sheets.append(Sheet(Submission.at(tmp_path, failed.name), failed, [Mark("Speed", "Speed", 100, 0, failed.reason)]))
    outcome = GradedClass(ASSIGNMENT, sheets, {}, {CASE.name: timed(100)}, sandboxed=True)
    write_all(tmp_path, outcome)
    return tmp_path


def test_names_and_compiler_output_stay_text(written):
    with (written / "leaderboard.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows] == ["'=1+1", "<b>Жанна", "../up", "..\\up", LONG]
    assert [rows[0][key] for key in ("kernel_ms", "transfer_ms", "total_ms", "speedup_vs_cpu")] == ["2", "1", "3", "50"]
    assert read_rows(written / "gradebook.csv")['a,"b"']["reason"] == "'@x: <script> line 2"
    assert "\n'=1+1," in (written / "gradebook.csv").read_text(encoding="utf-8")
    assert len(list(written.glob("students/*.html"))) == 6
    pages = "".join(path.read_text(encoding="utf-8") for path in written.rglob("*.html"))
    assert "&lt;b&gt;Жанна" in pages and "&lt;script&gt;" in pages
    assert "<b>Жанна" not in pages and "<script>" not in pages


def test_the_leaderboard_states_its_rule_its_date_and_the_other_shapes(written):
    page = (written / "leaderboard.html").read_text(encoding="utf-8")
    assert "from 100 for the first to 60 for the last, linearly in time" in page
    assert "Not ranked: 1 of 6" in page and "script&gt;" not in page and "a,&#34;b" not in page
    assert "Graded on 20" in page and "right on other shapes" in page


def test_on_a_phone_a_long_name_hides_no_score(written):
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page(viewport={"width": 360, "height": 700})
        page.set_content((written / "leaderboard.html").read_text(encoding="utf-8"))
        box = page.get_by_role("cell", name="100", exact=True).bounding_box()
        assert box["x"] + box["width"] <= 360
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
