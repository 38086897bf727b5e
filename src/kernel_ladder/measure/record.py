"""The record: what one variant did on its cases, as versioned JSON. docs/records.md describes it."""

import hashlib
import json
import math
import os
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

from kernel_ladder.errors import InputError
from kernel_ladder.files import write_text
from kernel_ladder.measure.statistics import Timing
from kernel_ladder.workload import as_plain

# A record that holds its sources, and one that names them by their hashes in the run's SOURCES_FOLDER.
SELF_CONTAINED_FORMAT, SHARED_SOURCES_FORMAT = 2, 3
SOURCES_FOLDER = "sources"
Status = Literal["ok", "checked", "skipped", "incorrect", "failed"]
WORST_FIRST: tuple[Status, ...] = ("failed", "incorrect", "ok", "checked", "skipped")
CLOCKS = ("kernel", "compute", "transfer", "preparation", "end_to_end")


@dataclass
class Result:
    """One case on one device. Only an `ok` result has times: a `checked` one was right on an emulator."""

    case: str
    parameters: dict[str, Any]
    status: Status = "ok"
    reason: str = ""
    sweep: dict[str, Any] | None = None  # name, parameter, value
    device: str = ""  # a key of the record's `devices`; empty if none was opened
    device_kind: str = ""  # cpu, gpu, emulator or fpga
    sizes: dict[str, Any] = field(default_factory=dict)  # as the variant was told them
    unit: str = "call"  # what one time is for
    precision: str = ""  # the class that it was held to; where empty, the record's
    data_sha256: str | None = None
    kernel: Timing | None = None
    compute: Timing | None = None
    transfer: Timing | None = None
    preparation: Timing | None = None
    end_to_end: Timing | None = None
    constants_ms: float | None = None  # of the work on the constants, which is done once
    first_call_ms: float | None = None
    error: float | None = None
    score: dict[str, int | float] = field(default_factory=dict)  # accuracy, loss, correct, count
    curve: list[dict[str, int | float]] = field(default_factory=list)  # a score with its `round`, for iterated jobs
    flops: float | None = None
    bytes: float | None = None
    limit_ms: float | None = None  # the least time that the device's physical limits allow
    conditions: dict[str, Any] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)  # sentences on throttling, disturbance and few samples
    declined: list[str] = field(default_factory=list)  # each check shape that the variant declined, and why
    disturbed: str = ""  # why its times are no evidence
    interleaved: str = ""  # the same for results whose samples were taken in turn
    process_medians_ms: list[float] = field(default_factory=list)  # of `kernel`, where it pools several processes
    older_rule: bool = False  # from version 1: `kernel` is `compute`, and leaves preparation out
    memory_bytes: int | None = None  # of the variant's buffers
    timeline: list[dict[str, Any]] = field(default_factory=list)  # the copies and kernels of its end_to_end()
    cause: str = ""  # of any other status than `ok`: a key of `errors.CAUSES`
    checks: dict[str, str] = field(default_factory=dict)  # each check's name to "ran", or to why it did not
    fault: dict[str, Any] | None = None  # of a wrong or failed result: its kind, and where it showed
    counted: dict[str, Any] | None = None  # by the emulator: the `sizes` of one pass, and each of its `lines`
    tolerance: float | None = None  # that `error` was held to, where that is known
    host_ms: float | None = None  # that the host takes to queue one call, on a GPU

    @property
    def with_transfers(self) -> Timing | None:
        return self.kernel + self.transfer if self.kernel and self.transfer else None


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
    sources: dict[str, str]  # file name to text: the kernel source, its headers, then the host side
    environment: dict[str, Any]
    config: dict[str, Any]
    devices: dict[str, dict[str, Any]] = field(default_factory=dict)  # name to kind, facts and ceilings
    results: list[Result] = field(default_factory=list)
    suite: str = ""  # for a KernelBench problem, the name of its folder
    _was_read = False  # then its paths are relative to the folder that it was first written in, and stay so

    @property
    def worst(self) -> Result:
        return min(self.results, key=lambda result: WORST_FIRST.index(result.status))

    @property
    def status(self) -> Status:
        return self.worst.status

    @property
    def is_failure(self) -> bool:
        return self.status in ("failed", "incorrect")

    def to_document(self) -> dict[str, Any]:
        """As JSON holds it. Outside the sources, paths are relative to the working folder or the home folder."""
        body = asdict(self)
        for result in body["results"]:
            result |= {key: _spelt(result[key]) for key in ("parameters", "sizes", "sweep", "fault")}
            for score in (result["score"], *result["curve"]):
                for name in [name for name, value in score.items() if not math.isfinite(value)]:
                    del score[name]
        head = {"format_version": SELF_CONTAINED_FORMAT, "status": self.status, "reason": self.worst.reason}
        return {**map_texts(head | body, str if self._was_read else path_shortener()), "sources": self.sources}

    def to_json(self) -> str:
        return document_text(self.to_document())

    def save(self, path: Path) -> None:
        write_text(path, self.to_json())

    def save_in_run(self, path: Path, run: Path) -> None:
        """`path` is within `run`, whose records share one copy of each source."""
        hashes = {name: _text_hash(text.encode()) for name, text in self.sources.items()}
        for name, digest in hashes.items():
            if not (file := run / SOURCES_FOLDER / f"{digest}.txt").exists():
                write_text(file, self.sources[name])
        write_text(
            path, document_text(self.to_document() | {"format_version": SHARED_SOURCES_FORMAT, "sources": hashes})
        )

    @classmethod
    def load(cls, path: Path) -> "Record":
        try:
            return cls.from_json(path.read_bytes(), str(path))
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None

    @classmethod
    def from_json(cls, text: str | bytes, source: str) -> "Record":
        """Any released version. `source` is the file that it came from. Unknown keys are passed over."""
        from pydantic import ValidationError

        try:
            stored = json.loads(text)
            version = stored["format_version"]
            if isinstance(version, int) and version > SHARED_SOURCES_FORMAT:
                raise InputError(f"{source}: record format {version} needs a newer kernel-ladder")
            if version == 1:
                _upgrade_version_1(stored)
            elif version == SHARED_SOURCES_FORMAT:
                stored["sources"] = {name: _shared_source(Path(source), own) for name, own in stored["sources"].items()}
            elif version != SELF_CONTAINED_FORMAT:
                raise ValueError(f"there is no format {version!r}")
            record: Record = _adapter().validate_python(stored)
            record._was_read = True
            _require_times(record)
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
            raise InputError(f"{source} is not a whole kernel-ladder record ({cause})") from None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{source} is not a whole kernel-ladder record ({error})") from None
        return record


def document_text(document: dict[str, Any]) -> str:
    """JSON with a line for each key, and one for each result, so that a diff shows which results changed."""
    dumps = partial(json.dumps, allow_nan=False)
    lines = []
    for key, value in document.items():
        if isinstance(value, list) and value:
            items = ",\n".join(f"  {dumps(item)}" for item in value)
            lines.append(f" {dumps(key)}: [\n{items}\n ]")
        else:
            lines.append(f" {dumps(key)}: {dumps(value)}")
    return "{\n" + ",\n".join(lines) + "\n}\n"


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of a JSON value with each text changed. What JSON has no type for, such as a Path, counts as text."""
    if isinstance(value, dict):
        return {key: map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_texts(item, change) for item in value]
    return value if isinstance(value, int | float | None) else change(str(value))


def path_shortener() -> Callable[[str], str]:
    """What spells the working folder as `.` and the home folder as `~`, wherever a text names them."""
    home = os.path.expanduser("~")  # noqa: PTH111 (Path.home raises for a user who has none)
    names = {home.rstrip("/"): "~", os.path.realpath(home): "~", str(Path.cwd()): "."}
    folders = sorted(set(names) - {"", "/"}, key=len, reverse=True)
    # Not in the middle of a longer path, but after a compiler's -I or -L.
    pattern = re.compile(rf"(?:(?<![\w.~/])|(?<=-[IL]))(?:{'|'.join(map(re.escape, folders))})(?![\w-]|\.\w)")
    return partial(pattern.sub, lambda found: names[found[0]]) if folders else str


def _text_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _shared_source(record: Path, digest: str) -> str:
    """A record lies one folder below its run, or two if it is of shapes or sweeps."""
    for run in record.resolve().parents[1:3]:
        file = run / SOURCES_FOLDER / f"{digest}.txt"
        if file.is_file() and _text_hash(content := file.read_bytes()) == digest:
            return content.decode()
    raise ValueError(f"its run's {SOURCES_FOLDER}/{digest}.txt is missing or edited; copy a published run as a whole")


def _spelt(values: Any) -> Any:
    """JSON has no infinity, which a field such as a norm's order may be. It is kept as text."""
    return json.loads(json.dumps(as_plain(values)), parse_constant=str)


@cache
def _adapter() -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(Record)


def _upgrade_version_1(stored: dict[str, Any]) -> None:
    for result in stored["results"]:
        contention = (flag.partition(": ")[2] for flag in result["flags"] if flag.startswith("contention"))
        result |= {
            "kernel": result["compute"],
            "older_rule": result["compute"] is not None,
            "device_kind": stored["devices"].get(result["device"], {}).get("kind", ""),
            "disturbed": next(contention, ""),
            "unit": "epoch" if result["curve"] else "call",
        }


def _require_times(record: Record) -> None:
    if not record.results:
        raise ValueError("it has no result")
    for result in record.results:
        for clock in CLOCKS:
            timing = getattr(result, clock)
            if timing is None and result.status == "ok" and clock != "preparation":
                raise ValueError(f"case {result.case} is ok, but has no {clock} time")
            if timing and result.status == "checked":
                raise ValueError(f"case {result.case} was only checked, but has a {clock} time")
            times = [timing.low_ms, timing.median_ms, timing.high_ms, *timing.samples_ms] if timing else []
            may_be_zero = clock in ("transfer", "preparation")
            if bad := [ms for ms in times if not (0 < ms < math.inf or (may_be_zero and ms == 0))]:
                raise ValueError(f"case {result.case} has a {clock} time of {bad[0]}")
