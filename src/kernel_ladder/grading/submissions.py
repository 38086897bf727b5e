"""Who handed in what: from a folder of uploads, GitHub Classroom's clones or Gradescope's export."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from kernel_ladder.backends import FILE_BACKENDS
from kernel_ladder.documents import parse_yaml
from kernel_ladder.errors import InputError
from kernel_ladder.grading.archives import archive_suffix, is_content, unpack
from kernel_ladder.variant.spec import MANIFEST

GRADESCOPE_INDEX = "submission_metadata.yml"
# Every field of a submission except `:submitters`. They hold each attempt's output, which may be huge or invalid.
UNUSED_LINES = re.compile(
    rb"^  :(?!submitters:)\w+:.*(?:\n(?:   .*|  -.*|[ \r]*$))*|^(?:\.\.\.|---)[ \r]*$", re.MULTILINE
)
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
    shown_as: str = ""  # on the leaderboard, where `name` holds an id or an address

    @property
    def public_name(self) -> str:
        return self.shown_as or self.name

    @classmethod
    def at(cls, path: Path, name: str = "") -> "Submission":
        name = name or _name(path.resolve())
        return cls(name, path, (Student(name),))

    def answers_to(self, name: str) -> bool:
        known = [self.name, *(word for student in self.students for word in student)]
        return bool(name.strip()) and _comparable(name) in map(_comparable, known)


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


@cache
def _comparable(name: str) -> str:
    """A spreadsheet drops the zeros that an id starts with, and a roster puts the family name first."""
    family, comma, given = folded(name).partition(",")
    return f"{given.strip()} {family.strip()}" if comma else re.sub(r"^0+(?=\d+$)", "", family)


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
    entries = [
        path for path in sorted(folder.iterdir()) if is_content(path.name) and path.resolve() != output.resolve()
    ]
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
    """A team's submission is the one that has its name or a member's. All who handed that in stay on it."""
    found, teams_of = list(submissions), dict[str, str]()
    for team, members in teams.items():
        own = [one for one in submissions if any(map(one.answers_to, [team, *members]))]
        if len(own) > 1:
            raise InputError(f"the team {team!r} has two submissions, {own[0].name!r} and {own[1].name!r}; keep one")
        if own and teams_of.setdefault(own[0].name, team) != team:
            raise InputError(f"the submission {own[0].name!r} is by two teams, {teams_of[own[0].name]!r} and {team!r}")
        submitters = [student for one in own for student in one.students]
        known = {_comparable(word): student for student in submitters for word in student}
        students = [known.get(_comparable(member), Student(member)) for member in members]
        students += [one for one in submitters if one.id or one.email or folded(one.name) != folded(team)]
        found = [one for one in found if one not in own]
        found.append(Submission(team, own[0].path if own else None, tuple(dict.fromkeys(students))))
    return found


def _exported(index: Path) -> list[Submission]:
    try:
        used = UNUSED_LINES.sub(lambda found: b"\n" * found[0].count(b"\n"), index.read_bytes())
        # Every value as text: an id keeps its zeros, and Ruby's tags mean nothing here.
        listed = parse_yaml(used, index.name, as_text=True)
        found = []
        for key, entry in listed.items():
            people = entry[":submitters"] or [{}]
            students = tuple(
                Student(*(one.get(field, "").strip() for field in (":name", ":sid", ":email"))) for one in people
            )
            shown = " & ".join(_as_text(one.name if one.name and "@" not in one.name else key) for one in students)
            students = tuple(one._replace(name=_as_text(one.name or one.email or one.id or key)) for one in students)
            name = " & ".join(one.name for one in students)
            found.append(Submission(name, index.parent / Path(key).name, students, shown))
    except (AttributeError, KeyError, TypeError):
        raise InputError(f"{index.name} must list each submission's folder with its `:submitters`") from None
    unlisted = {path for path in index.parent.iterdir() if path.is_dir() and is_content(path.name)}
    return found + [Submission.at(path) for path in sorted(unlisted - {one.path for one in found})]


def _told_apart(submissions: list[Submission]) -> list[Submission]:
    uses, found = Counter(one.name for one in submissions), {}
    for one in submissions:
        name = one.name
        if uses[name] > 1 and one.path:
            extra = one.students[0].id or one.students[0].email
            name = f"{name} ({extra})" if extra else _as_text(one.path.name)
        while name in found:
            name += "+"
        is_unnamed = one.students == (Student(one.name),)
        found[name] = replace(one, name=name, students=(Student(name),) if is_unnamed else one.students)
    return list(found.values())


def _is_clone(path: Path) -> bool:
    return (path / ".git").exists()


def _name(path: Path) -> str:
    suffix = archive_suffix(path) or (path.suffix if path.suffix.lower() in FILE_BACKENDS and path.is_file() else "")
    return _as_text(path.name[: len(path.name) - len(suffix)])


def _as_text(name: str) -> str:
    """A file's name may hold bytes that are no UTF-8, and macOS decomposes its accents."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))
