"""Who handed in what: from a folder of uploads, GitHub Classroom's clones or Gradescope's export."""

import os
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from kernel_ladder.backends import FILE_BACKENDS
from kernel_ladder.documents import parse_yaml
from kernel_ladder.errors import InputError
from kernel_ladder.grading.archives import archive_suffix, matters, unpack
from kernel_ladder.variant.spec import MANIFEST

GRADESCOPE_INDEX = "submission_metadata.yml"
CLASS_LIMIT_MB = 10_000


class Student(NamedTuple):
    name: str
    id: str = ""
    email: str = ""


@dataclass(frozen=True)
class Submission:
    name: str
    path: Path | None  # None for a team that handed in nothing
    students: tuple[Student, ...]

    @classmethod
    def at(cls, path: Path, name: str = "") -> "Submission":
        name = name or _name(path.resolve())
        return cls(name, path, (Student(name),))

    def answers_to(self, name: str) -> bool:
        known = [self.name, *(word for student in self.students for word in student)]
        return bool(name.strip()) and folded(name) in map(folded, known)


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def find_submissions(folder: Path, output: Path, scratch: Path) -> list[Submission]:
    """Every entry has a name of its own. A stray file is listed too, so that nobody is left out unseen."""
    given = folder
    if archive_suffix(folder):
        try:
            unpack(given, folder := scratch / "class", CLASS_LIMIT_MB, is_class=True)
        except InputError as error:
            raise InputError(f"{given}: {error}") from None
        if len(inside := list(folder.glob("*"))) == 1 and inside[0].is_dir():
            folder = inside[0]
    if not folder.is_dir():
        raise InputError(
            f"{given} is one file; add --one to grade it" if given.is_file() else f"{given}: no such folder"
        )
    if (folder / MANIFEST).exists():
        raise InputError(f"{given} is one variant; add --one, or give the folder that holds the submissions")
    entries = [path for path in sorted(folder.iterdir()) if matters(path.name) and path.resolve() != output.resolve()]
    if not entries:
        raise InputError(f"{given} holds no submissions: expected a folder, an archive or a source file for each")
    for place in [folder, *entries[: len(entries) == 1]]:
        if (place / GRADESCOPE_INDEX).is_file():
            return _told_apart(_exported(place / GRADESCOPE_INDEX))
    # `gh classroom clone student-repos` makes ASSIGNMENT-submissions/ASSIGNMENT-STUDENT.
    prefix = folder.resolve().name.removesuffix("submissions")
    return _told_apart(
        [
            Submission.at(path, _name(path).removeprefix(prefix if prefix[-1:] == "-" and _is_clone(path) else ""))
            for path in entries
        ]
    )


def with_teams(submissions: Sequence[Submission], teams: Mapping[str, Sequence[str]]) -> list[Submission]:
    """A team's submission is the one that has its name or a member's."""
    found = list(submissions)
    for team, members in teams.items():
        own = [one for one in found if any(map(one.answers_to, [team, *members]))]
        if len(own) > 1:
            raise InputError(f"the team {team!r} has two submissions, {own[0].name!r} and {own[1].name!r}; keep one")
        known = {folded(word): student for one in own for student in one.students for word in student}
        students = tuple(known.get(folded(member), Student(member)) for member in members)
        found = [one for one in found if one not in own] + [Submission(team, own[0].path if own else None, students)]
    return found


def _exported(index: Path) -> list[Submission]:
    try:
        # Every value as text: an id keeps its zeros, and Ruby's tags mean nothing here.
        listed = parse_yaml(index.read_bytes(), index.name, as_text=True)
        found = []
        for key, entry in listed.items():
            people = entry[":submitters"] or [{}]
            students = tuple(
                Student(*(one.get(field, "").strip() for field in (":name", ":sid", ":email"))) for one in people
            )
            students = tuple(one._replace(name=_printable(one.name or one.email or one.id or key)) for one in students)
            found.append(Submission(" & ".join(one.name for one in students), index.parent / Path(key).name, students))
    except (AttributeError, KeyError, TypeError):
        raise InputError(f"{index.name} must list each submission's folder with its `:submitters`") from None
    unlisted = {path for path in index.parent.iterdir() if path.is_dir() and matters(path.name)}
    return found + [Submission.at(path) for path in sorted(unlisted - {one.path for one in found})]


def _told_apart(submissions: list[Submission]) -> list[Submission]:
    uses, found = Counter(one.name for one in submissions), {}
    for one in submissions:
        name = one.name
        if uses[name] > 1 and one.path:
            extra = one.students[0].id or one.students[0].email
            name = f"{name} ({extra})" if extra else _printable(one.path.name)
        while name in found:
            name += "+"
        is_unnamed = one.students == (Student(one.name),)
        found[name] = replace(one, name=name, students=(Student(name),) if is_unnamed else one.students)
    return list(found.values())


def _is_clone(path: Path) -> bool:
    return (path / ".git").exists()


def _name(path: Path) -> str:
    suffix = archive_suffix(path) or (path.suffix if path.suffix.lower() in FILE_BACKENDS and path.is_file() else "")
    return _printable(path.name[: len(path.name) - len(suffix)])


def _printable(name: str) -> str:
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))
