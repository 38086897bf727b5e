"""Nothing that a person wrote is lost, and no mark changes without a word."""

from dataclasses import replace
from pathlib import Path

import pytest
from grading_support import read_rows, write_all
from support import make_case, run_cli

from kernel_ladder.errors import InputError
from kernel_ladder.files import write_text
from kernel_ladder.grading.assignment import Assignment, Correct, Limits, Rules
from kernel_ladder.grading.course import GradedClass
from kernel_ladder.grading.grades import Grade
from kernel_ladder.grading.grades_folder import claim, grades_folder
from kernel_ladder.grading.marks import Mark, Sheet
from kernel_ladder.grading.submissions import Student, Submission

CASE = make_case("gemm")
ASSIGNMENT = Assignment("hw1", Rules(CASE.ladder, "fp32", Limits()), [CASE], [], [Correct(name="Right", points=50)], {})
WORKLOAD = """
from dataclasses import dataclass
from pathlib import Path
import kernel_ladder as kl

@dataclass(frozen=True)
class Scale(kl.Workload):
    n: int = 2000
    table: str = ""
    def inputs(self, rng):
        return {"x": rng.random(self.n, "float32")}
    def reference(self, x):
        return x * 2 + float(Path(__file__).with_name("bias.txt").read_text())
"""


def write(folder, assignment=ASSIGNMENT, **marks):
    sheets = [
        Sheet(Submission(name, None, (Student(name, "007"),)), Grade(name, "pass"), [Mark("Right", "", 50, mark, "")])
        for name, mark in marks.items()
    ]
    write_all(folder, GradedClass(assignment, sheets, {}, {}, sandboxed=True))
    return read_rows(folder / "gradebook.csv")


def copies(folder, name):
    return [path.read_text(encoding="utf-8") for path in sorted(folder.glob(f"earlier/*/{name}"))]


def test_edits_to_the_gradebook_stay_until_that_students_marks_change(tmp_path, capsys):
    write(tmp_path, ann=50, bob=25)
    header, ann, bob = (book := tmp_path / "gradebook.csv").read_text(encoding="utf-8").splitlines()
    lines = [f"{header},late", ann.replace("50,50,50", "50,45,50") + ",-5", bob.replace("007", "7"), "cy,,,,,0,0"]
    book.write_bytes("\r\n".join(lines).encode())
    for _ in range(2):
        rows = write(tmp_path, ann=50, bob=25, dee=50)
        assert (rows["ann"]["total"], rows["ann"]["late"], rows["bob"]["id"]) == ("45", "-5", "007")
        assert (rows["cy"]["total"], rows["dee"]["total"]) == ("0", "50")
        assert "Kept your edits to the gradebook for ann and cy" in capsys.readouterr().out
    assert copies(tmp_path, book.name) == ["\n".join(lines)]

    rows, said = write(tmp_path, ann=25, bob=25, dee=50), capsys.readouterr().out
    assert (rows["ann"]["total"], rows["ann"]["late"]) == ("25", "-5")
    assert "Changed: ann: Right 50 → 25, total 50 → 25" in said and "Your edits for ann no longer fit" in said
    assert ",45," in copies(tmp_path, book.name)[1]


def test_a_gradebook_that_was_saved_in_another_form_is_copied(tmp_path, capsys):
    write(tmp_path, ann=50)
    saved = (book := tmp_path / "gradebook.csv").read_text(encoding="utf-8").replace(",", ";")
    write_text(book, saved)
    assert write(tmp_path, ann=50)["ann"]["total"] == "50" and copies(tmp_path, book.name) == [saved]
    assert "Replaced or removed gradebook.csv" in capsys.readouterr().out


def test_a_mark_that_arrives_is_no_change_and_a_row_that_goes_is_one(tmp_path, capsys):
    write(tmp_path, ann=None, old=50)
    write(tmp_path, ann=50, old=50)
    assert not capsys.readouterr().out and not (tmp_path / "earlier").exists()
    write(tmp_path, ann=50, new=50)
    assert "old no longer has a row" in capsys.readouterr().out
    assert sorted(path.name for path in (tmp_path / "students").iterdir()) == ["ann.html", "new.html"]
    assert copies(tmp_path, "students/old.html") and copies(tmp_path, "gradebook.csv")


def test_a_pages_name_keeps_combining_marks(tmp_path):
    names = ["हिन्दी", "ไม้", "தமிழ்", "می\u200cخ"]
    rows = write(tmp_path, **dict.fromkeys(names, 1))
    assert [rows[name]["page"] for name in names] == [f"students/{name}.html" for name in names]


def test_each_assignment_has_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, twin = (replace(ASSIGNMENT, folder=tmp_path / name) for name in ("hw1", "hw2"))
    write_text(tmp_path / "hw1/assignment.toml", "")
    write(Path("grades"), first, ann=1)  # An earlier release's folder is known by its title alone.
    assert grades_folder(replace(twin, title="hw2"), None) == Path("grades-hw2")
    claim(Path("grades"), first)
    assert grades_folder(twin, None) == Path("grades-hw2")
    assert grades_folder(replace(first, title="Renamed"), None) == Path("grades")
    with pytest.raises(InputError, match=r"grades holds the grades of .*hw1; choose another folder"):
        grades_folder(twin, Path("grades"))
    Path("hw1").rename("hw2")
    assert grades_folder(twin, None) == Path("grades")


def test_assigning_again_keeps_edits_and_leaves_nothing_stale(tmp_path):
    def assign(*edits):
        for name, old, new in edits:
            text = (tmp_path / name).read_text(encoding="utf-8")
            assert old in text
            write_text(tmp_path / name, text.replace(old, new, 1))
        done = run_cli("assign", "scale/workload.py", "hw", "--backend=c", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout

    write_text(tmp_path / "scale/workload.py", WORKLOAD)
    write_text(tmp_path / "scale/bias.txt", "1")
    assign()
    assert (tmp_path / "hw/starter/scale/bias.txt").exists()
    write_text(tmp_path / "hw/table.txt", "")
    readme, workflow = "hw/starter/README.md", "hw/starter/.github/workflows/check.yml"
    said = assign(
        (readme, "", "Due on Friday.\n"),
        (workflow, "ubuntu-latest", "ours"),
        ("scale/workload.py", "x * 2", "x * 3"),
        ("hw/assignment.toml", 'table = ""', 'table = "table.txt"'),
    )
    text = (tmp_path / readme).read_text(encoding="utf-8")
    assert text.startswith("Due on Friday.") and "cases/table.txt" in text and f"Kept your edits to {readme}" in said
    assert "runs-on: ours" in (tmp_path / workflow).read_text() and (tmp_path / "hw/starter/cases/table.txt").exists()
    assert all("x * 3" in (tmp_path / name / "scale/workload.py").read_text() for name in ("hw", "hw/starter"))

    said = assign((readme, "## Marks", "## Points"), ("hw/assignment.toml", '"table.txt"', '""'))
    assert "## Points" in copies(tmp_path / "hw", "starter/README.md")[0] and "starter/README.md. Copies" in said
    assert not (tmp_path / "hw/starter/cases/table.txt").exists()
