"""Finding which files make up a user's dataset, by their names."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Literal

from kernel_ladder.data.dataset import ARRAYS, KNOWN, user_path
from kernel_ladder.data.opening import ACCEPTED
from kernel_ladder.errors import InputError, choose

# Beside the CSVs that the data stage writes, since the flat layout cannot say it.
IMAGE_SIZE = "image_size.json"

_IDX = re.compile(r".*(idx[13].ubyte|idx2.int|images|labels)( ?\(\d+\))?(\.gz)?")
_CSV = re.compile(r".*\.[ct]sv(\.gz)?")
_NUMPY = re.compile(r".*\.np[yz]")
_SHARD = re.compile(r"\d+(-of-\d+(-[0-9a-f]+)?)?\.parquet$")  # all that differs among the files of one table
_FORMAT = re.compile(r"idx\d|ubyte|int|gz|[ct]sv|np[yz]|\d+|of|parquet")

_PARTS = {"train": "train", "training": "train", "test": "test", "testing": "test", "t10k": "test"}
_SIDES = {"x": "x", "images": "x", "y": "y", "labels": "y"}
# A CSV such as train_data.csv has both sides, but an array has one.
ARRAY_SIDES = (
    _SIDES
    | dict.fromkeys(["image", "imgs", "data", "features"], "x")
    | dict.fromkeys(["label", "target", "targets"], "y")
)


@dataclass(frozen=True)
class Source:
    """`files` maps each role to its files. Several are copies of an IDX file, or the shards of a Parquet table.

    The roles are ARRAYS for "idx", "pairs" and "arrays", train and test for "labelled", and all for "single".
    """

    kind: Literal["idx", "pairs", "arrays", "labelled", "single"]
    files: dict[str, list[Path]]


def discover(name: str, split: str | None = None) -> Source:
    """`split` picks among the datasets that share a folder."""
    path = user_path(name)
    try:
        if not str(name).strip() or not path.exists():
            raise _not_found(str(name))
        if path.is_dir():
            return _in_folder(path, split)
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read ({error.strerror})") from None
    if _named_idx(path):
        raise InputError(f"{path}: is one of four IDX files; give their folder as the dataset")
    return Source("single", {"all": [path]})


def rival_files(files: list[Path], otherwise: str) -> InputError:
    """The error for files with one role. They may be the splits of a collection, such as EMNIST's."""
    if len(splits := _splits(files)) > 1:
        folder = os.path.commonpath(files)
        return InputError(
            f"{folder}: holds the splits {', '.join(splits)}; choose one, as in dataset_split={splits[0]}"
        )
    return InputError(f"{otherwise}; keep one")


def _not_found(name: str) -> InputError:
    try:
        choose("dataset", name, KNOWN)
    except InputError as error:
        if re.fullmatch(r"[\w -]*", name):
            return InputError(f"{error}, or give a folder or a file that exists")
    return InputError(f"{name}: no such file or folder (the working folder is {Path.cwd()})")


def _in_folder(folder: Path, split: str | None) -> Source:
    files = [file for entry in _visible(folder) for file in _unwrapped(entry)]
    # Hugging Face keeps them in data/, in a folder for each split, or in train/ and test/ below that.
    parquet = sorted(file for depth in range(3) for file in folder.glob("*/" * depth + "[!.]*.parquet"))
    idx, csvs, numpy = ([f for f in files if kind.fullmatch(f.name.casefold())] for kind in (_IDX, _CSV, _NUMPY))
    if split is not None:
        idx, csvs, numpy, parquet = _of_split(folder, str(split), [idx, csvs, numpy, parquet])
    idx_roles, csv_roles = (_by_role(group, lambda file: role(file.name)) for group in (idx, csvs))
    array_roles = _by_role(numpy, lambda file: role(file.name, ARRAY_SIDES))

    if all(name in idx_roles for name in ARRAYS):
        return Source("idx", {name: idx_roles[name] for name in ARRAYS})
    if all(name in csv_roles for name in ARRAYS):
        source = Source("pairs", _one_each(folder, csv_roles, ARRAYS))
        if (folder / IMAGE_SIZE).exists():
            source.files[IMAGE_SIZE] = [folder / IMAGE_SIZE]
        return source
    if "train" in csv_roles and "test" in csv_roles:
        return Source("labelled", _one_each(folder, csv_roles, ("train", "test")))

    _refuse_some_of_four(folder, idx_roles, KNOWN["mnist"])
    _refuse_some_of_four(folder, csv_roles, [f"{name}.csv" for name in ARRAYS])
    if len(csvs) == 1:
        return Source("single", {"all": csvs})
    if all(name in array_roles for name in ARRAYS):
        return Source("arrays", _one_each(folder, array_roles, ARRAYS))
    for group in (parquet, [file for file in numpy if file.suffix.casefold() == ".npz"]):
        roles = _by_role(group, lambda file: role(str(file.relative_to(folder)), {}))
        if "train" in roles and "test" in roles:
            return Source("labelled", _one_each(folder, roles, ("train", "test")))
        if len(group) == 1 or (parquet and "train" in roles):
            return Source("single", _one_each(folder, {"all": roles.get("train", group)}, ("all",)))
    _refuse_some_of_four(folder, array_roles, [f"{name}.npy" for name in ARRAYS])
    names = [entry.name for entry in _visible(folder)]
    holds = ", ".join(names[:8]) + (", …" if names[8:] else "") or "nothing"
    raise InputError(f"{folder}: no dataset found; it holds {holds}. {ACCEPTED}")


def _refuse_some_of_four(folder: Path, found: dict[str, list[Path]], names: Iterable[str]) -> None:
    missing = [name for wanted, name in zip(ARRAYS, names, strict=True) if wanted not in found]
    if len(missing) < len(ARRAYS):
        raise InputError(f"{folder}: lacks {', '.join(missing)}")


def _splits(files: list[Path]) -> list[str]:
    """What tells the files' paths apart, besides their roles and formats. Empty if one has no word of its own."""
    names = [[w for w in words(str(file)) if not (role(w, ARRAY_SIDES) or _FORMAT.fullmatch(w))] for file in files]
    shared = len(list(takewhile(lambda column: len(set(column)) == 1, zip(*names, strict=False))))
    splits = sorted({"-".join(name[shared:]) for name in names})
    return splits if all(splits) else []


def _of_split(folder: Path, split: str, groups: list[list[Path]]) -> list[list[Path]]:
    wanted = set(words(split))
    kept = [[file for file in group if wanted <= set(words(str(file.relative_to(folder))))] for group in groups]
    if any(groups) and not any(kept):
        splits = _splits([file for group in groups for file in group if "train" in role(str(file.relative_to(folder)))])
        advice = f"choose from: {', '.join(splits)}" if splits else "it has no splits, so leave that unset"
        raise InputError(f"{folder}: no file is named for dataset_split {split!r}; {advice}")
    return kept


def _named_idx(path: Path) -> bool:
    name = path.name.casefold()
    return bool(("ubyte" in name or "idx2" in name) and _IDX.fullmatch(name))


def _visible(folder: Path) -> list[Path]:
    """Without hidden files, such as macOS's "._" twins, and Excel's lock files."""
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "~$")))


def _unwrapped(entry: Path) -> list[Path]:
    """The entry, or for a folder named like a data file, as archive tools make, the files inside it."""
    if not entry.is_dir():
        return [entry]
    return _visible(entry) if _named_idx(entry) or _CSV.fullmatch(entry.name.casefold()) else []


def _by_role(files: list[Path], role_of: Callable[[Path], str]) -> dict[str, list[Path]]:
    by_role: dict[str, list[Path]] = {}
    for file in files:
        by_role.setdefault(role_of(file), []).append(file)
    return by_role


def _one_each(folder: Path, by_role: dict[str, list[Path]], roles: tuple[str, ...]) -> dict[str, list[Path]]:
    for name in roles:
        files = by_role[name]
        if len({_SHARD.sub("", str(file)) if file.suffix == ".parquet" else file for file in files}) > 1:
            names = " and ".join(file.name for file in files)
            raise rival_files(files, f"{folder}: {names} could each be the {name} file")
    return {name: by_role[name] for name in roles}


def words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.casefold())


def role(name: str, sides: Mapping[str, str] = _SIDES) -> str:
    """Such as "train_x", "test", "y", or "" for a name that says nothing."""
    found = [sorted({known[word] for word in words(name) if word in known}) for known in (_PARTS, sides)]
    return "_".join(found[0] + found[1])
