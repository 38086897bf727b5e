import gzip
import os

import pytest

from kernel_ladder.data.opening import open_bytes, open_text
from kernel_ladder.errors import InputError


def read(path, limit=1 << 40):
    with open_bytes(path, limit) as file:
        return file.read()


@pytest.mark.parametrize("name", ["file", "file.gz"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_gzip_is_known_by_content_and_the_limit_is_exact(tmp_path, name, pack):
    path = tmp_path / name
    path.write_bytes(pack(b"x" * 100))
    assert read(path, 100) == b"x" * 100
    with pytest.raises(InputError, match="limit of 99 bytes"):
        read(path, 99)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_is_the_same_however_it_was_saved(tmp_path, encoding, newline):
    path = tmp_path / "file"
    path.write_bytes(gzip.compress(f"Größe{newline}1{newline}".encode(encoding)))
    with open_text(path, 100) as file:
        assert list(file) == ["Größe\n", "1\n"]


def test_a_bomb_is_refused_early(tmp_path):
    path = tmp_path / "bomb"
    path.write_bytes(gzip.compress(bytes(1 << 20)) * 4096)
    unpacked = 0
    with pytest.raises(InputError, match="gzip bomb"), open_bytes(path, 1 << 40) as file:
        while block := file.read(1 << 20):
            unpacked += len(block)
    assert unpacked <= 32 << 20


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda packed: packed[:-12], "cut off"),
        (lambda packed: packed[:-8] + bytes(8), "damaged"),
        (lambda packed: packed[:10] + b"\xff" * 20, "damaged"),
    ],
)
def test_damaged_gzip(tmp_path, damage, cause):
    path = tmp_path / "file"
    path.write_bytes(damage(gzip.compress(bytes(range(256)))))
    with pytest.raises(InputError, match=cause):
        read(path)


def test_things_that_are_not_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in [("missing", "No such file"), (".", "not a regular"), ("pipe", "not a regular")]:
        with pytest.raises(InputError, match=cause):
            read(tmp_path / name)
