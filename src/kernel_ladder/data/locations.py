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


def folder_name(name: str) -> str:
    """A known name, or a plain-ASCII name that no other path shares."""
    if known := known_name(name):
        return known
    path = Path(os.path.realpath(user_path(name)))
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", path.name.partition(".")[0])[:40].strip("-") or "dataset"
    if path.is_relative_to(Path.cwd()):  # so that moving the working folder reruns nothing
        path = path.relative_to(Path.cwd())
    return f"{stem}-{content_key(path)[:8]}"


def source_path(name: str) -> Path:
    return Path("data/sources", f"{folder_name(name)}.json")


def arrays_path(name: str) -> Path:
    """The file that a rule takes as input to have the dataset's arrays made."""
    return Path("data/arrays", folder_name(name), INDEX)
