"""Running compilers, with builds keyed by content, and naming the tools that made a result."""

import errno
import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from kernel_ladder.backends.signature import Signature
from kernel_ladder.errors import BROKEN_COMPILER, Unsupported, VariantError
from kernel_ladder.files import atomic_path, content_key, file_sha256, scratch_folder, write_text
from kernel_ladder.spec.sources import kernel_files, listed_files, macro_flags
from kernel_ladder.spec.variants import VariantSpec

BUILD_FORMAT = 2
COMPILER_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
LEAST_SCRATCH_BYTES = 64 << 20
NO_COMPILE = "does not compile: "


class BuildStorageError(OSError):
    """A build could not be stored, which is the machine's fault and never the variant's."""


@cache
def tool_version(*command: str) -> str | None:
    """The line of `command --version` that holds the version, or None where there is no such tool."""
    try:
        printed = subprocess.run([*command, "--version"], capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None
    return next((line.strip() for line in printed.splitlines() if re.search(r"\d\.\d", line)), printed.strip())


def package_versions(*names: str) -> dict[str, str | None]:
    versions: dict[str, str | None] = {}
    for name in names:
        try:
            versions[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            versions[name] = None
    return versions


def define_flags(spec: VariantSpec) -> list[str]:
    """The variant's own: its defines, and its `flags`."""
    return [*macro_flags(spec.defines), *spec.flags]


def build_variant(
    spec: VariantSpec, compiler: Sequence[str], flags: Sequence[str], suffix: str, cache_dir: str, **options: Any
) -> Path:
    """Compile the variant's kernel source, with the further `options` of `build`."""
    options |= {"own_flags": define_flags(spec), "own_dirs": spec.include_dirs}
    return build(kernel_files(spec), compiler, flags, suffix, cache_dir, **options)


@contextmanager
def fairly_blamed(compile_nothing: Callable[[], object], remedy: str) -> Iterator[None]:
    """An error that an empty source gets too, with none of the variant's flags or folders, is the machine's."""
    try:
        yield
    except VariantError as error:
        try:
            compile_nothing()
        except VariantError as control:
            cause = str(control).partition("\n")[0]
            if cause == str(error).partition("\n")[0]:
                raise Unsupported(f"{BROKEN_COMPILER} ({cause.removeprefix(NO_COMPILE)}); {remedy}") from None
        raise


def build(
    files: Sequence[Path],
    compiler: Sequence[str],
    flags: Sequence[str],
    suffix: str,
    cache_dir: str,
    include_dirs: Sequence[Path] = (),
    target: str = "",
    epilogue: str = "",
    read: Callable[[Path], list[Signature]] = lambda _: [],
    own_flags: Sequence[str] = (),
    own_dirs: Sequence[Path] = (),
) -> Path:
    """Compile the first of `files`, unless the same build exists whole. The compiler's words go beside it, as .log.

    `target` names whatever else the result depends on, and `epilogue` is added to the source. `read` gets the
    result among the compiler's other files, and `built_signatures` gives what it found. The source answers for
    `own_flags` and `own_dirs`, and the machine for the others.
    """
    from filelock import FileLock

    def compile_nothing() -> None:
        with scratch_folder() as source_folder, scratch_folder() as scratch:
            empty = source_folder / files[0].name
            empty.write_text("typedef int nothing;")  # ISO C wants a declaration.
            _compile(empty, "", compiler, flags, [source_folder, *include_dirs], scratch / f"built{suffix}")

    all_flags, remedy = [*flags, *own_flags], f"mend or replace {shlex.join([Path(compiler[0]).name, *compiler[1:]])}"
    environment = [os.environ.get(name) for name in COMPILER_VARIABLES]
    tool = [*compiler[1:], tool_version(*compiler), environment]
    hashes = [file_sha256(path) for path in files]
    key = content_key(BUILD_FORMAT, files[0].name, hashes, tool, all_flags, target, epilogue)
    artifact = Path(cache_dir).resolve() / "build" / f"{key[:24]}{suffix}"
    folders = [files[0].parent, *own_dirs, *include_dirs]
    if _is_whole(artifact, folders):
        return artifact
    require_utf8(files)
    try:
        artifact.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(artifact.with_suffix(".lock")), scratch_folder() as scratch:
            if not _is_whole(artifact, folders):
                built = scratch / f"built{suffix}"
                with fairly_blamed(compile_nothing, remedy):
                    printed, depends = _compile(files[0], epilogue, compiler, all_flags, folders, built)
                _store(built, artifact, printed, depends, read(built))
    except OSError as error:
        place = error.filename or artifact.parent
        raise BuildStorageError(error.errno, f"a build cannot be stored: {error.strerror}", str(place)) from None
    return artifact


def built_signatures(artifact: Path) -> list[Signature]:
    return [Signature.from_json(one) for one in json.loads(artifact.with_suffix(".json").read_bytes())["signatures"]]


def require_utf8(files: Sequence[Path]) -> None:
    """No compiler reads UTF-16, and each would answer it with pages of errors."""
    for path in files:
        if b"\0" in path.read_bytes():
            raise VariantError(f"{path.name} is not UTF-8 text; save it as UTF-8")


def compiler_message(printed: str) -> str:
    """The compiler's words from its first error on."""
    lines = printed.strip().splitlines()
    first = next((index for index, line in enumerate(lines) if re.search(r"\b(error|fatal)\b", line)), 0)
    return NO_COMPILE + "\n".join(lines[first : first + 20])


def _compile(
    original: Path, epilogue: str, compiler: Sequence[str], flags: Sequence[str], folders: list[Path], built: Path
) -> tuple[str, list[list[Any]]]:
    """Returns the compiler's words, and each file that it read: a folder's number, a path from there, and a hash."""
    scratch = built.parent
    # nvcc hands its paths to a shell, so it is shown none of the user's: only links with plain names.
    links = [scratch / f"folder{number}" for number in range(len(folders))]
    for link, folder in zip(links, folders, strict=True):
        link.symlink_to(folder.resolve())
    # The source is a copy, since nvcc resolves a link to it. Its own folder comes first among the includes.
    source, rule = scratch / (re.sub(r"[^\w.-]", "_", original.stem) + original.suffix.lower()), scratch / "built.d"
    source.write_bytes(original.read_bytes() + f"\n{epilogue}\n".encode())
    command = [str(Path(shutil.which(compiler[0]) or compiler[0]).absolute()), *compiler[1:]]
    command += [*(f"-I{link}" for link in links), "-MMD", "-MF", str(rule), "-o", str(built), str(source), *flags]
    command += ["--keep-dir", str(scratch)] if "--keep" in flags else []
    # A path in the variant's flags starts from its folder.
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace", cwd=folders[0]
    )
    printed = re.sub(rf"{re.escape(str(scratch))}/(folder\d+/)?", "", done.stdout).replace(source.name, original.name)
    if done.returncode != 0 or not built.is_file():
        if os.strerror(errno.ENOSPC) in printed and shutil.disk_usage(scratch).free < LEAST_SCRATCH_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), scratch.parent)
        raise VariantError(compiler_message(printed))
    depends = []
    for name in listed_files(os.fsdecode(rule.read_bytes())) if rule.is_file() else ():
        linked = re.fullmatch(rf"{re.escape(str(scratch))}/folder(\d+)/(.*)", name)
        number, path = (int(linked[1]), linked[2]) if linked else (0, name)
        if not Path(path).is_relative_to(scratch) and (folders[number] / path).is_file():
            depends.append([number, path, file_sha256(folders[number] / path)])
    return printed, depends


def _store(built: Path, artifact: Path, printed: str, depends: list[list[Any]], signatures: list[Signature]) -> None:
    write_text(artifact.with_suffix(".log"), printed)
    with atomic_path(artifact) as partial:
        shutil.copy(built, partial)
    listed = [signature.to_json() for signature in signatures]
    receipt = {"sha256": _digest(artifact, listed), "depends": depends, "signatures": listed}
    write_text(artifact.with_suffix(".json"), json.dumps(receipt))


def _is_whole(artifact: Path, folders: list[Path]) -> bool:
    """Whether the build is as it was stored, and every file that the compiler read for it is too."""
    try:
        receipt = json.loads(artifact.with_suffix(".json").read_bytes())
        return receipt["sha256"] == _digest(artifact, receipt["signatures"]) and all(
            file_sha256(folders[number] / path) == sha256 for number, path, sha256 in receipt["depends"]
        )
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _digest(artifact: Path, signatures: list[Any]) -> str:
    return content_key(file_sha256(artifact), file_sha256(artifact.with_suffix(".log")), signatures)
