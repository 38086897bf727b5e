"""From what a student handed in to a variant in a folder of its own, under a plain name."""

import re
import shutil
from collections.abc import Collection
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path, PurePath

from kernel_ladder.backends import FILE_BACKENDS
from kernel_ladder.config import Config
from kernel_ladder.errors import InputError, LadderError, is_machines_fault, said
from kernel_ladder.files import content_key, file_sha256, write_text
from kernel_ladder.grading.archives import unpack
from kernel_ladder.grading.assignment import Rules
from kernel_ladder.grading.grades import Grade
from kernel_ladder.grading.rules import admit
from kernel_ladder.report.text import printable
from kernel_ladder.variant.finding import list_variants, read_variant
from kernel_ladder.variant.spec import HEADERS, MANIFEST, VariantSpec, read_source, source_files
from kernel_ladder.variant.starter import starter_files

SOLVE = re.compile(r"\bsolve\s*\(")


@dataclass(frozen=True)
class Entry:
    """A submission that may be run."""

    name: str
    spec: VariantSpec
    place: Path  # holds `code`
    files: dict[str, str]  # the hash of each


def enter(
    name: str, submission: Path | None, place: Path, rules: Rules, config: Config, rung_sources: Collection[Path]
) -> Entry | Grade:
    try:
        spec = admit(take_in(submission, place, rules, config), rules, rung_sources)
    except Exception as error:  # Whatever one submission's files do to a parser is its own failure.
        if is_machines_fault(error):
            raise
        return Grade(name, "fail", tidy(str(error) if isinstance(error, LadderError) else said(error), place))
    files = (file for file in spec.folder.rglob("*") if file.is_file())
    hashes = {str(file.relative_to(spec.folder)): file_sha256(file) for file in files}
    # Named by its content, so that a result is found again under any student's name.
    return Entry(name, replace(spec, name=content_key(hashes)[:16]), place, hashes)


def tidy(reason: str, place: Path) -> str:
    """Printable, and without this machine's folders."""
    reason = reason.replace(f"{place}/code/", "").replace(f"{place}/", "")
    return "\n".join(map(printable, reason.split("\n")))


def take_in(submission: Path | None, place: Path, rules: Rules, config: Config) -> Path:
    """Make `place`/code, and return the variant's folder or file there."""
    if submission is None:
        raise InputError("nothing was handed in")
    unpacked, code = place / "unpacked", place / "code"
    if rules.starter:
        _fill_starter(submission, unpacked, code, rules, rules.starter)
        return code
    files = unpack(submission, unpacked, rules.limits.size_mb)
    folders = [file.parent for file in files if file.name == MANIFEST]
    if len(folders) > 1:
        raise InputError(f"has several {MANIFEST} files, in {', '.join(f'{folder}/' for folder in folders)}")
    if folders:
        return (unpacked / folders[0]).rename(code)
    sources = [file for file in files if file.suffix.lower() in FILE_BACKENDS]
    if len(sources) != 1:
        raise InputError(f"has no {MANIFEST}, and is not one file that ends in {', '.join(FILE_BACKENDS)}")
    source = (unpacked / sources[0].parent).rename(code) / sources[0].name
    return source if SOLVE.search(read_source(source)) else _with_lowest_host(source, rules, config)


def _with_lowest_host(source: Path, rules: Rules, config: Config) -> Path:
    """A kernel with no `solve` is taken to be an edit of the rung that `kernel-ladder new` copies."""
    rungs = list_variants(config, rules.ladder)
    rung = next((one for one in rungs if one.source and one.source.suffix == source.suffix.lower()), None)
    if rung is None or rung.host_file is None:
        return source
    kernel = source.replace(source.with_name(f"kernel{source.suffix.lower()}"))
    for name, text in starter_files(rung).items():
        if not (kernel.parent / name).exists():
            write_text(kernel.parent / name, text)
    return kernel.parent


def _fill_starter(submission: Path, unpacked: Path, code: Path, rules: Rules, starter: Path) -> None:
    """The instructor's files, with the student's in place of those that are to be handed in."""
    main = Path(rules.hand_in[0])

    def is_wanted(name: PurePath) -> bool:
        return name.suffix.lower() == main.suffix or any(fnmatch(name.name, Path(one).name) for one in rules.hand_in)

    files = unpack(submission, unpacked, rules.limits.size_mb, is_wanted)
    source = _find_source(files, unpacked, starter / main)
    root = source.parents[min(len(main.parts), len(source.parts)) - 1]
    own = [path for path in source_files(read_variant(starter, rules.ladder)) if path.is_relative_to(starter)]
    own += [path for path in starter.iterdir() if path.suffix in HEADERS]
    chosen = {path.relative_to(starter): path for path in own}
    for file in files:
        if file.is_relative_to(root) and any(fnmatch(str(file.relative_to(root)), one) for one in rules.hand_in):
            chosen[file.relative_to(root)] = unpacked / file
    for name, path in (chosen | {main: unpacked / source}).items():
        (code / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, code / name)


def _find_source(files: list[Path], unpacked: Path, blank: Path) -> Path:
    """The outermost file of the right name, or else the only one of its kind. An untouched copy comes last."""
    alike = [file for file in files if file.suffix.lower() == blank.suffix]
    named = [file for file in alike if file.name.casefold() == blank.name.casefold()]
    edited = [file for file in named if (unpacked / file).read_bytes() != blank.read_bytes()] or named
    found = [file for file in edited if len(file.parts) == min(len(one.parts) for one in edited)] or alike
    if len(found) != 1:
        listed = ", ".join(map(str, found[:5]))
        raise InputError(f"has several files that could be {blank.name}: {listed}" if found else f"has no {blank.name}")
    return found[0]
