"""Finding which files make up a user's dataset, by their names."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kernel_ladder.data.dataset import ARRAYS
from kernel_ladder.data.known import KNOWN
from kernel_ladder.data.locations import user_path
from kernel_ladder.errors import InputError, choose

# Beside the CSVs that the data stage writes, since the flat layout cannot say it.
IMAGE_SIZE = "image_size.json"

_IDX = re.compile(r".*(idx[13].ubyte|images|labels)( ?\(\d+\))?(\.gz)?")
_CSV = re.compile(r".*\.[ct]sv(\.gz)?")
_PARTS = {"train": "train", "training": "train", "test": "test", "testing": "test", "t10k": "test"}
_SIDES = {"x": "x", "images": "x", "y": "y", "labels": "y"}


@dataclass(frozen=True)
class Source:
    """`files` maps each role to its copies, which only IDX may have more than one of.

    The roles are ARRAYS for "idx" and "pairs", train and test for "labelled", and all for "single".
    """

    kind: Literal["idx", "pairs", "labelled", "single"]
    files: dict[str, list[Path]]


def discover(name: str) -> Source:
    path = user_path(name)
    try:
        if not str(name).strip() or not path.exists():
            raise _not_found(str(name))
        if path.is_dir():
            return _in_folder(path)
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read ({error.strerror})") from None
    if "ubyte" in path.name.casefold() and _IDX.fullmatch(path.name.casefold()):
        raise InputError(f"{path}: is one of four IDX files; give their folder as the dataset")
    return Source("single", {"all": [path]})


def _not_found(name: str) -> InputError:
    try:
        choose("dataset", name, KNOWN)
    except InputError as error:
        if re.fullmatch(r"[\w -]*", name):
            return InputError(f"{error}, or give a folder or a CSV file that exists")
    return InputError(f"{name}: no such file or folder (the working folder is {Path.cwd()})")


def _in_folder(folder: Path) -> Source:
    files = [file for entry in _visible(folder) for file in _unwrapped(entry)]
    idx = _by_role([file for file in files if _IDX.fullmatch(file.name.casefold())])
    csvs = [file for file in files if _CSV.fullmatch(file.name.casefold())]
    by_role = _by_role(csvs)

    if all(role in idx for role in ARRAYS):
        return Source("idx", {role: idx[role] for role in ARRAYS})
    if all(role in by_role for role in ARRAYS):
        source = Source("pairs", _one_each(folder, by_role, ARRAYS))
        if (folder / IMAGE_SIZE).exists():
            source.files[IMAGE_SIZE] = [folder / IMAGE_SIZE]
        return source
    if "train" in by_role and "test" in by_role:
        return Source("labelled", _one_each(folder, by_role, ("train", "test")))

    for found, names in ((idx, KNOWN["mnist"]), (by_role, [f"{role}.csv" for role in ARRAYS])):
        missing = [name for role, name in zip(ARRAYS, names, strict=True) if role not in found]
        if len(missing) < len(ARRAYS):
            raise InputError(f"{folder}: lacks {', '.join(missing)}")
    if len(csvs) == 1:
        return Source("single", {"all": csvs})
    names = [entry.name for entry in _visible(folder)]
    holds = ", ".join(names[:8]) + (", …" if names[8:] else "") or "nothing"
    raise InputError(
        f"{folder}: expected the four IDX files, {{train,test}}_{{x,y}}.csv, a train and a test CSV, "
        f"or one CSV; it holds {holds}"
    )


def _visible(folder: Path) -> list[Path]:
    """Without hidden files, such as macOS's "._" twins, and Excel's lock files."""
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "~$")))


def _unwrapped(entry: Path) -> list[Path]:
    """The entry, or for a folder named like a data file, as archive tools make, the files inside it."""
    if not entry.is_dir():
        return [entry]
    name = entry.name.casefold()
    return _visible(entry) if ("ubyte" in name and _IDX.fullmatch(name)) or _CSV.fullmatch(name) else []


def _by_role(files: list[Path]) -> dict[str, list[Path]]:
    by_role: dict[str, list[Path]] = {}
    for file in files:
        words = re.split(r"[^a-z0-9]+", file.name.casefold())
        parts, sides = ({known[word] for word in words if word in known} for known in (_PARTS, _SIDES))
        if len(parts) == 1:
            by_role.setdefault("_".join([*parts, *sorted(sides)]), []).append(file)
    return by_role


def _one_each(folder: Path, by_role: dict[str, list[Path]], roles: tuple[str, ...]) -> dict[str, list[Path]]:
    for role in roles:
        if len(by_role[role]) > 1:
            names = " and ".join(file.name for file in by_role[role])
            raise InputError(f"{folder}: {names} could each be the {role} file; keep one")
    return {role: by_role[role] for role in roles}
