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


def read(folder, text, encoding="utf-8"):
    (folder / PART.file).write_bytes(text.encode(encoding))
    return read_manual(folder, PART, CLASS)


@pytest.mark.parametrize(
    "text",
    [
        "name,Report,comment\nZoë,35.5,Clear\nbob,20,\n",
        '\ufeffMarks, week 3\r\n\r\n Name ;REPORT;Comment\r\nzoe\u0308;35,5;Clear\r\n;;\r\n"RED";20\r\n',
        "id\tname\tReport\tcomment\n\tZoë\t35.5\tClear\n007\tann\t20\n8\tann\t\n\tbob\t20.0\n",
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


def test_a_file_that_is_missing_waits_and_one_that_is_unreadable_is_named(tmp_path):
    assert read_manual(tmp_path, PART, CLASS) == {}
    with pytest.raises(InputError, match="save it as CSV UTF-8"):
        read(tmp_path, "name,Report\nZoë,1\n", "utf-16")
    with pytest.raises(InputError, match="needs a header with the column 'report'"):
        read(tmp_path, "name,Essay\n")
