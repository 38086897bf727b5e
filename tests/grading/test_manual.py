from pathlib import Path

import pytest

from kernel_ladder.errors import InputError
from kernel_ladder.grading.assignment import Manual
from kernel_ladder.grading.manual import read_manual
from kernel_ladder.grading.submissions import Student, Submission

PART = Manual(name="Report", points=40, file="marks.csv")
CLASS = [
    Submission.at(Path("Zoë")),
    Submission("Red", None, (Student("ann", "007"), Student("bob"))),
    Submission("ann (8)", None, (Student("ann", "8"),)),
]


def read(folder, text, encoding="utf-8", part=PART, submissions=CLASS):
    (folder / PART.file).write_bytes(text.encode(encoding))
    return read_manual(folder, part, submissions)


@pytest.mark.parametrize(
    "text",
    [
        "name,Report,comment\nZoë,35.5,Clear\nbob,20,\n",
        '\ufeffMarks, week 3\r\n\r\n Name ;REPORT;Comment\r\nzoe\u0308;35,5;Clear\r\n;;\r\n"RED";20\r\n',
        "id\tname\tReport\tcomment\n\tZoë\t35.5\tClear\n007\tann\t20\n8\tann\t\n\tbob\t20.0\n",
        'Student ID,Name,Report,Comments\n,Zoë,"35,5",Clear\n7,ann,2.0E+01\n',
    ],
)
def test_marks_are_read_as_spreadsheets_save_them(tmp_path, text):
    assert read(tmp_path, text) == {"Zoë": (35.5, "Clear"), "Red": (20, "")}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("Zoë,41", "line 2: Report must be a number from 0 to 40, not '41'"),
        ("Zoë,nan", "must be a number"),
        ("Zoë,35,5", "more cells than the header"),
        ("Zoe,1", "did you mean 'Zoë'"),
        ("ann,1", "could be Red or ann"),
        ("bob,1\nRed,2", "line 3: Red has 1 already"),
    ],
)
def test_a_doubtful_mark_is_refused(tmp_path, rows, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, f"name,Report\n{rows}\n")


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (',Zoë,30,"Clear\n8,ann,5,Thin\n', "line 2: a quote is not closed"),
        (',Zoë,30,"Clear\n8,ann,5,a tile of 5"\n', "line 2: a quote is not closed"),
        (',Zoë,30,"Clear\n8,ann,5,"Thin"\n', "line 2: a quote is not closed"),
        ('8,ann,5,\n,Zoë,30,"Clear', "line 3: a quote is not closed"),
        ("9,bob,5", "line 2: no submission is by '9'"),
        ("8,cy,5", "line 2: no submission is by 'cy'"),
        ("8,bob,5", "'8' and 'bob' are of different submissions"),
        (',Zoë,"1,250"', "1,250 is ambiguous"),
        (",Zoë,1.250", "1.250 is ambiguous"),
        (",Zoë,1,250", "1,250 is ambiguous"),
        (",Zoë,35,5,", "35,5 is ambiguous"),
        (",Zoë,1_0", "must be a number"),
    ],
)
def test_a_row_that_can_be_read_two_ways_is_refused(tmp_path, rows, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, f"id,name,Report,comment\n{rows}", part=Manual(name="Report", points=4000, file=PART.file))


def test_a_comma_in_an_earlier_columns_number_gives_no_mark(tmp_path):
    with pytest.raises(InputError, match="35,5 is ambiguous"):
        read(tmp_path, "name,Essay,Report\nZoë,35,5,\n")


def test_a_roster_may_put_the_family_name_first(tmp_path):
    known = [Submission("Student A", None, (Student("Student A", "1"),))]
    assert read(tmp_path, 'name,id,Report\n"A, Student",1,3\n', submissions=known) == {"Student A": (3, "")}


def test_a_comment_may_have_several_lines_and_each_member_one(tmp_path):
    text = 'name,Report,comment\nZoë,1.250,"Clear,\nbut ""thin"", sadly"\nbob,2,Plots\nRed,2,Prose\n'
    assert read(tmp_path, text) == {"Zoë": (1.25, 'Clear,\nbut "thin", sadly'), "Red": (2, "Plots\nProse")}


def test_a_rosters_other_columns_do_not_stop_a_class_that_is_known_by_its_folders(tmp_path):
    folders = [Submission.at(Path("1001")), Submission.at(Path("bob"))]
    text = "id,name,email,Report\n1001,Student A,a@example.org,1\n1002,bob,b@example.org,2\n"
    assert read(tmp_path, text, submissions=folders) == {"1001": (1, ""), "bob": (2, "")}


def test_a_file_that_is_missing_waits_and_one_that_is_unreadable_is_named(tmp_path):
    assert read_manual(tmp_path, PART, CLASS) == {}
    with pytest.raises(InputError, match="save it as CSV UTF-8"):
        read(tmp_path, "name,Report\nZoë,1\n", "utf-16")
    with pytest.raises(InputError, match="needs a header with the column 'report'"):
        read(tmp_path, "name,Essay\n")
