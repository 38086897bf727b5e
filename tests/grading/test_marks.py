"""Marks and feedback from given results. The judge here only hands out times."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from grading_support import timed
from support import make_case

from kernel_ladder.grading import marks
from kernel_ladder.grading.advice import remedy
from kernel_ladder.grading.assignment import Assignment, Correct, Faster, Limits, Ranking, Rules
from kernel_ladder.grading.grades import Grade, for_students
from kernel_ladder.grading.submissions import Submission
from kernel_ladder.measure.record import Result

PUBLIC, HIDDEN = (replace(make_case("gemm", m=m), name=name) for name, m in (("case", 48), ("secret", 4391)))
PARTS = [
    Correct(name="Right", points=50, cases=["case"]),
    Faster(name="Fast", points=10, case="case", than="cpu"),
    Ranking(name="Rank", points=20, case="case", floor="cpu"),
]
ASSIGNMENT = Assignment("hw", Rules(PUBLIC.ladder, "fp32", Limits(), starter=Path("starter")), [PUBLIC], [], PARTS, {})


@pytest.fixture
def marked(monkeypatch):
    monkeypatch.setattr(marks, "program_key", str)

    def mark(result, interleaved=None, most_rivals=8, longer=None):
        judge = SimpleNamespace(time_variant=lambda *_: timed(11.4))
        judge.interleave = lambda *asked: longer if asked[-1] else interleaved
        entries, grades = {"ann": SimpleNamespace(spec="ann")}, {"ann": Grade.of("ann", [result])}
        marker = marks.Marker(ASSIGNMENT, judge, {"cpu": "cpu"}, entries, grades, {}, most_rivals, True)
        return marker.sheets([Submission.at(Path("ann"))])[0]

    return mark


@pytest.mark.parametrize("most_rivals", [8, 1])
def test_one_that_is_close_to_the_floor_is_interleaved_with_it(marked, most_rivals):
    for ms, points in ((10, [50, 10, 20]), (11.4, [50, 0, 0])):
        together = [timed(one, interleaved="a") for one in (ms, 11.6)]
        assert [mark.earned for mark in marked(timed(10), together, most_rivals).marks] == points


def test_a_tie_that_load_kept_from_being_settled_is_no_mark_yet(marked):
    together = [timed(one, interleaved="a", disturbed="load") for one in (10, 11.6)]
    assert [mark.earned for mark in marked(timed(10), together).marks] == [50, None, None]


def test_a_noisy_tie_with_the_floor_is_timed_for_longer(marked):
    noisy, longer = ([timed(ms, interleaved="a") for ms in (8, 11.6)] for _ in range(2))
    noisy[0].kernel.samples_ms[2:] = []
    assert [mark.earned for mark in marked(timed(8), noisy, longer=longer).marks] == [50, 10, 20]


def test_one_that_was_only_checked_is_right_and_its_speed_is_not_run(marked):
    sheet = marked(Result("case", {}, "checked"))
    assert sheet.grade.status == "pass" and sheet.earned() is None and not sheet.places
    assert [(mark.earned, mark.why[:7]) for mark in sheet.marks] == [
        (50, "Right."),
        (None, "Not run"),
        (None, "Not run"),
    ]


@pytest.mark.parametrize(
    ("cause", "fault", "reason"),
    [
        ("build", {}, "did not compile"),
        ("crash", {"sizes": {"m": 4391}}, "crashed"),
        ("wrong_answer", {"sizes": {"m": 4392}}, "wrong result, on a check shape"),
        ("wrong_answer", {"sizes": {"m": 4392}, "inputs": "4391"}, "wrong result, on a check shape with stress inputs"),
    ],
)
def test_a_failure_has_its_cause_and_a_next_step_but_nothing_of_a_hidden_case(cause, fault, reason):
    assignment = replace(ASSIGNMENT, hidden=[HIDDEN])
    wrong = Result("secret", HIDDEN.parameters, "failed", "m=4391", sizes={"m": 4391}, cause=cause, fault=fault)
    wrong.checks, wrong.flags = {"shapes": "4391"}, ["4391"]
    shown = for_students(Grade.of("ann", [timed(1), wrong]), assignment)
    step = remedy(assignment, shown)
    assert shown.reason == f"hidden case 1: {reason}" and step.is_secret and "439" not in f"{shown} {step}"

    step = remedy(assignment, for_students(Grade.of("ann", [replace(wrong, case="case")]), assignment))
    assert step.command.startswith("kernel-ladder bench gemm . ") and "--set=m=48" in step.command
    assert ("a check shape" in step.text, "stress" in step.text) == ("shape" in reason, "stress" in reason)
