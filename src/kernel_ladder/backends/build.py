"""Running a compiler, and keeping its build under the key of all that it and the linker read."""

import errno
import os
import re
import shlex
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from kernel_ladder.backends.signature import Signature
from kernel_ladder.config import DeviceConfig
from kernel_ladder.errors import Unsupported, VariantError
from kernel_ladder.files import (
    file_digest,
    is_disk_full,
    scratch_folder,
)
from kernel_ladder.paths import portable
from kernel_ladder.reads import note, note_read_since, unwatched, watching
from kernel_ladder.store import Store, harness_key
from kernel_ladder.variant.spec import VariantSpec, kernel_files, macro_flags

COMPILER_VARIABLES = (
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
)
# Each source's headers and the linker's inputs, all on standard output. A file would hold only the last source's.
LIST_READS = ["-MD", "-MF", "/dev/stdout", "-Wl,-t"]
NVCC_LIST_READS = ["-Xcompiler", "-MD,-MF,/dev/stdout", "-Xlinker", "-t"]
NO_COMPILE = "does not compile: "
ERROR_PLACE = re.compile(r"^(.+?)[:(](\d+)(?::\d+|\))?: (?:fatal |catastrophic )?error", re.MULTILINE)
# The tools' own lines when the system has no memory or processes for them. A source's line has a number before it.
STARVED = re.compile(
    r"^(?:[\w+.-]+ *: )*(?:fatal error: )?(?:Killed signal terminated program|virtual memory exhausted|"
    r"out of memory allocating|v?fork: Resource temporarily|(?:error +: )?'\w+' died due to signal 9)",
    re.MULTILINE,
)


class Built(NamedTuple):
    path: Path
    log: str  # the compiler's words
    signatures: list[Signature]


@cache
def tool_version(*command: str) -> str | None:
    """The line of `command --version` that holds the version, or None where there is no such tool."""
    try:
        printed = subprocess.run([*command, "--version"], capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None
    return next((line.strip() for line in printed.splitlines() if re.search(r"\d\.\d", line)), printed.strip())


def warm_up() -> None:
    """pyelftools builds its parsers on first use, which takes longer than a small file's compiler does."""
    from elftools.dwarf.structs import DWARFStructs

    for version in (2, 4, 5):
        DWARFStructs(little_endian=True, dwarf_format=32, address_size=8, dwarf_version=version)
    harness_key()


def define_flags(spec: VariantSpec) -> list[str]:
    """The variant's own: its defines, and its `flags`."""
    return [*macro_flags(spec.defines), *spec.flags]


def build_variant(
    spec: VariantSpec, compiler: Sequence[str], flags: Sequence[str], suffix: str, config: DeviceConfig, **options: Any
) -> Built:
    """Compile the variant's kernel source, with the further `options` of `build`."""
    options |= {"own_flags": define_flags(spec), "own_dirs": spec.include_dirs}
    return build(kernel_files(spec), compiler, flags, suffix, config, **options)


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
                said = f"the compiler here fails even on an empty source ({cause.removeprefix(NO_COMPILE)})"
                raise Unsupported(f"{said}; {remedy}", "broken_compiler") from None
        raise


def build(
    files: Sequence[Path],
    compiler: Sequence[str],
    flags: Sequence[str],
    suffix: str,
    config: DeviceConfig,
    include_dirs: Sequence[Path] = (),
    target: str = "",
    epilogue: str = "",
    read: Callable[[Path], list[Signature]] = lambda _: [],
    own_flags: Sequence[str] = (),
    own_dirs: Sequence[Path] = (),
    linked_c: str = "",
) -> Built:
    """Compile the first of `files`, unless the store has that build.

    `target` names whatever else the result depends on, and `epilogue` is added to the source. `read` gets the
    result among the compiler's other files. The source answers for `own_flags` and `own_dirs`, and the machine for
    the others. `linked_c` is the text of a second source.
    """

    def compile_nothing() -> None:
        with unwatched(), scratch_folder() as source_folder, scratch_folder() as scratch:
            empty = source_folder / files[0].name
            empty.write_text("typedef int nothing;")  # ISO C wants a declaration.
            _compile(empty, "", compiler, flags, [source_folder, *include_dirs], scratch / f"built{suffix}")

    store, all_flags = Store(config.cache("builds")), [*flags, *own_flags]
    folders = [files[0].parent, *own_dirs, *include_dirs]
    # A header that is new to `files` hides an older one of its name, which no list of reads could tell.
    sources = {portable(path): file_digest(path) for path in files}
    texts = sources, epilogue, linked_c
    asked = texts, list(map(portable, folders)), compiler, tool_version(*compiler), all_flags, target
    with ExitStack() as making:
        if not (entry := store.get(asked)):
            making.enter_context(store.making(asked))
            entry = store.get(asked)
        if not entry:
            require_utf8(files)
            remedy = f"fix or replace {shlex.join([Path(compiler[0]).name, *compiler[1:]])}"
            scratch = making.enter_context(scratch_folder())
            built = scratch / f"built{suffix}"
            if linked_c:
                (scratch / "linked.c").write_text(linked_c)
                all_flags = [str(scratch / "linked.c"), *all_flags]
            with fairly_blamed(compile_nothing, remedy), watching() as reads:
                note(*files, *(f"${name}" for name in COMPILER_VARIABLES))
                log = _compile(files[0], epilogue, compiler, all_flags, folders, built)
            with unwatched():
                about = {"log": log, "signatures": [signature.to_json() for signature in read(built)]}
            lasting = {name: found for name, found in reads.items() if not name.startswith(f"{scratch}/")}
            entry = store.put(asked, lasting, about, partial(shutil.copy, built), suffix)
    return Built(entry.file, entry.value["log"], [Signature.from_json(one) for one in entry.value["signatures"]])


def require_utf8(files: Sequence[Path]) -> None:
    """No compiler reads UTF-16, and each would answer it with pages of errors."""
    for path in files:
        if b"\0" in path.read_bytes():
            raise VariantError(f"{path.name} is not UTF-8 text; save it as UTF-8", "build")


def compiler_message(printed: str) -> str:
    """The compiler's words from its first error on."""
    lines = printed.strip().splitlines()
    first = next((index for index, line in enumerate(lines) if re.search(r"\b(error|fatal)\b", line)), 0)
    return NO_COMPILE + "\n".join(lines[first : first + 20])


def _compile(
    original: Path, epilogue: str, compiler: Sequence[str], flags: Sequence[str], folders: list[Path], built: Path
) -> str:
    """Returns the compiler's words, and notes each file that it and the linker read."""
    scratch = built.parent
    # nvcc hands its paths to a shell, so it is shown none of the user's: only links with plain names.
    links = [scratch / f"folder{number}" for number in range(len(folders))]
    for link, folder in zip(links, folders, strict=True):
        link.symlink_to(folder.resolve())
    # The source is a copy, since nvcc resolves a link to it. Its own folder comes first among the includes.
    source = scratch / (re.sub(r"[^\w.-]", "_", original.stem) + original.suffix.lower())
    source.write_bytes(original.read_bytes() + f"\n{epilogue}\n".encode())
    command = [str(Path(shutil.which(compiler[0]) or compiler[0]).absolute()), *compiler[1:]]
    command += NVCC_LIST_READS if source.suffix == ".cu" or "-Xptxas" in flags else LIST_READS
    command += [*(f"-I{link}" for link in links), "-o", str(built), str(source), *flags]
    command += ["--keep-dir", str(scratch)] if "--keep" in flags else []
    begun_ns = source.stat().st_ctime_ns
    done = subprocess.run(command, capture_output=True, cwd=folders[0])  # A path in `flags` starts from its folder.
    printed = re.sub(
        rf"{re.escape(str(scratch))}/(folder\d+/)?",
        "",
        (done.stderr or done.stdout * bool(done.returncode)).decode(errors="replace"),
    )
    printed = printed.replace(source.name, original.name)
    if done.returncode != 0 or not built.is_file():
        if os.strerror(errno.ENOSPC) in printed and is_disk_full(scratch):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), scratch.parent)
        is_starved = done.returncode == -signal.SIGKILL or STARVED.search(printed)
        error = VariantError(compiler_message(printed), "killed" if is_starved else "build")
        place = ERROR_PLACE.search(printed)
        raise error.at(file=place[1], line=int(place[2])) if place else error
    places = dict(zip(map(str, links), folders, strict=True))
    for name in _listed_files(os.fsdecode(done.stdout)):
        linked = re.match(rf"({re.escape(str(scratch))}/folder\d+)/(.*)", name)
        note_read_since(places[linked[1]] / linked[2] if linked else folders[0] / name, begun_ns)
    return printed


def _listed_files(printed: str) -> set[str]:
    """From Makefile rules, in which a space is escaped, and from a linker's lines, which may name an archive's part."""
    words = (re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in re.findall(r"(?:\\[ #]|\S)+", printed))
    return {*words, *(re.sub(r"\(.*\)$", "", line) for line in printed.splitlines())}
