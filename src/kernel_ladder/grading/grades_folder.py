"""Which folder holds an assignment's grades, and the secret seed that is kept there."""

import html
import os
import re
import secrets
from itertools import count
from pathlib import Path

from kernel_ladder.errors import InputError
from kernel_ladder.files import atomic_path, write_text
from kernel_ladder.grading.assignment import ASSIGNMENT_FILE, Assignment
from kernel_ladder.grading.outputs import WRITTEN, Outputs

OWNER = f"{WRITTEN}/assignment"


def grades_folder(assignment: Assignment, given: Path | None) -> Path:
    """One folder holds one assignment's grades: `given`, or else `grades`, or else one named after it."""
    if given:
        if other := _other_owner(given, assignment):
            raise InputError(f"{given} holds the grades of {other}; choose another folder with --out")
        return given
    name = assignment.folder.name if assignment.folder else assignment.title
    places = (Path(f"grades-{name}{f'-{number}' * (number > 1)}") for number in count(1))
    own = next(place for place in places if not _other_owner(place, assignment))
    return own if (own / OWNER).exists() or _other_owner(Path("grades"), assignment) else Path("grades")


def claim(folder: Path, assignment: Assignment) -> None:
    """By a path from the folder, so that a whole course can move."""
    place = os.path.relpath(assignment.folder, folder.resolve()) if assignment.folder else ""
    with atomic_path(folder / OWNER) as partial:
        partial.write_bytes(os.fsencode(place))


def kept_seed(private: Path, chosen: int | None) -> int:
    """The chosen seed, or else the last run's, or else a new secret one."""
    private.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = private / "seed.txt"
    if chosen is None and path.exists():
        text = path.read_text(encoding="utf-8-sig", errors="replace").strip()
        if not text.isdecimal():
            raise InputError(f"{path} must hold a whole number; delete it to grade everything with a new seed")
        return int(text)
    seed = secrets.randbits(63) if chosen is None else chosen
    write_text(path, f"{seed}\n")
    return seed


def _other_owner(folder: Path, assignment: Assignment) -> str:
    """The title decides for a plain workload, for an assignment that has moved, and for an earlier release's folder."""
    outputs = Outputs(folder)
    place = (folder.resolve() / os.fsdecode(outputs.present(OWNER) or b"")).resolve()
    if place == assignment.folder:
        return ""
    if (place / ASSIGNMENT_FILE).exists():
        return str(place)
    page = outputs.generated("leaderboard.html") or outputs.present("leaderboard.html") or b""
    found = re.search(r"<title>(.*) leaderboard</title>", page.decode(errors="replace"))
    return title if found and (title := html.unescape(found[1])) != assignment.title else ""
