"""The record: what one variant did on its cases, as versioned JSON. docs/records.md describes it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from kernel_ladder.errors import InputError
from kernel_ladder.files import write_text
from kernel_ladder.measure.statistics import Timing

FORMAT_VERSION = 1
Status = Literal["ok", "skipped", "incorrect", "failed"]
WORST_FIRST: tuple[Status, ...] = ("failed", "incorrect", "ok", "skipped")
CLOCKS = ("compute", "transfer", "preparation", "end_to_end")


@dataclass
class Result:
    """One case on one device. Only an `ok` result has times."""

    case: str
    parameters: dict[str, Any]
    status: Status = "ok"
    reason: str = ""
    sweep: dict[str, Any] | None = None  # name, parameter, value
    device: str = ""  # a key of the record's `devices`; empty if none was opened
    data_sha256: str | None = None
    compute: Timing | None = None
    transfer: Timing | None = None
    preparation: Timing | None = None
    end_to_end: Timing | None = None
    first_call_ms: float | None = None
    error: float | None = None
    score: dict[str, float] = field(default_factory=dict)  # accuracy, loss, correct, count
    curve: list[dict[str, float]] = field(default_factory=list)  # a score with its `round`, for iterated jobs
    flops: float | None = None
    bytes: float | None = None
    limit_ms: float | None = None  # the least time that the device's physical limits allow
    conditions: dict[str, Any] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)  # sentences on throttling, contention and few samples


@dataclass
class Record:
    workload: str
    variant: str
    backend: str
    precision: str
    peer: bool
    rung: int
    idea: str
    created: str
    source_sha256: str
    sources: dict[str, str]  # file name to text: the kernel source, then the host side
    environment: dict[str, Any]
    config: dict[str, Any]
    devices: dict[str, dict[str, Any]] = field(default_factory=dict)  # name to kind, facts and ceilings
    results: list[Result] = field(default_factory=list)

    @property
    def worst(self) -> Result:
        return min(self.results, key=lambda result: WORST_FIRST.index(result.status))

    @property
    def status(self) -> Status:
        return self.worst.status

    @property
    def is_failure(self) -> bool:
        return self.status in ("failed", "incorrect")

    def to_json(self) -> str:
        head = {"format_version": FORMAT_VERSION, "status": self.status, "reason": self.worst.reason}
        return json.dumps({**head, **asdict(self)}, indent=1, allow_nan=False) + "\n"

    def save(self, path: Path) -> None:
        write_text(path, self.to_json())

    @classmethod
    def load(cls, path: Path) -> "Record":
        try:
            stored = json.loads(path.read_bytes())
            version = stored.pop("format_version")
            if isinstance(version, int) and version > FORMAT_VERSION:
                raise InputError(f"{path}: record format {version} needs a newer kernel-ladder")
            if version != FORMAT_VERSION:
                raise ValueError(f"there is no format {version!r}")
            del stored["status"], stored["reason"]
            for result in stored["results"]:
                result.update({clock: Timing(**result[clock]) for clock in CLOCKS if result[clock]})
            record = cls(**{**stored, "results": [Result(**result) for result in stored["results"]]})
            record.worst  # noqa: B018 (raises if there is no result, or one has an unknown status)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is not a whole kernel-ladder record ({error})") from None
        return record
