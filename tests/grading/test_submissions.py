import os
import stat
import unicodedata
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZipFile, ZipInfo

import pytest

from kernel_ladder.errors import InputError
from kernel_ladder.grading.submissions import MAX_FILES, find_submissions, unpack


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
    assert sum(path.stat().st_size for path in (tmp_path / "out").iterdir()) <= 1e6


@pytest.mark.parametrize(
    ("members", "compression", "reason"),
    [
        ({link_entry("kernel.c"): "../other/kernel.c"}, ZIP_DEFLATED, "is a link"),
        (dict.fromkeys(map(str, range(MAX_FILES + 1)), ""), ZIP_DEFLATED, "more than 1000 files"),
        ({"variant.toml": ""}, ZIP_BZIP2, "Deflate"),
        ({"kernel.c": ""}, ZIP_DEFLATED, "has no variant.toml"),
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
    with pytest.raises(InputError, match="neither a folder nor a zip"):
        unpack(archive.rename(tmp_path / "one.rar"), tmp_path / "out", 1)


def test_a_link_in_a_folder_is_not_followed(tmp_path):
    (tmp_path / "student").mkdir()
    (tmp_path / "other.c").write_text("code")
    (tmp_path / "student/kernel.c").symlink_to(tmp_path / "other.c")
    with pytest.raises(InputError, match=r"kernel\.c is a link"):
        unpack(tmp_path / "student", tmp_path / "out", 1)
