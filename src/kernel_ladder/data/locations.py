"""Where the data stage keeps each dataset's files, relative to the working folder."""

import os
import re
from pathlib import Path

from kernel_ladder.data.arrays import INDEX
from kernel_ladder.data.known import known_name
from kernel_ladder.files import content_key


def user_path(name: str) -> Path:
    # Path.expanduser raises on a file name such as "~draft.csv".
    return Path(os.path.expanduser(str(name)))  # noqa: PTH111


def canonical_name(name: str) -> str:
    """One spelling for each dataset. Inside the working folder it is relative, so that folder can move."""
    if known := known_name(name):
        return known
    path = Path(os.path.realpath(user_path(name)))
    return f"./{path.relative_to(Path.cwd())}" if path.is_relative_to(Path.cwd()) else str(path)


def folder_name(name: str) -> str:
    """A known name, or a plain-ASCII name that no other path shares."""
    canonical = canonical_name(name)
    if known_name(canonical):
        return canonical
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", Path(canonical).name.partition(".")[0])[:40].strip("-")
    return f"{stem or 'dataset'}-{content_key(canonical)[:8]}"


def source_path(name: str) -> Path:
    return Path("data/sources", f"{folder_name(name)}.json")


def arrays_path(name: str) -> Path:
    """The file that a rule takes as input to have the dataset's arrays made."""
    return Path("data/arrays", folder_name(name), INDEX)
