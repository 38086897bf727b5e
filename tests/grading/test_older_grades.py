"""Grades that earlier releases stored."""

import json
import shutil
from pathlib import Path

import pytest
from support import make_case, quick_config

from kernel_ladder.cli.grade import command as grade_command
from kernel_ladder.files import content_key, write_text
from kernel_ladder.grading import judge
from kernel_ladder.grading.assignment import Assignment, Limits, Rules
from kernel_ladder.grading.grades_folder import kept_seed
from kernel_ladder.grading.intake import enter
from kernel_ladder.grading.older_grades import OlderGrades
from kernel_ladder.measure.sandbox import Sandbox
from kernel_ladder.workload.oracle import Oracle

RELEASED = Path(__file__).with_name("released_grades")  # as version 0.1.0 wrote them, with one of the submissions
ATTENTION_KEY = "e9d844d5bb4c422d4971b152c7485d0a87ad627026969339cfc699adbe16407b"  # as 0.2.0 made it
CASE = make_case("gemm", m=48, n=48, k=48)
ASSIGNMENT = Assignment("gemm", Rules(CASE.ladder, "fp32", Limits()), [CASE], [], [], {})


@pytest.fixture(autouse=True)
def the_machine_that_graded_them(monkeypatch):
    monkeypatch.setattr("kernel_ladder.grading.older_grades.cpu_name", lambda: "AMD EPYC")
    monkeypatch.setattr("kernel_ladder.grading.older_grades.inventory", lambda: {"gpus": [], "driver": None})


def test_the_released_versions_grades_open_whole(tmp_path):
    private = shutil.copytree(RELEASED, tmp_path / "private")
    stored = [json.loads(path.read_text()) for path in RELEASED.glob("*.json")]
    assert kept_seed(private, None) == 7 and len(stored) == 3
    for old in stored:
        grade = OlderGrades(private, ASSIGNMENT, quick_config(), {}, True).find(old["name"])
        result = grade.results["square"]
        assert (grade.name, grade.status, grade.reason) == (old["name"], old["status"], old["reason"])
        assert (result.device, result.flags) == (old["device"], old["notes"])
        if grade.status == "pass":
            assert all(vars(getattr(result, clock)) == old[clock] for clock in ("compute", "preparation", "transfer"))
            assert result.kernel == result.compute and result.disturbed.startswith("other programs")


def test_a_course_begun_with_the_released_version_is_not_graded_again(tmp_path):
    store, config = shutil.copytree(RELEASED, tmp_path / "private"), quick_config(seed=7)
    entry = enter("bo", RELEASED / "bo", tmp_path / "bo", ASSIGNMENT.rules, config, ())
    ((grade, is_earlier),) = judge.Judge(ASSIGNMENT, config, store, Sandbox(tmp_path, [], 60, 8000)).grade([entry])
    assert is_earlier and "last row only" in grade.reason


def test_a_course_graded_in_format_2_keeps_its_marks(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("released_course"), tmp_path / "course"))
    before = Path("grades/gradebook.csv").read_bytes()
    settings = ["exclusive=false", "time_budget_s=0.005", "tolerated_load=64"]
    grade_command("hw1", Path("class"), no_sandbox=True, changes=settings)
    assert capsys.readouterr().out.count("(graded earlier)") == 2
    assert Path("grades/gradebook.csv").read_bytes() == before

    shutil.copy("class/right.c", "class/wrong.c")
    grade_command("hw1", Path("class"), no_sandbox=True, changes=settings)
    assert "Changed: wrong: status fail → pass, Correct 0 → 50, total 0 → 50" in capsys.readouterr().out
    assert [path.read_bytes() for path in Path("grades/earlier").glob("*/gradebook.csv")] == [before]


def test_one_on_a_shipped_workload_keeps_its_ranks_and_times_too(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("released_course") / "gemm", tmp_path / "course"))
    monkeypatch.setattr("kernel_ladder.cli.grade.bubblewrap_absence", lambda: "")
    before = Path("grades/gradebook.csv").read_bytes()
    grade_command("hw", Path("class"), changes=["exclusive=false", "time_budget_s=0.005", "tolerated_load=64"])
    assert "3 grade(s) from an earlier release stand" in capsys.readouterr().out
    assert Path("grades/gradebook.csv").read_bytes() == before and not Path("grades/private/results").exists()


def test_a_workload_that_has_gained_fields_keeps_its_grades_until_one_is_set(tmp_path):
    key = "e9d844d5bb4c422d4971b152c7485d0a87ad627026969339cfc699adbe16407b"  # as 0.2.0 made it
    stored = {"format_version": 2, "key": key, "name": "ann", "status": "fail"}
    write_text(tmp_path / f"{content_key('ann')[:24]}.json", json.dumps(stored))

    def found(**fields):
        case, config = make_case("attention", "decode", **fields), quick_config(seed=7)
        assignment = Assignment("hw", Rules(case.ladder, "fp32", Limits(), starter=tmp_path), [case], [], [], {})
        return OlderGrades(tmp_path, assignment, config, {"decode": Oracle(case, config)}, True).find("ann", {})

    assert found().status == "fail" and not found(kv_heads=4)
