"""A submission's grade, and the private folder that keeps the seed and the grades between runs."""

import json
import secrets
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from kernel_ladder.errors import InputError
from kernel_ladder.files import content_key, write_text
from kernel_ladder.measure.record import Result
from kernel_ladder.measure.statistics import NO_TIME, Timing

CLOCKS = ("compute", "preparation", "transfer")


@dataclass
class Grade:
    """`not run` means that this machine could not run it, or that it declined the case."""

    name: str
    status: Literal["pass", "fail", "not run"]
    reason: str = ""
    device: str = ""
    compute: Timing = NO_TIME
    preparation: Timing = NO_TIME
    transfer: Timing = NO_TIME
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, name: str, result: Result) -> "Grade":
        if result.status != "ok":
            return cls(name, "not run" if result.status == "skipped" else "fail", result.reason, result.device)
        clocks = {clock: getattr(result, clock) or NO_TIME for clock in CLOCKS}
        return cls(name, "pass", "", result.device, **clocks, notes=result.flags)

    @property
    def kernel(self) -> Timing:
        """Preparation counts, or the work could be moved there."""
        return self.compute + self.preparation

    @property
    def total(self) -> Timing:
        return self.kernel + self.transfer


class GradeBook:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def seed(self, chosen: int | None) -> int:
        """The chosen seed, or else the last run's, or else a new secret one."""
        path = self.folder / "seed.txt"
        if chosen is None and path.exists():
            text = path.read_text(encoding="utf-8-sig", errors="replace").strip()
            if not text.isdecimal():
                raise InputError(f"{path} must hold a whole number; delete it to grade everything with a new seed")
            return int(text)
        seed = secrets.randbits(63) if chosen is None else chosen
        write_text(path, f"{seed}\n")
        return seed

    def find(self, name: str, key: str) -> Grade | None:
        """The grade that was made for this name from the same files under the same rules."""
        try:
            stored = json.loads(self._path(name).read_bytes())
            if stored.pop("key") == key:
                return Grade(**{**stored, **{clock: Timing(**stored[clock]) for clock in CLOCKS}})
        except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            pass
        return None

    def keep(self, grade: Grade, key: str) -> None:
        if grade.status != "not run":  # What kept it from running may be mended by the next time.
            write_text(self._path(grade.name), json.dumps({"key": key, **asdict(grade)}) + "\n")

    def _path(self, name: str) -> Path:
        return self.folder / f"{content_key(name)[:24]}.json"
