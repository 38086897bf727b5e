"""Finding submissions, and copying or unzipping one into a folder of its own within a size limit."""

import os
import stat
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from io import FileIO
from pathlib import Path, PurePosixPath
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

from kernel_ladder.errors import InputError

MAX_FILES = 1000
CHUNK_BYTES = 1 << 16
CLUTTER = ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")
Member = tuple[PurePosixPath, Callable[[], IO[bytes]]]


def find_submissions(folder: Path, output: Path) -> dict[str, Path]:
    """Every entry of the folder by name. A file that is no zip is listed too, so that nobody is left out unseen."""
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    if (folder / "variant.toml").exists():
        raise InputError(f"{folder} is one variant; give the folder that holds the submissions")
    entries = [path for path in sorted(folder.iterdir()) if _matters(path.name) and path.resolve() != output.resolve()]
    if not entries:
        raise InputError(f"{folder} holds no submissions: expected a folder or a zip file for each")
    names = {path: _printable(path.stem if _is_zip(path) else path.name) for path in entries}
    uses = Counter(names.values())
    found: dict[str, Path] = {}
    for path, name in names.items():
        name = name if uses[name] == 1 else _printable(path.name)
        while name in found:
            name += "+"
        found[name] = path
    return found


def unpack(submission: Path, target: Path, limit_mb: float) -> Path:
    """Write the submission's plain files under `target`, and return the folder that has its variant.toml."""
    try:
        with ExitStack() as stack:
            if submission.is_dir() and not (submission := _lone_zip(submission) or submission).is_file():
                members = _folder_members(submission)
            elif _is_zip(submission):
                members = _zip_members(stack.enter_context(ZipFile(submission)))
            else:
                raise InputError("neither a folder nor a zip file")
            _write(members, target, limit_mb)
    except (BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeDecodeError) as error:
        raise InputError(f"the zip file cannot be read: {error}") from None
    except OSError as error:
        raise InputError(f"cannot be unpacked: {error.strerror or error}") from None
    found = sorted(path.parent for path in target.rglob("variant.toml"))
    if len(found) != 1:
        places = ", ".join(f"{path.relative_to(target)}/" for path in found)
        raise InputError(f"has several variant.toml files, in {places}" if found else "has no variant.toml")
    return found[0]


def _write(members: Iterator[Member], target: Path, limit_mb: float) -> None:
    """Counts the bytes that come out, since the sizes that a zip file states may be false."""
    room = limit_mb * 1e6
    for count, (name, open_member) in enumerate(members, 1):
        if count > MAX_FILES:
            raise InputError(f"has more than {MAX_FILES} files")
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        with open_member() as source, (target / name).open("wb") as copy:
            while chunk := source.read(CHUNK_BYTES):
                if (room := room - len(chunk)) < 0:
                    raise InputError(f"unpacks to more than the size limit of {limit_mb:g} MB")
                copy.write(chunk)


def _zip_members(archive: ZipFile) -> Iterator[Member]:
    for member in archive.infolist():
        spelt = member.filename.replace("\\", "/")  # as some Windows tools write it
        name = PurePosixPath(spelt)
        if name.is_absolute() or ".." in name.parts:
            raise InputError(f"the zip file's entry {spelt!r} points outside its folder")
        if spelt.endswith("/") or not all(map(_matters, name.parts)):
            continue
        if stat.S_ISLNK(member.external_attr >> 16):
            raise InputError(f"{name} is a link, and only plain files are taken")
        if member.flag_bits & 1:
            raise InputError("the zip file needs a password")
        # Python cannot bound what one read of bzip2 or LZMA data unpacks to.
        if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise InputError("the zip file must use the usual compression, Deflate")
        yield name, partial(archive.open, member)


def _folder_members(folder: Path, under: PurePosixPath | None = None) -> Iterator[Member]:
    for path in sorted(path for path in folder.iterdir() if _matters(path.name)):
        name = (under or PurePosixPath()) / path.name
        if path.is_symlink() or not (path.is_dir() or path.is_file()):
            raise InputError(f"{name} is a link or a special file, and only plain files are taken")
        if path.is_dir():
            yield from _folder_members(path, name)
        else:
            yield name, partial(FileIO, path)


def _lone_zip(folder: Path) -> Path | None:
    """Course sites hand out each student's upload inside a folder with their name."""
    entries = [path for path in folder.iterdir() if _matters(path.name)]
    return entries[0] if len(entries) == 1 and _is_zip(entries[0]) and not entries[0].is_symlink() else None


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def _matters(name: str) -> bool:
    return not name.startswith(".") and name not in CLUTTER


def _printable(name: str) -> str:
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))
