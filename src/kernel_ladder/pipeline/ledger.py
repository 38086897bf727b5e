"""What is known of a record: the key of each case in it, and the machine that timed them.

Snakemake deletes a record before its job starts. The ledger and its copy of the record stay, so that a job
times only the cases that are due, and an interrupted job loses nothing that was finished before it.
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from kernel_ladder.files import write_text

STATE = Path("results/.state")
ORDERS = STATE / "orders.json"  # the plan, for the jobs
ERROR = STATE / "error.json"  # why a job failed, and its exit status


@dataclass
class Ledger:
    attempt: int = 0  # goes up with every job; as a rule's parameter, it tells Snakemake that a job is due
    machine: str = ""
    seen: float = 0.0  # when the machine was looked at
    keys: dict[str, str] = field(default_factory=dict)  # by case
    failed: list[str] = field(default_factory=list)
    lacks_gpu: bool = False  # its cases were skipped, and would fail under require_gpu
    unfinished: bool = False

    @classmethod
    def load(cls, name: str) -> "Ledger":
        try:
            stored = json.loads((STATE / "ledgers" / f"{name}.json").read_bytes())
            return cls(**stored) if copy_path(name, stored["attempt"]).is_file() else cls(stored["attempt"])
        except (OSError, ValueError, TypeError, KeyError):
            return cls()

    def save(self, name: str) -> None:
        write_text(STATE / "ledgers" / f"{name}.json", json.dumps(asdict(self), indent=1))


def copy_path(name: str, attempt: int) -> Path:
    return STATE / "records" / name / f"{attempt}.json"


def record_path(name: str) -> Path:
    return Path("results", f"{name}.json")
