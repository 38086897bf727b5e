"""Copying a folder, an archive or a lone file into a folder of its own, within limits."""

import lzma
import stat
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from io import FileIO
from pathlib import Path, PurePosixPath
from typing import IO, cast
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

from kernel_ladder.errors import InputError, is_machines_fault

MAX_FILES = 1000
CHUNK_BYTES = 1 << 16
# A tar file has no index, so even the files that are passed over must be decompressed.
TAR_ALLOWANCE = 20
CLUTTER = ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
DAMAGE = (BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, RuntimeError, UnicodeDecodeError)
# A name, and how to open it; None for a link or a special file.
Member = tuple[PurePosixPath, Callable[[], IO[bytes]] | None]
Wanted = Callable[[PurePosixPath], bool]


def unpack(source: Path, target: Path, limit_mb: float, wanted: Wanted = bool, is_class: bool = False) -> list[Path]:
    """Write the plain files that are `wanted` under `target`, and list them from there.

    In an archive of a whole class, one student's link is left out, and does not stop the others.
    """
    room, written = limit_mb * 1e6, []
    try:
        with ExitStack() as stack:
            for name, open_member in _members(_lone_archive(source) or source, limit_mb, stack):
                if not all(map(is_content, name.parts)) or not wanted(name) or (is_class and not open_member):
                    continue
                if open_member is None:
                    raise InputError(f"{name} is a link or a special file, and only plain files are taken")
                written.append(Path(name))
                if len(written) > MAX_FILES and not is_class:
                    raise InputError(f"has more than {MAX_FILES} files")
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                with open_member() as member, (target / name).open("wb") as copy:
                    # The bytes are counted as they come, since the sizes that a zip file states may be false.
                    while chunk := member.read(CHUNK_BYTES):
                        if (room := room - len(chunk)) < 0:
                            raise _too_large(limit_mb)
                        copy.write(chunk)
    except DAMAGE as error:
        raise InputError(f"the archive cannot be read: {str(error).splitlines()[0]}") from None
    except OSError as error:
        if is_machines_fault(error):
            raise
        raise InputError(f"cannot be unpacked: {error.strerror or error}") from None
    return sorted(set(written))


def archive_suffix(path: Path) -> str:
    return next((suffix for suffix in ARCHIVE_SUFFIXES if path.name.lower().endswith(suffix) and path.is_file()), "")


def is_content(name: str) -> bool:
    """Whether a file or folder is neither hidden nor an operating system's clutter."""
    return not name.startswith(".") and name not in CLUTTER


def _members(source: Path, limit_mb: float, stack: ExitStack) -> Iterator[Member]:
    if source.is_dir():
        return _folder_members(source, PurePosixPath())
    if archive_suffix(source) == ".zip":
        return _zip_members(stack.enter_context(ZipFile(source)))
    if archive_suffix(source):
        return _tar_members(stack.enter_context(tarfile.open(source)), limit_mb)
    if not source.exists():
        raise InputError("nothing was handed in")
    return iter([(PurePosixPath(source.name), partial(FileIO, source) if source.is_file() else None)])


def _zip_members(archive: ZipFile) -> Iterator[Member]:
    for member in archive.infolist():
        name = _inner_name(member.filename)
        if member.filename.endswith(("/", "\\")):
            continue
        if member.flag_bits & 1:
            raise InputError("the zip file needs a password")
        # Python cannot bound what one read of a zip file's bzip2 or LZMA data unpacks to.
        if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise InputError("the zip file must use the usual compression, Deflate")
        yield name, None if stat.S_ISLNK(member.external_attr >> 16) else partial(archive.open, member)


def _tar_members(archive: tarfile.TarFile, limit_mb: float) -> Iterator[Member]:
    for member in archive:
        if member.offset_data + member.size > TAR_ALLOWANCE * limit_mb * 1e6:
            raise _too_large(limit_mb)
        if not member.isdir():
            opener = cast(Callable[[], IO[bytes]], partial(archive.extractfile, member))
            yield _inner_name(member.name), opener if member.isfile() else None


def _folder_members(folder: Path, under: PurePosixPath) -> Iterator[Member]:
    for path in sorted(path for path in folder.iterdir() if is_content(path.name)):
        if path.is_dir() and not path.is_symlink():
            yield from _folder_members(path, under / path.name)
        else:
            yield under / path.name, partial(FileIO, path) if path.is_file() and not path.is_symlink() else None


def _inner_name(spelt: str) -> PurePosixPath:
    name = PurePosixPath(spelt.replace("\\", "/"))  # as some Windows tools write it
    if name.is_absolute() or ".." in name.parts:
        raise InputError(f"the archive's entry {str(name)!r} points outside its folder")
    return name


def _lone_archive(folder: Path) -> Path | None:
    """Course sites hand out each student's upload inside a folder with their name, perhaps beside their report."""
    entries = [path for path in folder.iterdir() if is_content(path.name)] if folder.is_dir() else []
    entries = [path for path in entries if path.suffix.lower() not in (".pdf", ".docx", ".txt", ".md")]
    return entries[0] if len(entries) == 1 and archive_suffix(entries[0]) and not entries[0].is_symlink() else None


def _too_large(limit_mb: float) -> InputError:
    return InputError(f"unpacks to more than the size limit of {limit_mb:g} MB")
