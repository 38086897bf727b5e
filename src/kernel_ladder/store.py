"""The one key and the one store, for builds, references, results and grades.

A key has two halves. What was asked for is known beforehand, and names the entries that could serve. What the work
then read is kept in each entry, and the entry is used only while all of that is unchanged.
"""

import json
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from kernel_ladder.files import atomic_path, content_key, file_digest, write_text
from kernel_ladder.paths import PACKAGE, portable
from kernel_ladder.reads import ABSENT, WRITTEN, Reads, is_machines, is_up_to_date, note_all, unwatched

# The rest of the package is the harness, so a new module counts unless it is listed here.
NOT_HARNESS = ("bundle", "cli", "grading", "pipeline", "profile", "report", "__pycache__")
MAKING_PATIENCE_S = 20


class StoreEntry(NamedTuple):
    path: Path
    reads: Reads
    value: Any
    file: Path  # where the entry has one: a build, or arrays


class Store:
    """New entries go in the folder `batch`, where one is given, and those of every batch are found.

    `sees_machine` is false where the entries were made on another machine, whose software is then taken as unchanged.
    """

    def __init__(
        self, folder: Path, config: Mapping[str, Any] | None = None, batch: str = "", sees_machine: bool = True
    ) -> None:
        self.folder, self._config, self._batch, self._sees_machine = folder, config, batch, sees_machine

    def find(self, asked: object) -> list[StoreEntry]:
        """The entries that are intact and up to date."""
        name = self._name(asked)
        with unwatched():
            paths = sorted(self.folder.glob(f"{'*' if self._batch else name[:2]}/{name}-*.json"))
            return [entry for entry in map(self._read, paths) if entry]

    def get(self, asked: object) -> StoreEntry | None:
        """Whoever uses an entry depends on all that it does."""
        entry = next(iter(self.find(asked)), None)
        note_all(entry.reads if entry else {})
        return entry

    @contextmanager
    def making(self, asked: object) -> Iterator[None]:
        """Wait a while for any other process that is making this entry. Making it twice would only cost time."""
        from filelock import FileLock

        with ExitStack() as held:
            with unwatched(), suppress(OSError, NotImplementedError):  # filelock's Timeout is an OSError.
                held.enter_context(FileLock(self.folder / "locks" / self._name(asked)[:3], MAKING_PATIENCE_S))
            yield

    def put(
        self,
        asked: object,
        reads: Reads,
        value: Any = None,
        write: Callable[[Path], Any] | None = None,
        suffix: str = "",
    ) -> StoreEntry:
        """`write` fills the entry's file, whose name ends in `suffix`."""
        reads = {name: found for name, found in reads.copy().items() if _is_lasting(name, found)}
        listed, name = {portable(name): found for name, found in reads.items()}, self._name(asked)
        path = self.folder / (self._batch or name[:2]) / f"{name}-{content_key(listed)[:12]}.json"
        file, digest = path.with_suffix(suffix), None
        with unwatched():
            if write:
                with atomic_path(file) as partial:
                    write(partial)
                    digest = file_digest(partial)
            stored = {"value": value, "reads": listed, "suffix": suffix, "file": digest}
            text = json.dumps(stored, default=str)
            write_text(path, f'{{"digest": "{content_key(text)}", "entry":\n{text}\n}}\n')
        note_all(reads)
        return StoreEntry(path, reads, value, file)

    def _name(self, asked: object) -> str:
        return content_key(asked, harness_key())[:24]

    def _read(self, path: Path) -> StoreEntry | None:
        try:
            stored, here = read_entry(path), Path.cwd()
            reads = {name if name[0] in "/$@" else f"{here}/{name}": found for name, found in stored["reads"].items()}
            seen = {name: found for name, found in reads.items() if self._sees_machine or not is_machines(name)}
            file = path.with_suffix(stored["suffix"])
            if is_up_to_date(seen, self._config) and (not stored["file"] or stored["file"] == file_digest(file)):
                return StoreEntry(path, reads, stored["value"], file)
        except (OSError, ValueError):
            pass
        return None


def read_entry(path: Path) -> dict[str, Any]:
    """Raises ValueError for a damaged one."""
    head, text, *_ = path.read_text(encoding="utf-8").split("\n")
    if content_key(text) not in head:
        raise ValueError(f"{path} is damaged")
    return dict(json.loads(text))


@cache
def harness_key(folder: Path = PACKAGE) -> str:
    """Of the code that makes every entry, and of the Python that runs it."""
    with unwatched():
        paths = [path for path in sorted(folder.glob("[!.]*[!~]")) if path.name not in NOT_HARNESS]
        digests = [harness_key(path) if path.is_dir() else file_digest(path) for path in paths]
    return content_key(sys.version_info[:2], digests)


def _is_lasting(name: str, found: str) -> bool:
    """Not so for the work's own files, such as those that a library's compiler leaves for a moment."""
    is_temporary = name.startswith(f"{tempfile.gettempdir()}/") and found != ABSENT and not Path(name).exists()
    return found != WRITTEN and not is_temporary
