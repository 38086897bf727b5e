import os
import shutil
import stat
import tarfile
import unicodedata
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZipFile, ZipInfo

import pytest
from support import make_case, quick_config

from kernel_ladder.errors import InputError
from kernel_ladder.files import write_text
from kernel_ladder.grading import submissions
from kernel_ladder.grading.archives import MAX_FILES
from kernel_ladder.grading.assignment import Limits, Rules
from kernel_ladder.grading.intake import take_in
from kernel_ladder.grading.submissions import Student, with_teams

EXPORT = """\
submission_11:
  :submitters:
  - :name: Student A
    :sid: '007'
    :email: a@example.edu
  - :name: Student B
    :sid:
  :created_at: 2026-04-26 17:34:00.861687000 Z
  :results: !ruby/hash:ActiveSupport::HashWithIndifferentAccess
    score: 2.0
    output: |+
      \x1b[31mred\x1b[0m

...
submission_12:
  :submitters:
  - :name: Student C
    :sid: 0012
submission_13:
  :submitters:
  - :name: Student C
    :sid: 13
"""


def unpack(submission, place, limit_mb, **rules):
    rules = Rules(make_case("gemm").ladder, "fp32", Limits(size_mb=limit_mb), **rules)
    return take_in(submission, place, rules, quick_config())


def find_submissions(folder, output):
    return {one.name: one for one in submissions.find_submissions(folder, output, output.with_name(".scratch"))}


def write_zip(path, members, compression=ZIP_DEFLATED):
    with ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def link_entry(name):
    entry = ZipInfo(name)
    entry.external_attr = (stat.S_IFLNK | 0o777) << 16
    return entry


def test_every_entry_gets_a_name_of_its_own(tmp_path):
    for name in ("李雷", "a.b", "twice", ".git", "__MACOSX", "grades", os.fsdecode(b"caf\xe9")):
        (tmp_path / name).mkdir()
    for name in (unicodedata.normalize("NFD", "Zoë.ZIP"), "twice.zip", "late.rar"):
        (tmp_path / name).touch()
    found = find_submissions(tmp_path, tmp_path / "grades")
    assert set(found) == {"李雷", "a.b", "twice", "twice.zip", "Zoë", "late.rar", "caf\ufffd"}


def test_a_folder_without_submissions_is_bad_input(tmp_path):
    for expected, folder in (("no such folder", tmp_path / "absent"), ("holds no submissions", tmp_path)):
        with pytest.raises(InputError, match=expected):
            find_submissions(folder, tmp_path / "grades")
    (tmp_path / "variant.toml").touch()
    with pytest.raises(InputError, match="is one variant"):
        find_submissions(tmp_path, tmp_path / "grades")


@pytest.mark.parametrize("prefix", ["", "mine/", "课程/mine/", "mine\\", "./mine/"])
def test_a_zip_is_read_however_it_was_packed(tmp_path, prefix):
    members = {f"{prefix}variant.toml": "settings", f"{prefix}kernel.c": "code", "__MACOSX/mine/variant.toml": ""}
    folder = unpack(write_zip(tmp_path / "one.zip", members), tmp_path / "out", 1)
    assert {path.name: path.read_text() for path in folder.iterdir()} == {
        "variant.toml": "settings",
        "kernel.c": "code",
    }


def test_a_folder_that_holds_only_a_zip_is_that_zip(tmp_path):
    (tmp_path / "student").mkdir()
    write_zip(tmp_path / "student/upload.zip", {"variant.toml": "settings"})
    assert (unpack(tmp_path / "student", tmp_path / "out", 1) / "variant.toml").read_text() == "settings"


@pytest.mark.parametrize("name", ["../escaped", "a/../../escaped", "..\\escaped", "{tmp}/escaped"])
def test_a_zip_cannot_write_outside_its_folder(tmp_path, name):
    archive = write_zip(tmp_path / "one.zip", {"variant.toml": "", name.format(tmp=tmp_path): "text"})
    with pytest.raises(InputError, match="points outside its folder"):
        unpack(archive, tmp_path / "out", 1)
    assert not list(tmp_path.rglob("*escaped"))


def test_a_zip_cannot_unpack_past_the_size_limit(tmp_path):
    archive = write_zip(tmp_path / "one.zip", {"variant.toml": "", "a": bytes(600_000), "b": bytes(5_000_000)})
    with pytest.raises(InputError, match="size limit of 1 MB"):
        unpack(archive, tmp_path / "out", 1)
    assert sum(path.stat().st_size for path in (tmp_path / "out/unpacked").iterdir()) <= 1e6


@pytest.mark.parametrize(
    ("members", "compression", "reason"),
    [
        ({link_entry("kernel.c"): "../other/kernel.c"}, ZIP_DEFLATED, "is a link"),
        (dict.fromkeys(map(str, range(MAX_FILES + 1)), ""), ZIP_DEFLATED, "more than 1000 files"),
        ({"variant.toml": ""}, ZIP_BZIP2, "Deflate"),
        ({"a.c": "", "b.c": ""}, ZIP_DEFLATED, "has no variant.toml"),
        ({"old/variant.toml": "", "new/variant.toml": ""}, ZIP_DEFLATED, "several variant.toml files, in new/, old/"),
        ({"a": "", "a/b": ""}, ZIP_DEFLATED, "cannot be unpacked"),
    ],
)
def test_an_unusable_zip_is_refused_with_the_cause(tmp_path, members, compression, reason):
    with pytest.raises(InputError, match=reason):
        unpack(write_zip(tmp_path / "one.zip", members, compression), tmp_path / "out", 1)


def test_a_cut_zip_and_a_stray_file_are_refused(tmp_path):
    archive = write_zip(tmp_path / "one.zip", {"variant.toml": "settings"})
    archive.write_bytes(archive.read_bytes()[:40])
    with pytest.raises(InputError, match="cannot be read"):
        unpack(archive, tmp_path / "out", 1)
    with pytest.raises(InputError, match="and is not one file"):
        unpack(archive.rename(tmp_path / "one.rar"), tmp_path / "out", 1)


def test_a_link_in_a_folder_is_not_followed(tmp_path):
    (tmp_path / "student").mkdir()
    (tmp_path / "other.c").write_text("code")
    (tmp_path / "student/kernel.c").symlink_to(tmp_path / "other.c")
    with pytest.raises(InputError, match=r"kernel\.c is a link"):
        unpack(tmp_path / "student", tmp_path / "out", 1)


def test_a_tar_file_is_held_to_the_same_rules(tmp_path):
    write_text(tmp_path / "mine/variant.toml", "settings")
    archive = tmp_path / shutil.make_archive(tmp_path / "one", "xztar", tmp_path / "mine")
    assert (unpack(archive, tmp_path / "out", 1) / "variant.toml").read_text() == "settings"
    for name, kind, reason in (("../up", tarfile.REGTYPE, "points outside"), ("a.c", tarfile.SYMTYPE, "is a link")):
        with tarfile.open(tmp_path / "bad.tar", "w") as bad:
            member = tarfile.TarInfo(name)
            member.type = kind
            bad.addfile(member)
        with pytest.raises(InputError, match=reason):
            unpack(tmp_path / "bad.tar", tmp_path / "bad", 1)


def test_a_lone_source_is_a_solve_or_an_edit_of_the_lowest_rung(tmp_path):
    write_text(tmp_path / "ann.c", "void solve(float* output) {}")
    write_text(tmp_path / "bob.cu", "void gemm() {}")
    assert unpack(tmp_path / "ann.c", tmp_path / "1", 1) == tmp_path / "1/code/ann.c"
    folder = unpack(tmp_path / "bob.cu", tmp_path / "2", 1)
    assert (folder / "kernel.cu").read_text() == "void gemm() {}" and "class Host" in (folder / "host.py").read_text()


def test_only_the_files_to_hand_in_replace_the_starters(tmp_path):
    files = {"variant.toml": 'backend = "c"', "kernel.c": "blank", "host.py": "# ours", "given.h": "ours"}
    for name, text in files.items():
        write_text(tmp_path / "starter" / name, text)
        write_text(tmp_path / "student" / name, text)
        write_text(tmp_path / "student/solution" / name, "theirs")
    write_text(tmp_path / "student/solution/tile.inc", "theirs")
    write_text(tmp_path / "student/notes.bin", " " * 2_000_000)
    (tmp_path / "student/python").symlink_to("/usr/bin/python3")
    code = unpack(
        tmp_path / "student", tmp_path / "out", 1, starter=tmp_path / "starter", hand_in=("kernel.c", "*.inc")
    )
    assert {path.name: path.read_text() for path in code.iterdir()} == files | {
        "kernel.c": "theirs",
        "tile.inc": "theirs",
    }


@pytest.mark.parametrize("zipped", [False, True])
def test_gradescopes_export_gives_names_ids_and_groups(tmp_path, zipped):
    export = tmp_path / "download/assignment_5_export"
    write_text(export / "submission_metadata.yml", EXPORT)
    for number in (11, 12, 13, 14):
        write_text(export / f"submission_{number}/kernel.c", str(number))
    given = tmp_path / shutil.make_archive(tmp_path / "all", "zip", export.parent) if zipped else export.parent
    found = find_submissions(given, tmp_path / "grades")
    assert {name: (one.path / "kernel.c").read_text() for name, one in found.items()} == {
        "Student A & Student B": "11",
        "Student C (0012)": "12",
        "Student C (13)": "13",
        "submission_14": "14",
    }
    assert found["Student A & Student B"].students == (
        Student("Student A", "007", "a@example.edu"),
        Student("Student B"),
    )


def test_namesakes_are_told_apart_in_private_only_and_no_member_of_a_group_is_lost(tmp_path):
    write_text(tmp_path / "export/submission_metadata.yml", EXPORT.replace("\n", "\r\n"))
    found = list(find_submissions(tmp_path / "export", tmp_path / "grades").values())
    assert [one.public_name for one in found] == ["Student A & Student B", "Student C", "Student C"]
    team = with_teams(found, {"Red": ["7", "Student D"]})[-1]
    assert [student.name for student in team.students] == ["Student A", "Student D", "Student B"]
    with pytest.raises(InputError, match="is by two teams, 'Red' and 'Blue'"):
        with_teams(found, {"Red": ["Student A"], "Blue": ["Student B"]})


def test_classrooms_clones_are_named_after_their_students_and_join_teams(tmp_path):
    for name in ("hw-1-ann", "hw-1-bob", "hw-1-cy"):
        (tmp_path / "hw-1-submissions" / name / ".git").mkdir(parents=True)
    found = list(find_submissions(tmp_path / "hw-1-submissions", tmp_path / "grades").values())
    teams = with_teams(found, {"Red": ["ANN", "dee"]})
    assert [(one.name, one.path.name, len(one.students)) for one in teams] == [
        ("bob", "hw-1-bob", 1),
        ("cy", "hw-1-cy", 1),
        ("Red", "hw-1-ann", 2),
    ]
    with pytest.raises(InputError, match="'Red' has two submissions, 'ann' and 'bob'"):
        with_teams(found, {"Red": ["ann", "bob"]})
